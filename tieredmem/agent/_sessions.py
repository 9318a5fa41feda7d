"""Moves exchanges along: from the journal of the open session to its summary, and from there into the profile.

The log `journal` holds turns, and after each session's last, a mark (`at` alone).
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from .._api.log import LogEntry
from .._layers import Edit, Stored, Workspace
from .._text.asking import LLM, fill
from .._text.tokens import Counter
from ..chat._summaries import summarise
from ._matching import Passage
from ._queues import Job, Worker
from ._turns import Chats, Turn, is_turn

JOURNAL, SESSIONS, PROFILE, ACTIONS = "journal", "sessions", "profile", "actions"

SESSIONS_HELD = 200  # the newest, which `context` chooses from
_LONGEST_SESSION = 200  # turns
_SUMMARY_TOKENS, _PROFILE_TOKENS, _CHUNK_TOKENS = 200, 300, 3000
LONGEST_OWED = 8000  # characters of summaries that have yet to reach the profile
_ACTIONS_KEPT, _ACTIONS_SHOWN = 500, 20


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


class Session:
    """A stored summary, made once for as long as the tiers hold it."""

    __slots__ = ("_passages", "size", "summary")

    def __init__(self, record: dict[str, Any]) -> None:
        self.summary = SessionSummary(record["text"], record["started"], record["ended"], record["turns"])
        self.size = 500 + 20 * len(record["text"])  # with its terms
        self._passages: dict[str, Passage[SessionSummary]] = {}

    def passage(self, language: str) -> Passage[SessionSummary]:
        if language not in self._passages:
            self._passages[language] = Passage.of(self.summary, self.summary.text, language)
        return self._passages[language]

    def within(self, start: float, end: float) -> bool:
        return self.summary.ended_at >= start and self.summary.started_at < end


async def searchable(space: Workspace, count: int) -> list[Session]:
    """The newest, oldest first."""
    if count > SESSIONS_HELD:
        return list(map(Session, await space.long_tail(SESSIONS, count)))
    return (await space.parsed_tail(SESSIONS, count, Session)).values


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


@dataclass(slots=True)
class Archivist:
    """Summarises the sessions that have ended, and updates the profile."""

    worker: Worker
    chats: Chats
    llm: LLM
    prompts: dict[str, str]
    counter: Counter

    async def run(self) -> None:
        await self.worker.work_off(JOURNAL, _oldest_ended, self._archive, partial(self._archive, skip=True))

    async def _archive(self, space: Workspace, job: Job, edit: Edit, skip: bool = False) -> None:
        turns = await self.chats.turns(job)
        summary = await (self._summarise_skipping if skip else self._summarise)("", turns)
        profile, counts = (await space.peek(PROFILE))[0] or {"text": "", "habits": ""}, await habits(space)
        news = "\n".join(filter(None, (profile.pop("owed", ""), summary)))
        if news or counts != profile["habits"]:
            try:
                text = await self._ask(
                    "profile", _PROFILE_TOKENS, profile=profile["text"], session=news, actions=counts
                )
                edit.set(PROFILE, {"text": text, "habits": counts})
            except Exception:  # it has been counted, and must not cost the summary; the next session tries again
                edit.set(PROFILE, profile | {"owed": news[-LONGEST_OWED:]})
        if summary:
            span = {"started": turns[0].at, "ended": turns[-1].at, "turns": len(turns)}
            edit.append(SESSIONS, {"text": summary, **span, "ids": [turn.id for turn in turns if turn.id]})

    async def _summarise(self, summary: str, turns: list[Turn]) -> str:
        left = "\n".join(map(Turn.transcript, turns))
        while left:
            chunk = self.counter.prefix(left, _CHUNK_TOKENS) or left[:1]
            summary = await self._ask("session", _SUMMARY_TOKENS, summary=summary, messages=chunk)
            left = left[len(chunk) :]
        return summary

    async def _summarise_skipping(self, summary: str, turns: list[Turn]) -> str:
        """Halves them until it has found those that the model fails on."""
        for half in (turns[: len(turns) // 2], turns[len(turns) // 2 :]) if len(turns) > 1 else ():
            try:
                summary = await self._summarise(summary, half)
            except Exception:
                summary = await self._summarise_skipping(summary, half)
        return summary

    async def _ask(self, prompt: Literal["session", "profile"], tokens: int, **values: str) -> str:
        filled = fill(self.prompts[prompt], words=tokens // 2, **values)
        return await summarise(self.worker.space.counts, self.llm, prompt, filled, self.counter, tokens)


async def _oldest_ended(space: Workspace) -> list[LogEntry]:
    entries = [entry async for entry in space.log(JOURNAL).entries(limit=_LONGEST_SESSION)]
    end = next((at for at, entry in enumerate(entries) if not is_turn(entry.value)), None)
    if end is None:
        return entries if len(entries) == _LONGEST_SESSION else []
    return entries[: end + 1]
