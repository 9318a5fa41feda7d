"""Holds the start of a prompt's window still, so that a provider's prompt cache keeps hitting.

The window grows from a remembered turn until that no longer fits, and then drops to half of its room at once. The turn
is stored, since `cut_step`, which needs no state, has to move up to twice as often for the same use of the budget.
"""

from contextlib import suppress
from itertools import accumulate

from ..._layers import Erased, Workspace
from .._providers._notes import ORDINARY
from ._building import Draft, spent
from ._shape import Shape

_KEPT = 0.5  # of the room, after a move
_LEAST = 0.4  # of what would fit; with less, the start is left over from deleted messages or from a smaller room


async def hold_start(chosen: Draft, shape: Shape, space: Workspace, key: str, ttl: float) -> None:
    """Keep a window's start steady: drop the ordinary turns before the remembered one, or remember a new start.

    Only a fenced `space` is written to.
    """
    turns = chosen.choice.recent
    if len(turns) < 2:
        return
    costs = [sum(note.count(shape.counter) for note in turn) for turn in turns]
    room = max(1, shape.max_tokens - spent(chosen, shape) + sum(costs))
    shares = [max(cost / room, len(turn) / shape.max_messages) for cost, turn in zip(costs, turns, strict=True)]
    kept = list(accumulate(reversed(shares)))[::-1]  # by the turn that the window would start with
    serials, remembered = [turn[0].serial for turn in turns], (await space.peek(key))[0]
    start = serials.index(remembered) if remembered in serials else None
    if start is None or kept[start] < _LEAST * kept[0]:
        start = max(0, sum(share >= _KEPT for share in kept) - 1)
        if space.fence is not None and not space.readonly and serials[start]:  # what `select` makes up has no serial
            with suppress(Erased):
                async with space.edit(durable=False) as edit:
                    edit.set(key, serials[start], ttl=ttl)
    ordinary = (turn for turn in turns[:start] if all(note.importance <= ORDINARY for note in turn))
    dropped = {note for turn in ordinary for note in turn}
    chosen.notes = [note for note in chosen.notes if note not in dropped]
