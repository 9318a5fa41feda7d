"""Follows the journal, and says where the library broke a promise. No slowness can make it complain."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tests.soak import model
from tests.soak.calls import LEASE, RATE
from tests.soak.model import Item, State

CUT_SHORT = {"CancelledError", "KeyboardInterrupt"}
STORE_ERRORS = {"StoreError", "OutcomeUnknownError"}


@dataclass
class Actor:
    name: str
    # After each step that has ended, the states that its namespace may be in. A write that is cut short makes two.
    history: list = field(default_factory=lambda: [{State()}])
    safe: int = 0  # the last step that no crash can undo
    unsettled: bool = False  # a write that was cut short may yet land
    loop_began: int = 1  # a place in the journal
    call: "Call | None" = None

    @property
    def steps(self):
        return len(self.history) - 1

    def states_since(self, step):
        states = set().union(*self.history[step:])
        if self.call:
            states |= {model.apply(state, self.call.name, self.call.arguments)[0] for state in self.history[-1]}
        return states


@dataclass
class Call:
    actor: Actor
    step: int
    name: str
    arguments: list
    began: int  # this and the next two are places in the journal
    entered: int = 0
    left: int = 0
    outcome: str | None = None
    result: object = None
    covers: list = field(default_factory=list)  # the actors and steps that are safe once it returns
    floor: int = 0  # the least that it may see

    @property
    def token(self):
        return f"{self.actor.name}#{self.step}"

    @property
    def is_durable(self):
        if self.name in model.WRITES or self.name == "enqueue":
            return self.arguments[-1]
        return self.name in model.ATOMICS or self.name in ("erase", "flush", "count_up", "dequeue", "offer", "take")

    @property
    def is_in_doubt(self):
        """Of an atomic operation: whether it may or may not have happened."""
        return self.outcome not in ("ok", "StoreError")

    def __str__(self):
        return f"{self.token} {self.name}{self.arguments} -> {self.outcome} {self.result}"


def process_of(actor):
    return actor.partition("/")[0]


class Oracle:
    def __init__(self, one_order):
        """`one_order`: whether a process's writes to different namespaces are committed in the order issued."""
        self.one_order = one_order
        self.faults = []
        self.checked, self.outcomes, self.steps = Counter(), Counter(), Counter()
        self.actors = {}
        self.processes = defaultdict(list)
        self.gone = set()
        self.calls = defaultdict(list)
        self.failing = {}  # for each process whose disk has been full, the place from which it must work again
        self.freed = {}  # where its disk was freed, until a durable call has worked since
        self.counted = 0
        self.place = 0

    def expect(self, holds, what, *details):
        self.checked[what] += 1
        if not holds:
            self.faults.append(f"{what}: " + "; ".join(map(str, details))[:3000])

    def see(self, event, *details):
        self.place += 1
        getattr(self, f"on_{event}")(*details)

    def actor(self, name):
        if name not in self.actors:
            self.actors[name] = Actor(name)
            self.processes[process_of(name)].append(self.actors[name])
        return self.actors[name]

    def on_begin(self, name, what, arguments):
        actor = self.actor(name)
        call = actor.call = Call(actor, actor.steps + 1, what, arguments, self.place)
        self.calls[what].append(call)
        if call.is_durable and (self.one_order or what == "flush"):
            call.covers = [(each, each.steps) for each in self.processes[process_of(name)]] + [(actor, call.step)]
        if what == "peek":
            call.floor = self.actor(arguments[0]).safe
        elif what == "count_up":
            call.floor = self.counted

    def on_enter(self, name):
        self.actors[name].call.entered = self.place

    def on_leave(self, name):
        self.actors[name].call.left = self.place

    def on_end(self, name, outcome, result, seconds):
        actor, process = self.actors[name], process_of(name)
        call = actor.call
        call.outcome, call.result = outcome, result
        self.steps[process] += 1
        self.outcomes[outcome] += 1
        self.expect(self.is_allowed(call, seconds), "kinds of outcome", call)
        if outcome == "ok":
            self.check_answer(call)
        actor.history.append(self.states_after(call))
        actor.call = None
        if outcome == "ok" and call.covers:
            for each, step in call.covers:
                each.safe = max(each.safe, step)
            actor.unsettled = False
            if call.began > self.freed.get(process, self.place):
                self.failing[process] = self.place
                del self.freed[process]
        call.covers = []

    def on_loop_ended(self, names):
        for actor in map(self.actor, names):
            if self.failing.get(process_of(actor.name), 0) < actor.loop_began:
                actor.safe = actor.steps
            actor.loop_began = self.place

    def on_disk_full(self, process):
        self.failing[process] = float("inf")
        self.freed.pop(process, None)

    def on_disk_freed(self, process):
        self.freed[process] = self.place

    def on_logged(self, process, message):
        is_about_disk = any(words in message for words in ("disk I/O error", "taking writes again"))
        self.expect(process in self.failing and is_about_disk and "lost" not in message, "warnings", process, message)

    def on_ended(self, process, how, status):
        self.expect(status == {"kill": -9, "sigterm": -15}.get(how, 0), "exit statuses", process, how, status)
        if how != "kill":
            for actor in self.processes[process]:
                actor.safe = actor.steps
        self.gone.add(process)

    def is_allowed(self, call, seconds):
        if call.outcome in STORE_ERRORS:
            return call.began < self.failing.get(process_of(call.actor.name), 0)
        if call.outcome == "TimeoutError":
            return call.name == "get_or_set" and call.arguments[1]
        if call.outcome == "LockTimeoutError":
            return call.name == "lock" and call.arguments[1] is not None
        if call.outcome == "LockLostError":
            return call.name == "lock" and seconds >= LEASE
        return call.outcome in {"ok", *CUT_SHORT}

    def states_after(self, call):
        actor, name = call.actor, call.name
        before = actor.history[-1]
        changes = name in model.WRITES or name in model.ATOMICS or name == "erase"
        if not changes and not (name in model.READS and call.outcome == "ok"):
            return before
        results = [model.apply(state, name, call.arguments) for state in before]
        after = {state for state, _ in results}
        if call.outcome == "ok":
            fitting = {state for state, answer in results if answer == call.result}
            self.expect(fitting, "reads of own writes" if name in model.READS else "own writes", call, before)
            return after if not fitting or (actor.unsettled and not changes) else fitting
        if call.outcome in STORE_ERRORS and name in model.WRITES:
            return after
        if name in model.ATOMICS and not call.is_in_doubt:
            return before
        actor.unsettled = True
        return before | after

    def check_answer(self, call):
        match call.name, *call.arguments:
            case "peek", peer, key:
                read = ("get", [key]) if key else ("tail", [])
                possible = [model.apply(state, *read)[1] for state in self.actors[peer].states_since(call.floor)]
                self.expect(call.result in possible, "reads after catch_up", call, possible)
            case "count_up", *_:
                self.expect(call.floor < call.result <= len(self.calls["count_up"]), "counts", call, call.floor)
                self.counted = max(self.counted, call.result)
            case "get_or_set" | "cached" | "reload", value, *_:
                self.expect(call.result == value, "loads", call)

    def returned(self, name):
        return [call for call in self.calls[name] if call.outcome == "ok"]

    def in_doubt(self, name):
        return [call for call in self.calls[name] if call.is_in_doubt]

    def check_the_end(self, mem):
        """`mem` is a blocking handle on the store, which every worker has left."""
        shared = mem.namespace("shared")
        for actor in self.actors.values():
            self.check_namespace(actor, mem.namespace("actor", actor.name))
        self.check_counter(shared.get("counter", 0))
        self.check_queue([entry.value for entry in shared.log("queue").entries()])
        self.check_slot(shared.get("slot"))
        self.check_rates()
        self.check_locks()

    def check_namespace(self, actor, namespace):
        entries = [(key, namespace.entry(key)) for key in sorted(namespace.keys())]
        stored = State(
            tuple((key, Item(entry.value, bool(entry.tags), entry.expires_at is not None)) for key, entry in entries),
            tuple(entry.value for entry in namespace.log("log").entries()),
        )
        fits = [step for step, states in enumerate(actor.history) if stored in states]
        story = f"{actor.name} was safe to step {actor.safe} of {actor.steps}, and the store fits steps {fits}"
        self.expect(
            stored in actor.states_since(actor.safe), "writers' stored states", story, stored, actor.history[-1]
        )

    def check_counter(self, stored):
        results = [call.result for call in self.returned("count_up")]
        most = len(results) + len(self.in_doubt("count_up"))
        self.expect(len(set(results)) == len(results), "counts", "two calls got the same number")
        self.expect(max([len(results), *results]) <= stored <= most, "counts", len(results), stored, most)

    def check_handed_over(self, what, found, sent, certain, takers):
        """Each token is found once at most, and a certain one is missing only if a taker died with it."""
        for token, times in Counter(found).items():
            self.expect(times == 1 and token in sent, what, token, f"found {times} times")
        missing = set(certain) - set(found)
        self.expect(len(missing) <= len(self.in_doubt(takers)), what, "lost", missing)

    def check_queue(self, left):
        sent = {call.token: call for call in self.calls["enqueue"]}
        certain = [token for token, call in sent.items() if call.outcome == "ok" and call.step <= call.actor.safe]
        taken = [call.result for call in self.returned("dequeue") if call.result]
        self.check_handed_over("queued jobs", taken + left, sent, certain, "dequeue")
        latest = {}
        for call in filter(None, map(sent.get, left)):
            self.expect(latest.get(call.actor.name, 0) < call.step, "queued jobs", "out of order", call)
            latest[call.actor.name] = call.step
        # Jobs leave from the old end, so none that follows one of its writer's that is left can have been taken.
        first_left = {sent[token].actor.name: sent[token].step for token in reversed(left) if token in sent}
        for call in map(sent.get, set(certain) - set(left)):
            self.expect(call.step < first_left.get(call.actor.name, call.step + 1), "queued jobs", "a gap", call)

    def check_slot(self, left):
        added = [call.token for call in self.returned("offer") if call.result]
        sent = {*added, *(call.token for call in self.in_doubt("offer"))}
        found = list(filter(None, [left, *(call.result for call in self.returned("take"))]))
        self.check_handed_over("adds and pops", found, sent, added, "take")

    def check_rates(self):
        allowed = Counter(call.arguments[0] for call in self.returned("rate_limit") if call.result)
        in_doubt = Counter(call.arguments[0] for call in self.in_doubt("rate_limit"))
        for call in self.returned("rate_limit"):
            key = call.arguments[0]
            self.expect(allowed[key] <= RATE if call.result else allowed[key] + in_doubt[key] >= RATE, "rates", call)

    def check_locks(self):
        """Holders that were not told of a loss never overlap, and each sees what the one before it wrote."""
        doubtful = {call.token for call in self.calls["lock"] if call.entered and call.outcome != "ok"}
        holds = sorted(self.returned("lock"), key=lambda call: (call.arguments[0], call.entered))
        for first, second in pairwise(holds):
            if first.arguments[0] == second.arguments[0]:
                self.expect(first.left < second.entered, "lock handovers", "two holders", first, second)
                fresh = second.result == first.token or second.result in doubtful
                self.expect(fresh, "reads under a lock", first, second)
