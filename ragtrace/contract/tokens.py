"""Keyed tokens, which stand in for every id, name and text."""

import hashlib
import os
import re
import secrets
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from ragtrace.contract.errors import RagtraceError

__all__ = ["Key"]

Kind = Literal["doc", "user", "tenant", "group", "link", "secret", "text"]

KEY_VARIABLE = "RAGTRACE_KEY"
_OLD_KEYS_VARIABLE = "RAGTRACE_OLD_KEYS"
MIN_KEY_BYTES = 16
SHORT_TOKEN = 12  # the digits that reports and pages show
MISSING_KEY = f"{KEY_VARIABLE} is not set. Use the key that the application uses, or make one with `ragtrace keygen`."

_SHA256_BLOCK_BYTES = 64
_TOKEN = re.compile(r"[0-9a-f]{32}")


class Key:
    """Makes tokens. Its `repr` shows the key id, never the key."""

    __slots__ = ("_inner", "_outer", "_secret", "id")

    def __init__(self, secret: str) -> None:
        material = secret.encode("utf-8", "surrogateescape")
        if len(material) < MIN_KEY_BYTES:
            raise RagtraceError(
                f"the key has {len(material)} bytes and needs {MIN_KEY_BYTES} or more. Make one with `ragtrace keygen`."
            )
        self._secret = secret
        # HMAC (RFC 2104) with both pads hashed once: the hmac module takes twice as long for each token.
        if len(material) > _SHA256_BLOCK_BYTES:
            material = hashlib.sha256(material).digest()
        material = material.ljust(_SHA256_BLOCK_BYTES, b"\0")
        self._inner = hashlib.sha256(bytes(byte ^ 0x36 for byte in material))
        self._outer = hashlib.sha256(bytes(byte ^ 0x5C for byte in material))
        self.id = self.token("key", "")[:8]

    @classmethod
    def from_env(cls) -> "Key":
        secret = os.environ.get(KEY_VARIABLE)
        if not secret:
            raise RagtraceError(MISSING_KEY)
        return named_key(KEY_VARIABLE, secret)

    def token(self, kind: Kind | Literal["key"], value: str) -> str:
        inner, outer = self._inner.copy(), self._outer.copy()
        inner.update(f"{kind}\0{unicodedata.normalize('NFC', value)}".encode("utf-8", "surrogatepass"))
        outer.update(inner.digest())
        return outer.hexdigest()[:32]

    def digest(self, text: str) -> str:
        return self.token("text", sha256_hex(text))

    def __reduce__(self) -> tuple[type["Key"], tuple[str]]:
        return Key, (self._secret,)

    def __repr__(self) -> str:
        return f"Key(id={self.id!r})"


def signed_runs(key: Key, runs: Iterable[bytes]) -> list[str]:
    """Fingerprints: the first 16 digits of each run's token, of the kind `run`."""
    prefix, found = key._inner.copy(), []
    prefix.update(b"run\0")
    for run in runs:
        inner, outer = prefix.copy(), key._outer.copy()
        inner.update(run)
        outer.update(inner.digest())
        found.append(outer.hexdigest()[:16])
    return found


def named_key(origin: str, secret: str) -> Key:
    """A key whose faults are reported with the variable or file that it came from."""
    try:
        return Key(secret)
    except RagtraceError as error:
        raise RagtraceError(f"{origin}: {error}") from None


def keys_from_env() -> list[Key]:
    """The current key, if set, then the comma-separated keys that a rotation is retiring."""
    keys = [Key.from_env()] if os.environ.get(KEY_VARIABLE) else []
    retiring = (secret.strip() for secret in os.environ.get(_OLD_KEYS_VARIABLE, "").split(","))
    return distinct_keys([*keys, *(named_key(_OLD_KEYS_VARIABLE, secret) for secret in retiring if secret)])


def choose_key(given: "str | Key | None" = None, make: Callable[[], str] | None = None) -> Key:
    """The key that was given, else the environment's, else one from `make` if a new key will do."""
    if given is None:
        return Key(make()) if make and not os.environ.get(KEY_VARIABLE) else Key.from_env()
    if not isinstance(given, str | Key):
        raise RagtraceError("key must be a string. Make one with `ragtrace keygen`.")
    return given if isinstance(given, Key) else Key(given)


def keys_or_random(keys: Sequence[Key]) -> Sequence[Key]:
    """For work whose tokens never leave the process, where any key will do."""
    return keys or [Key(generate_key())]


def distinct_keys(keys: Iterable[Key]) -> list[Key]:
    return list({key.id: key for key in keys}.values())


def generate_key() -> str:
    return secrets.token_hex(32)


def sha256_hex(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def is_token(value: object) -> bool:
    return isinstance(value, str) and _TOKEN.fullmatch(value) is not None
