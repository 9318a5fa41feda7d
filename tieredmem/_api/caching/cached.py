"""The stored results of one cached function, of any kind: finding, loading and dropping them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..._core.entry import NO_SPACE
from ..._core.tiers import MISS
from ..._engine.services.loads import LoadOptions, LoadRequest, Tap, overtaking
from ..._model import Invalidate, Op, Put
from ...errors import DecodeError, ReadOnlyError
from ..handle import Handle, scope_of
from ..tags import invalidate_below
from .annotations import Annotations
from .default_keys import Arguments, Keywords
from .naming import Call, Naming


class Cached:
    """One function's results.

    A default key is a digest, which takes ten times as long as a hit. So L1's entries are also listed by the
    call's *name*, which is made of its arguments.
    """

    def __init__(self, home: Handle, options: LoadOptions, naming: Naming, annotations: Annotations) -> None:
        self.engine, self._path, _ = scope_of(home)
        self.options = options
        self.naming = naming
        self.counts = self.engine.meter.functions.add(naming.callee.label)
        self._annotations = annotations

    def is_bypassed(self) -> bool:
        return bool(self.engine.bypass.blocks) and self.engine.bypass.applies()

    def hit(self, args: Arguments, kwargs: Keywords) -> Any:
        """Return what L1 has under a call's name, or MISS."""
        tiers, options, identity = self.engine.tiers, self.options, self.naming.callee.identity
        entry = identity.results.get(self.naming.name(args, kwargs))
        if entry is None or (options.margin and not options.is_young(entry, tiers.clock())):
            return MISS
        try:
            for cell, value in identity.cells:
                if cell.cell_contents is not value:
                    return MISS
            value = tiers.hit(entry)
        except (DecodeError, ValueError):  # the second is for a variable with no value
            return MISS  # the long way counts it, and loads again
        self.counts.hits += value is not MISS
        return value

    async def load(
        self, args: Arguments, kwargs: Keywords, run: Callable[..., Any], plain: bool = False, forced: bool = False,
        tap: Tap | None = None,
    ) -> Any:  # fmt: skip
        """Return what is stored for a call, or else what `run` returns for its arguments."""
        naming, options = self.naming, self.options
        call = naming.call(args, kwargs)
        if call.name is None and not forced and (value := self._hit_by_key(call)) is not MISS:
            return value
        self._annotations.register_result()
        lent, objects = self._annotations.lent(args, kwargs)
        request = LoadRequest(
            options,
            partial(run, *args, **kwargs),
            naming.tags(call),
            self.counts,
            plain=plain,
            maker=call.maker,
            is_unchanged=partial(naming.is_unchanged, call),
            label=naming.callee.label,
            lent=lent,
            objects=objects,
            forced=forced,
            tap=tap,
        )
        value = (await self.engine.loads.get(call.path, (call.key,), request))[call.key]
        if call.name is not None:
            with self.engine.runtime.lock:
                self.engine.cache.alias(call.path, call.key, call.maker, call.identity.results, call.name)
        return value

    def _hit_by_key(self, call: Call) -> Any:
        """Answer a call that has no name from L1, before its tags are worked out."""
        tiers = self.engine.tiers
        entry = tiers.spaces.by_path.get(call.path, NO_SPACE).entries.get(call.key)
        if entry is None or self.options.margin:
            return MISS
        version = entry.version
        try:
            value = tiers.hit(entry) if entry.maker == call.maker else MISS
        except DecodeError:
            return MISS
        if value is MISS or entry.version != version:  # another thread has put other code's result there
            return MISS
        self.counts.hits += 1
        return value

    async def overtake(self, args: Arguments, kwargs: Keywords) -> None:
        """Keep a call's loads that are under way in any process from being stored, and drop its other spellings."""
        self._check_writable()
        call = self.naming.call(args, kwargs)
        others = [op for op in self.naming.deletions(args, kwargs) if type(op) is not Put or op.key != call.key]
        committed = self.engine.writer.write_all([*others, Invalidate(call.path, overtaking(call.key))], False, True)
        assert committed is not None
        await committed

    async def invalidate(self, /, *args: Any, **kwargs: Any) -> None:
        self._check_writable()
        await self._write(self.naming.deletions(args, kwargs))

    async def clear(self) -> None:
        self._check_writable()
        if self.naming.has_namespaces:
            await invalidate_below(self.engine, self._path, self.naming.own_tag)
        await self._write([Invalidate(self._path, self.naming.own_tag)])

    async def _write(self, ops: list[Op]) -> None:
        if (waiter := self.engine.writer.write_all(ops, self.options.durable)) is not None:
            await waiter

    def _check_writable(self) -> None:
        if self.options.readonly:
            raise ReadOnlyError("this handle is read-only")
