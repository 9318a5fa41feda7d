"""Encrypts values with AES-256-GCM, bound to where they are stored.

An encrypted value is two marker bytes, the key's fingerprint, a salt, a nonce, and the ciphertext with its tag. Random
nonces are safe for only about 2^32 values under one key, which a busy store can reach; so values are encrypted under a
subkey, the HMAC-SHA-256 of the salt, and the salt is renewed long before that.
"""

import hmac
import os
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache

from .._extras import needs_extra
from .._threads import native

Ring = tuple[bytes, ...]  # the fingerprints of the keys that can be read with. The first one writes

FINGERPRINT_BYTES = 8
PLAIN = bytes(FINGERPRINT_BYTES)

_MARKER = b"\xc1\xc1"  # no value encodes to this
_SALT_AT = len(_MARKER) + FINGERPRINT_BYTES
_NONCE_AT = _SALT_AT + 12
_TEXT_AT = _NONCE_AT + 12
_VALUES_PER_SALT = 2**24

_lock = native.make_module_lock()


class Cipher:
    """A memory's keys. The first one encrypts, and any may decrypt."""

    def __init__(self, keys: bytes | Sequence[bytes]) -> None:
        listed = list(keys) if isinstance(keys, list | tuple) else [keys]
        if not all(isinstance(key, bytes) for key in listed):
            raise TypeError("encryption_key must be 32 bytes, or a list of such; a password is not a key")
        if not listed or any(len(key) != 32 for key in listed):
            raise ValueError("each encryption key must be exactly 32 bytes, as from secrets.token_bytes(32)")
        with needs_extra("encryption"):
            from cryptography.exceptions import InvalidTag
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        self._algorithm, self._invalid = AESGCM, InvalidTag
        self._keys: dict[bytes, Any] = {_derive(key, b"fingerprint")[:FINGERPRINT_BYTES]: key for key in listed}
        self._subkeys: LRUCache[bytes, AESGCM] = LRUCache(256)
        self._last: tuple[bytes, Any] = b"", None  # the header that was read last, and its subkey
        self._left = 0
        self.ring: Ring = tuple(self._keys)
        self.naming_keys = [_derive(key, b"names") for key in listed]  # for digests, which are stored unencrypted

    def accept_plain(self) -> None:
        """Accept values that are not encrypted, so that a store can be encrypted.

        Otherwise a plain value is a forged one.
        """
        self.ring += (PLAIN,)

    def is_current(self, data: bytes) -> bool:
        return data.startswith(_MARKER + self.ring[0])

    def encrypt(self, data: bytes, place: bytes) -> bytes:
        if self._left <= 0:
            header = _MARKER + self.ring[0] + os.urandom(_NONCE_AT - _SALT_AT)
            self._writing = header, self._subkey(header)  # one pair, since any thread may be encrypting
            self._left = _VALUES_PER_SALT
        self._left -= 1
        header, subkey = self._writing
        nonce = os.urandom(_TEXT_AT - _NONCE_AT)
        encrypted: bytes = subkey.encrypt(nonce, data, place)
        return header + nonce + encrypted

    def decrypt(self, data: bytes, place: bytes) -> bytes:
        """Return the decrypted data, or empty bytes if it was changed or moved, or if its key is missing."""
        if not data.startswith(_MARKER):
            return data if PLAIN in self.ring else b""
        header = data[:_NONCE_AT]
        try:
            last = self._last
            subkey = last[1] if last[0] == header else self._recent_subkey(header)
            return subkey.decrypt(data[_NONCE_AT:_TEXT_AT], memoryview(data)[_TEXT_AT:], place)  # type: ignore[no-any-return]
        except (KeyError, ValueError, self._invalid):
            return b""

    def _recent_subkey(self, header: bytes) -> Any:
        with _lock:
            subkey = self._subkeys.get(header) or self._subkeys.setdefault(header, self._subkey(header))
        self._last = header, subkey
        return subkey

    def _subkey(self, header: bytes) -> Any:
        return self._algorithm(_derive(self._keys[header[len(_MARKER) : _SALT_AT]], b"value" + header[_SALT_AT:]))


def _derive(key: Any, purpose: bytes) -> bytes:
    return hmac.digest(key, b"tieredmem " + purpose, "sha256")
