"""Puts a prompt together: the conversation's window, with recalled text before and after it."""

from dataclasses import dataclass, replace
from math import inf

from .._layers import Fence, Workspace
from .._text.tags import defuse
from ..chat import Window
from ..chat._chat import Chat
from ..chat._providers import _content
from ..chat._providers._notes import Note, Record
from ..chat._window._building import Draft, Shape, draft, render, spent
from ..chat._window._start import hold_start
from ._briefing import TAG, brief, cost, framed
from ._budget import Budget
from ._forgeries import defused
from ._recalling import Background, Sources
from ._turns import LONGEST_KEPT


@dataclass(slots=True)
class Composer:
    """Makes one agent's prompts, and has what falls out of them summarised."""

    space: Workspace
    chat: Chat
    own: Chat
    """The namespace's own conversation, which has the agent's model. It is `chat` unless another was given."""
    shape: Shape
    budget: Budget
    sources: Sources | None

    async def compose(self, coming: Note, said: str, fence: Fence | None) -> Window:
        shape, budget, background = self.shape, self.budget, await self._background()
        leading, fixed = background.leading, background.tokens
        chosen = await self._window(defused(coming), budget.window(fixed), fence)
        in_window = {_content.words(note.message)[:LONGEST_KEPT] for note in chosen.notes} | {said}
        chosen.notes = list(map(defused, chosen.notes))
        chosen.summary = chosen.summary and defuse(chosen.summary, TAG)
        left = budget.total - spent(chosen, shape)
        if fixed > left and background.leads:  # the new message needs the room, and only pinned facts do not yield
            leading = framed(background.pinned)
            fixed = cost(leading, shape.counter)
        if self.sources is not None:
            is_long = chosen.choice.cut or chosen.summary is not None
            room = min(budget.recall if is_long else max(budget.recall, budget.memory - fixed), left - fixed)
            found = await self.sources.about(said, in_window, background.sessions)
            late = () if background.leads else background.pinned
            briefing, items = brief([*found, *background.unplaced], shape.counter, room, late)
            await self.sources.used(items)
            if briefing is not None:  # late, since it differs each turn
                chosen.notes.insert(-1, Note(self._as_user(briefing)))
        window = render(chosen, shape)
        if leading is not None:
            first = next(at for at, each in enumerate(window) if each.get("role") not in ("system", "developer"))
            window.insert(first, self._as_user(leading)["message"])
        if fixed > left:
            window.overflowed = True
        return window

    def _as_user(self, text: str) -> Record:
        """Recalled text has no more than a user's say."""
        return self.chat.records([{"role": "user", "content": text}], {})[0][0]

    async def _background(self) -> Background:
        if self.sources is None:
            return Background()
        private = self.chat.history.space.has_owner_of(self.space)
        return await self.sources.background(self.shape.counter, self.budget.memory - self.budget.recall, private)

    @property
    def _chats_tokens(self) -> float:
        return inf if self.chat is self.own else self.chat.shape.max_tokens

    async def _window(self, coming: Note, tokens: int, fence: Fence | None) -> Draft:
        history, shape = self.chat.history, replace(self.shape, max_tokens=min(tokens, self._chats_tokens))
        chosen = await draft(history, shape, [coming])
        if chosen.choice.cut:
            self.summarise_later()
            # A summary moves the start in steps by itself, unless it has fallen behind.
            summarised = self.chat.summariser or self.own.summariser
            if not shape.cut_step and (summarised is None or (await draft(history, shape)).choice.cut):
                await hold_start(chosen, shape, history.space.within(fence), f"start {self.budget.total}", history.ttl)
        if not chosen.notes or chosen.notes[-1].serial not in (coming.serial, 0):  # the conversation's limits forbid it
            chosen.notes.append(coming)
        return chosen

    def summarise_later(self) -> None:
        """To the window that the agent shows, and with the agent's model if the conversation has none."""
        if (summariser := self.chat.summariser or self.own.summariser) is None:
            return

        async def keep_up() -> None:
            tokens = min(self.budget.unsummarised((await self._background()).tokens), self._chats_tokens)
            await replace(summariser, history=self.chat.history, shape=replace(self.shape, max_tokens=tokens)).keep_up()

        self.chat.history.space.later("summary", keep_up)
