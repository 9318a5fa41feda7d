"""Moves exchanges along: from the journal of the open session to its summaries, and from there into the profile.

The log `journal` holds turns, and after each session's last, a mark (`at` alone). A session has one summary for what
was said in private, and one for each group. The log `rebuilds` holds those that must be summarised again.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from .._api.log import LogEntry
from .._layers import Edit, Workspace
from .._text.asking import LLM, fill
from .._text.dates import Calendar
from .._text.tokens import Counter
from ..chat.turns import summarise
from ._places import Places
from ._queues import Job, Worker
from ._sessions import JOURNAL, LONGEST_OWED, PROFILE, REBUILDS, SESSIONS, habits, session_record
from ._turns import Turn, by_group, is_turn, read_turns

_LONGEST_SESSION = 200  # turns
_SUMMARY_TOKENS, _PROFILE_TOKENS, _CHUNK_TOKENS = 200, 300, 3000


@dataclass(slots=True)
class Archivist:
    """Summarises the sessions that have ended, and updates the profile."""

    worker: Worker
    places: Places
    llm: LLM
    prompts: dict[str, str]
    counter: Counter
    calendar: Calendar

    async def run(self) -> None:
        for log in (REBUILDS, JOURNAL):
            take, salvage = partial(_oldest_ended, log), partial(self._archive, skip=True)
            await self.worker.work_off(log, take, self._archive, salvage)

    async def _archive(self, space: Workspace, job: Job, edit: Edit, skip: bool = False) -> None:
        summaries = []
        for turns in by_group(await read_turns(self.places, job)):
            if summary := await (self._summarise_skipping if skip else self._summarise)("", turns):
                summaries.append(summary)
                edit.append(SESSIONS, session_record(summary, turns))
        stored, version = await space.peek(PROFILE)
        edit.require(PROFILE, version)  # another process may be working off the other log
        profile, counts = stored or {"text": "", "habits": ""}, await habits(space)
        news = "\n".join(filter(None, (profile.pop("owed", ""), *summaries)))
        if news or counts != profile["habits"]:
            try:
                text = await self._ask(
                    "profile", _PROFILE_TOKENS, profile=profile["text"], session=news, actions=counts
                )
                edit.set(PROFILE, {"text": text, "habits": counts})
            except Exception:  # it has been counted, and must not cost the summary; the next session tries again
                edit.set(PROFILE, profile | {"owed": news[-LONGEST_OWED:]})

    async def _summarise(self, summary: str, turns: list[Turn]) -> str:
        left = "\n".join(turn.transcript(self.calendar) for turn in turns)
        while left:
            chunk = self.counter.prefix(left, _CHUNK_TOKENS) or left[:1]
            summary = await self._ask("session", _SUMMARY_TOKENS, summary=summary, messages=chunk)
            left = left[len(chunk) :]
        return summary

    async def _summarise_skipping(self, summary: str, turns: list[Turn]) -> str:
        """Extend the summary by the turns, halving them to find and skip those that the model fails on."""
        for half in (turns[: len(turns) // 2], turns[len(turns) // 2 :]) if len(turns) > 1 else ():
            try:
                summary = await self._summarise(summary, half)
            except Exception:
                summary = await self._summarise_skipping(summary, half)
        return summary

    async def _ask(self, prompt: Literal["session", "profile"], tokens: int, **values: str) -> str:
        filled = fill(self.prompts[prompt], words=tokens // 2, **values)
        return await summarise(self.worker.space.counts, self.llm, prompt, filled, self.counter, tokens)


async def _oldest_ended(log: str, space: Workspace) -> list[LogEntry]:
    entries = [entry async for entry in space.log(log).entries(limit=_LONGEST_SESSION)]
    end = next((at for at, entry in enumerate(entries) if not is_turn(entry.value)), None)
    if end is None:
        return entries if len(entries) == _LONGEST_SESSION else []
    return entries[: end + 1]
