"""A cached function that returns its result, async or plain."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..._core.tiers import MISS
from ..._engine.services.loads import LoadOptions
from ..._threads.waiting import Errand, drive
from ...errors import DecodeError
from .cached import Cached
from .default_keys import Arguments, Keywords
from .naming import PLAINLY_EQUAL
from .serializing import Packer


class Function:
    """One decorated function."""

    def __init__(self, cached: Cached, function: Callable[..., Any], packer: Packer | None, is_plain: bool) -> None:
        self._cached = cached
        self._function = function
        self._packer = packer
        self._is_plain = is_plain

    def adapted(self, options: LoadOptions) -> LoadOptions:
        return options if self._packer is None else self._packer.options

    def form(self) -> Callable[..., Any]:
        if self._is_plain:
            return self._plain_form()
        return self._async_form() if self._packer is None else self._serializing_form()

    def _async_form(self) -> Callable[..., Any]:
        cached, answer = self._cached, self._answer
        tiers, bypass, counts, options = cached.engine.tiers, cached.engine.bypass, cached.counts, cached.options
        callee, name_of, simple = cached.naming.callee, cached.naming.name, cached.naming.by_arguments_alone
        timed, bypasses, function = bool(options.margin), bypass.blocks, self._function

        async def call(*args: Any, **kwargs: Any) -> Any:  # `Cached.hit`, inlined for speed
            if bypasses and bypass.applies():
                return await function(*args, **kwargs)
            if not simple or kwargs or len(args) != 1 or type(name := args[0]) not in PLAINLY_EQUAL:
                name = name_of(args, kwargs)
            identity = callee.identity
            entry = identity.results.get(name)
            if entry is not None and (not timed or options.is_young(entry, tiers.clock())):
                try:
                    for cell, value in identity.cells:
                        if cell.cell_contents is not value:
                            break
                    else:
                        if (value := tiers.hit(entry)) is not MISS:
                            counts.hits += 1
                            return value
                except (DecodeError, ValueError):
                    pass
            return await answer(args, kwargs)

        return call

    def _serializing_form(self) -> Callable[..., Any]:
        async def call(*args: Any, **kwargs: Any) -> Any:
            if self._cached.is_bypassed():
                return await self._function(*args, **kwargs)
            return await self._answer(args, kwargs, self._cached.hit(args, kwargs))

        return call

    def _plain_form(self) -> Callable[..., Any]:
        cached, engine, is_packed = self._cached, self._cached.engine, self._packer is not None

        def call(*args: Any, **kwargs: Any) -> Any:
            if engine.bypass.blocks and engine.bypass.applies():
                return self._function(*args, **kwargs)
            stored = cached.hit(args, kwargs)
            if stored is not MISS and not is_packed:
                return stored
            if engine.runtime.cannot_block():  # as in an update's function
                return self._function(*args, **kwargs)
            return drive(self._answer(args, kwargs, stored))

        return call

    async def _answer(self, args: Arguments, kwargs: Keywords, stored: Any = MISS, forced: bool = False) -> Any:
        """Return a call's result, given what a hit has found."""
        packer = self._packer
        if packer is None:
            return await self._cached.load(args, kwargs, self._function, self._is_plain, forced)
        if stored is MISS:
            run = self._run_and_pack if self._is_plain else self._await_and_pack
            stored = await self._cached.load(args, kwargs, run, self._is_plain, forced)
        try:
            return packer.unpack(stored)
        except DecodeError:
            if forced:
                raise
        self._cached.engine.counts.decode_errors += 1
        return await self._answer(args, kwargs, forced=True)

    def _run_and_pack(self, /, *args: Any, **kwargs: Any) -> Any:
        assert self._packer is not None
        return self._packer.pack_result(self._function(*args, **kwargs))

    async def _await_and_pack(self, /, *args: Any, **kwargs: Any) -> Any:
        assert self._packer is not None
        return self._packer.pack_result(await self._function(*args, **kwargs))

    async def refresh(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._cached.is_bypassed():
            run = partial(self._function, *args, **kwargs)
            return await (Errand(run) if self._is_plain else run())
        await self._cached.overtake(args, kwargs)
        return await self._answer(args, kwargs, forced=True)
