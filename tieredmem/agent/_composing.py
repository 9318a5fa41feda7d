"""Puts a prompt together: the conversation's window, with recalled text before and after it."""

from dataclasses import dataclass

from .._layers import Fence
from ..chat import Window
from ..chat.turns import NewTurn, Prompter
from ._briefing import brief, cost, framed
from ._budget import Budget
from ._recalling import Background, Recaller


@dataclass(slots=True)
class Composer:
    """Makes one agent's prompts, and has what falls out of them summarised."""

    prompter: Prompter
    budget: Budget
    recaller: Recaller | None

    async def compose(self, coming: NewTurn, fence: Fence | None, may_recall: bool) -> Window:
        counter, budget, recaller = self.prompter.counter, self.budget, self.recaller if may_recall else None
        background = await self._background(recaller)
        leading, late, fixed = background.leading, None, background.tokens
        prompt = await self.prompter.begin(coming, budget.window(fixed), fence, self.summarise_later)
        left = budget.total - prompt.tokens
        if fixed > left and background.leads:  # the new message needs the room, and only pinned facts do not yield
            leading = framed(background.pinned)
            fixed = cost(leading, counter)
        if recaller is not None:
            room = min(budget.recall if prompt.is_long else max(budget.recall, budget.memory - fixed), left - fixed)
            found = await recaller.about(coming.question, prompt.texts | {coming.question}, background.sessions)
            pinned = () if background.leads else background.pinned
            late, items = brief([*found, *background.unplaced], counter, room, pinned)  # it differs each turn
            await recaller.used(items)
        window = prompt.finish(leading, late)
        if fixed > left:
            window.overflowed = True
        return window

    async def _background(self, recaller: Recaller | None) -> Background:
        if recaller is None:
            return Background()
        return await recaller.background(self.prompter.counter, self.budget.memory - self.budget.recall)

    def summarise_later(self) -> None:
        async def room() -> int:
            return self.budget.unsummarised((await self._background(self.recaller)).tokens)

        self.prompter.summarise_later(room)
