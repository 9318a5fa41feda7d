"""Encrypts a store's values with another key, in small commits beside other writers. It can be run again if cut off."""

from .._codec import paths
from .._codec.cipher import Cipher
from .._engine.engine import Engine
from .._model import Rewrite
from .._stores.keyuse import KeyUse
from ..errors import DecodeError, EncryptionKeyError
from . import full_scan

_RECENTLY = 30.0


async def rekey(engine: Engine, cipher: Cipher, progress: full_scan.Progress = lambda _count: None) -> int:
    await engine.runtime.ready()
    store, key = engine.backend, cipher.ring[0]
    if any(ring[0] != key for ring in await store.rings_in_use(_RECENTLY)):
        raise EncryptionKeyError(
            f"a process that is still open, or died, wrote without the first key in the last {_RECENTLY:g} s;"
            " stop it or restart it with these keys, and try again"
        )
    while True:  # from here on, a commit under any other key shows in the record, or is refused
        use = await store.key_use()
        use.check(cipher.ring)
        begun = KeyUse((key,), tuple(sorted({*use.current, *use.fading} - {key})))
        if await store.swap_key_use(use, begun):
            break
    changed = damaged = 0
    async for page in full_scan.pages(store, None, paths.ROOT):
        rewrites = []
        for value in page:
            if not cipher.is_current(value.data):
                place = paths.order(value.address)
                if plain := cipher.decrypt(value.data, place):
                    rewrites.append(Rewrite(value.address, value.position, value.data, cipher.encrypt(plain, place)))
                else:
                    damaged += 1
        if rewrites:
            await store.rewrite(rewrites)
        changed += len(rewrites)
        progress(len(page))
    await engine.scrubber.scrub(None)
    if not await store.swap_key_use(begun, KeyUse((key,))):
        raise EncryptionKeyError("another process wrote with an old key meanwhile, so that is still needed; try again")
    if damaged:
        raise DecodeError(f"all is encrypted but {damaged:,} damaged values, which `tieredmem check` names")
    return changed
