"""Users talk in private and in groups, each message with its own marker, while two processes serve them."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from itertools import count
from typing import NamedTuple

import pytest

USERS, PLACES, GROUPS = ("ann", "bob", "eve"), ("private", "notes", "club", "team"), ("club", "team")
ACTIONS = {"say": 40, "edit": 6, "retract": 5, "forget": 7, "delete": 3, "end_session": 8, "clear": 1, "erase": 1}
ACTIONS |= {"drain": 6, "reopen": 2, "kill": 0.7}
STEPS, SEEDS = int(os.environ.get("AUDIENCE_STEPS", "150")), int(os.environ.get("AUDIENCE_SEEDS", "1"))


class Process:
    def __init__(self, path, model):
        self.command = [sys.executable, "-m", "tests.agent.bot", str(path), model]
        self.start()

    def start(self):
        self.child = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __call__(self, *request):
        print(json.dumps(request), file=self.child.stdin, flush=True)
        return json.loads(self.child.stdout.readline())

    def kill(self):
        self.child.kill()
        self.child.communicate()


class Turn(NamedTuple):
    user: str
    place: str
    markers: tuple[str, str]


class World:
    """Knows who may be shown what."""

    def __init__(self, bots, model, choose):
        self.bots, self.model, self.choose = bots, model, choose
        self.numbers, self.turns, self.said = count(), {}, []
        self.gone, self.long_gone, self.shown = set(), set(), Counter()

    def step(self):
        (action,) = self.choose.choices(list(ACTIONS), ACTIONS.values())
        bot, user, place = map(self.choose.choice, (self.bots, USERS, PLACES))
        if action in ("edit", "retract", "forget", "delete"):
            if self.turns:
                id = self.choose.choice(list(self.turns))
                user, place, _ = self.turns[id]
                self.take_back(action, bot, id)
        elif action == "say":
            self.say(bot, user, place, f"turn {next(self.numbers)}")
        elif action in ("clear", "erase"):
            bot(action, user, place)
            self.drop(*(id for id, turn in self.turns.items() if turn.user == user))
        elif action == "end_session":
            bot(action, user, place)
        elif action == "drain":
            self.drain()
        elif action == "reopen":
            bot(action)
        else:
            bot.kill()
            bot.start()
        self.look(user, place)
        self.look(self.choose.choice(USERS), self.choose.choice(PLACES))

    def say(self, bot, user, place, id):
        self.turns[id] = turn = Turn(user, place, (f"m{next(self.numbers)}x", f"m{next(self.numbers)}x"))
        self.said.append(turn)
        bot("say", user, place, id, *turn.markers, self.choose.random() < 0.2)

    def take_back(self, action, bot, id):
        user, place, markers = self.turns[id]
        if action == "edit":
            self.drop(id)
            self.say(bot, user, place, id)
        elif action == "retract":
            assert bot("retract", user, place, id) or self.model == "gossip"
            self.drop(id)
        elif action == "forget" and bot("forget", user, place, markers[0]):
            self.drop(id)
        elif action == "delete" and self.model == "none" and markers[0] not in bot("remembered", user, place):
            bot("delete", user, place, id)  # which leaves the facts that a model has stored
            self.drop(id)

    def drop(self, *ids):
        for id in ids:
            self.gone.update(self.turns.pop(id).markers)

    def drain(self):
        """Work that was running when a turn went may still have shown it to the model, but none that began later."""
        seen = {marker for bot in self.bots for marker in bot("drain")}
        assert self.model == "gossip" or not seen & self.long_gone
        self.long_gone = set(self.gone)

    def look(self, user, place):
        if self.model == "gossip":  # it breaks the link from a fact to its turn, but must not carry one into a group
            turns = [turn for turn in self.said if turn.place == place or place not in GROUPS]
        elif place in GROUPS:
            turns = [turn for turn in self.turns.values() if turn.place == place]
        else:
            turns = [turn for turn in self.turns.values() if turn.user == user]
        allowed = {marker for turn in turns for marker in turn.markers}
        found = self.choose.choice(self.bots)("look", user, place)
        for where, markers in found.items():
            assert set(markers) <= allowed, (where, user, place, set(markers) - allowed, set(markers) & self.gone)
            self.shown[where] += len(markers)
        if self.model != "gossip":
            here = {marker for turn in turns if turn.place == place for marker in turn.markers}
            assert here <= set(found["search"])


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("model", ["none", "faithful", "gossip"])
def test_nobody_is_shown_a_marker_that_they_should_not_have(tmp_path, model, seed):
    bots = [Process(tmp_path / "bot.db", model) for _ in range(2)]
    try:
        world = World(bots, model, random.Random(f"{model} {seed}"))
        for _ in range(STEPS):
            world.step()
        world.drain()
    finally:
        for bot in bots:
            bot.kill()
    assert world.gone and min(world.shown.values()) > STEPS
