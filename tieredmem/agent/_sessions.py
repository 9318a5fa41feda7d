"""The summaries of a user's sessions, the profile that is made from them, and the counts of what the user does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .._formats.records import upgrade_session
from .._layers import Edit, Hit, Origin, Query, Stored, Withholding, Workspace, until_it_lands
from ..recall.sources import Passage, best
from ._turns import Turn, origin_of

JOURNAL, REBUILDS, SESSIONS, PROFILE, ACTIONS = "journal", "rebuilds", "sessions", "profile", "actions"

LONGEST_OWED = 8000  # characters of summaries that have yet to reach the profile
_HELD = 200  # the newest sessions, which `context` chooses from
_ACTIONS_KEPT, _ACTIONS_SHOWN = 500, 20
_REVISION = "revision"  # keeps two calls from each writing back what the other removed


@dataclass(frozen=True, slots=True)
class SessionSummary:
    """What the model made of one session."""

    text: str = field(repr=False)
    """The summary."""
    started_at: float
    """The time of its first turn, in seconds since 1970."""
    ended_at: float
    """The time of its last turn."""
    turns: int
    """How many turns it covers."""


def session_record(text: str, turns: Sequence[Turn]) -> dict[str, Any]:
    """Return a summary as it is stored, with the entries from which it can be made again."""
    times = [turn.at for turn in turns]
    entries = [turn.queued._asdict() for turn in turns if turn.queued.texts is None]
    span = {"started": min(times), "ended": max(times), "turns": len(turns)}
    return {"text": text, **span, "origin": origin_of(turns).pack(), "entries": entries}


class Session:
    """A stored summary, made once for as long as the tiers hold it."""

    __slots__ = ("_passages", "group", "size", "summary")

    def __init__(self, record: dict[str, Any]) -> None:
        self.summary = SessionSummary(record["text"], record["started"], record["ended"], record["turns"])
        self.group = Origin.unpack(upgrade_session(record)["origin"]).group
        self.size = 500 + 20 * len(record["text"])  # with its terms
        self._passages: dict[str, Passage[Hit]] = {}

    @property
    def hit(self) -> Hit:
        return Hit("session", self.summary.text, self.summary.ended_at)

    def passage(self, language: str) -> Passage[Hit]:
        if language not in self._passages:
            self._passages[language] = Passage.of(self.hit, self.summary.text, language)
        return self._passages[language]


@dataclass(slots=True)
class Sessions:
    """One user's. It is a `Source`."""

    space: Workspace
    gate: Workspace  # whose fence stops the work that is running
    language: str

    async def read(self, audience: int | None, all: bool = False) -> list[Session]:
        """Return the newest, or all, oldest first."""
        if all:
            found = list(map(Session, await self.space.long_tail(SESSIONS, 2**62)))
        else:
            found = (await self.space.parsed_tail(SESSIONS, _HELD, Session)).values
        shown = (each for each in found if audience is None or each.group == audience)
        return sorted(shown, key=lambda each: each.summary.ended_at)  # one that was made again comes last in the log

    def rank(self, query: Query, sessions: Sequence[Session]) -> list[Hit]:
        within = (each for each in sessions if each.summary.ended_at >= query.start)
        passages = [each.passage(self.language) for each in within if each.summary.started_at < query.end]
        return best(query.text, passages, query.count, self.language)

    async def search(self, query: Query) -> list[Hit]:
        return self.rank(query, await self.read(query.audience, all=True))

    async def withhold(self, withholding: Withholding) -> None:
        """Give up what the sessions and the profile have from the withheld turns.

        The summaries that rest on the turns are queued to be made again, and the profile with them.
        """
        space = self.space

        async def attempt() -> None:
            await space.catch_up()
            async with space.edit(durable=True) as edit:
                edit.require(_REVISION, (await space.peek(_REVISION))[1])
                edit.set(_REVISION, 0)
                edit.require(log=SESSIONS, end=await space.log(SESSIONS).end())
                await self._withhold(edit, withholding)
                self.gate.lower_fence(edit)  # running work may have read the profile

        await until_it_lands(attempt)

    async def _withhold(self, edit: Edit, withholding: Withholding) -> None:
        kept, gone, end = [], [], {"at": self.space.now()}
        async for position, stored in self.space.log(SESSIONS).entries():
            record = upgrade_session(stored)
            if withholding.left_of(origin := Origin.unpack(record["origin"]), record["ended"]) is None:
                gone.append(position)
                edit.append(REBUILDS, *(() if origin.group == withholding.group else record["entries"]), end)
            else:
                kept.append(record["text"])
        if gone:
            edit.remove(SESSIONS, gone)
            edit.set(PROFILE, {"text": "", "habits": "", "owed": "\n".join(kept)[-LONGEST_OWED:]})

    async def clear(self) -> None:
        """Remove the session summaries and the profile.

        The agent's queues go too. Its fences fall, so that nothing that is under way writes behind the rest.
        """
        async with self.space.edit(durable=False) as edit:
            edit.clear()
            self.space.lower_fence(edit)
            self.gate.lower_fence(edit)


async def count_action(space: Workspace, action: str, by: int) -> None:
    def plan(found: dict[str, Stored], edit: Edit) -> None:
        counts: dict[str, int] = found[ACTIONS].value if found else {}
        count = counts.pop(action, 0) + by
        if len(counts) >= _ACTIONS_KEPT:  # the rarest, and of those the one longest unseen
            del counts[min(counts, key=counts.__getitem__)]
        edit.put(ACTIONS, counts | {action: count})

    await space.transact([ACTIONS], plan, durable=False)


async def actions(space: Workspace) -> dict[str, int]:
    counts: dict[str, int] = (await space.peek(ACTIONS))[0] or {}
    return dict(sorted(counts.items(), key=lambda item: -item[1]))


async def written_profile(space: Workspace) -> str:
    stored = (await space.peek(PROFILE))[0]
    return str(stored["text"]) if stored else ""


async def habits(space: Workspace) -> str:
    frequent = list((await actions(space)).items())[:_ACTIONS_SHOWN]
    return "; ".join(f"{action} ({count} time{'s' * (count != 1)})" for action, count in frequent)
