"""A store's record of the encryption keys that its values need. Keys go by fingerprints, and none at all by PLAIN."""

from functools import lru_cache
from typing import NamedTuple

from .._codec.cipher import FINGERPRINT_BYTES, PLAIN, Ring
from ..errors import EncryptionKeyError

__all__ = ["PLAIN", "KeyUse", "Ring", "pack_ring", "unpack_ring"]


@lru_cache(16)  # each commit needs it
def pack_ring(ring: Ring) -> bytes:
    return b"".join(ring)


def unpack_ring(data: bytes) -> Ring:
    return tuple(data[start : start + FINGERPRINT_BYTES] for start in range(0, len(data), FINGERPRINT_BYTES))


class KeyUse(NamedTuple):
    """The fingerprints of the keys that stored values may be encrypted with."""

    current: Ring = ()
    fading: Ring = ()  # used only before the re-encryption that is under way began

    def pack(self) -> bytes:
        return bytes([len(self.current)]) + pack_ring(self.current + self.fading) if any(self) else b""

    @staticmethod
    @lru_cache(16)
    def unpack(data: bytes) -> "KeyUse":
        keys = unpack_ring(data[1:])
        return KeyUse(keys[: data[0]], keys[data[0] :]) if data else KeyUse()

    def check(self, ring: Ring) -> None:
        needed = {*self.current, *self.fading}
        missing = needed.difference(ring)
        if missing == {PLAIN}:
            state = "is not encrypted" if len(needed) == 1 else "is only partly encrypted"
            raise EncryptionKeyError(f"the store {state}; run `tieredmem rekey` to encrypt it")
        if missing and ring == (PLAIN,):
            raise EncryptionKeyError("the store is encrypted, and no encryption key was given")
        if missing:
            names = ", ".join(sorted(key.hex() for key in missing - {PLAIN}))
            raise EncryptionKeyError(f"the store needs an encryption key that was not given (fingerprint {names})")

    def written_with(self, ring: Ring) -> "KeyUse | None":
        """Return the record of keys to store before writing with `ring`, or None if it needs no change.

        Only a writer that can read the whole store may bring in another key.
        """
        if ring[0] in self.current:
            return None
        self.check(ring)
        return self._replace(current=(*self.current, ring[0]))
