"""Decides which short texts stay readable: span names, labels and plain names."""

import re
from functools import lru_cache
from itertools import accumulate
from typing import Any

from ragtrace.access import Manifests
from ragtrace.contract import attributes as attr
from ragtrace.contract.secrets import SecretScanner
from ragtrace.scrub import allow_list, rejected
from ragtrace.scrub.allow_list import HTTP_METHODS, MAX_LENGTH, OPERATIONS, is_code, is_stand_in

_REMOVED = "[removed]"

_REMEMBERED = 4096
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
# These say nothing of the data, whatever the manifest calls its documents and groups.
_OUR_NAMES = frozenset(
    {
        _REMOVED,
        rejected.NAME,
        "exception",
        attr.CHECKPOINT,
        attr.UNRECORDED_ROUTE,
        attr.STAGE_REQUEST,
        attr.STAGE_CHECK,
        attr.STAGE_RETRIEVAL,
        attr.STAGE_RERANK,
        attr.STAGE_ANSWER,
    }
)


class PlainText:
    """The names in the manifests settle some of what shape alone cannot: `ada` looks like code."""

    def __init__(self, scanner: SecretScanner | None, manifests: Manifests | None) -> None:
        self._scanner = scanner
        self._manifests = manifests if scanner is not None else None
        # Texts are remembered only once they are known to be short.
        self._is_plain = lru_cache(_REMEMBERED)(self._check_plain)
        self._is_code = lru_cache(_REMEMBERED)(self._check_code)
        self._is_kept_scope = lru_cache(_REMEMBERED)(self._check_scope)
        self._names_an_id = lru_cache(_REMEMBERED)(self._check_for_id)

    def holds_secret(self, text: str) -> bool:
        return self._scanner is not None and bool(self._scanner.find(text))

    def is_plain(self, value: Any) -> bool:
        return type(value) is str and len(value) <= MAX_LENGTH and self._is_plain(value)

    def is_code(self, value: Any) -> bool:
        return type(value) is str and len(value) <= MAX_LENGTH and self._is_code(value)

    def allows(self, name: str, value: Any) -> bool:
        """Whether an attribute that is not ours may stay."""
        if name in allow_list.LABELS:
            return self.is_plain(value) and allow_list.is_label(value) is not None and not self._names_an_id(value)
        if name in allow_list.CODE_NAMES:
            return self.is_code(value)
        if name == allow_list.SERVICE:
            return self.is_plain(value)
        if name == allow_list.ROUTE:
            return self.is_plain(value) and allow_list.is_route(value) is not None and not self._names_an_id(value)
        return name in allow_list.NUMBERS and type(value) in (int, float)

    def scope(self, name: str) -> str:
        return name if len(name) <= MAX_LENGTH and self._is_kept_scope(name) else ""

    def name(self, name: str, route: str | None = None) -> str:
        """The name of a span or an event, or as much of it as is safe. `route` is the span's kept `http.route`."""
        if not name or name == route or name in _OUR_NAMES or self.is_code(name):
            return name
        operation, _, target = name.partition(" ")
        if operation in HTTP_METHODS:
            whole = target == route
        elif operation in OPERATIONS:
            whole = self.is_code(target)
        else:
            service, _, method = name.partition("/")
            is_rpc = "." in service and self.is_code(service) and self.is_code(method) and method[0].isupper()
            return name if is_rpc and self.is_plain(name) and not self._names_an_id(name) else _REMOVED
        return name if whole and self.is_plain(name) and not self._names_an_id(name) else f"{operation} {_REMOVED}"

    def _check_plain(self, text: str) -> bool:
        return is_stand_in(text) or (text.isprintable() and not self.holds_secret(text))

    def _check_code(self, text: str) -> bool:
        return is_code(text) is not None and not self._names_an_id(text) and not self.holds_secret(text)

    def _check_scope(self, name: str) -> bool:
        is_library = self.is_plain(name) and allow_list.is_known_library(name) and not self._names_an_id(name)
        return bool(is_library) or self.is_code(name)

    def _check_for_id(self, text: str) -> bool:
        """Whether some words in a row spell an id, however they are joined: `askJohnDoe` holds `john.doe`."""
        if self._manifests is None:
            return False
        words = [word.lower() for word in _WORDS.findall(text)]
        return any(any(map(self._manifests.has_spelling, accumulate(words[start:]))) for start in range(len(words)))
