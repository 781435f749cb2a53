"""What all requests of one recorder share."""

from collections.abc import Iterable
from functools import lru_cache, partial

from opentelemetry.trace import Tracer

from ragtrace.contract import attributes as names
from ragtrace.contract.fingerprints import fingerprints, put_bounded
from ragtrace.contract.secrets import SecretScanner, escapings
from ragtrace.contract.tokens import Key, sha256_hex
from ragtrace.sdk.chunks import ChunkReader
from ragtrace.sdk.notices import Notices

AttributeValues = dict[str, str | bool | int | list[str]]
_CACHED_TOKENS = 16_384
_LENGTH_NAMES = {name: name + names.LENGTH_SUFFIX for name in names.LIST_ATTRIBUTES} | {names.DOCS: names.COUNT}


class RecorderConfig:
    def __init__(
        self,
        key: Key,
        tracer: Tracer,
        scanner: SecretScanner,
        reader: ChunkReader,
        background_gc: bool,
        fingerprints: bool,
    ) -> None:
        self.key = key
        self.tracer = tracer
        self.reader = reader
        self.background_gc = background_gc
        self.scans = bool(scanner)
        self.fingerprints = fingerprints
        self.notices = Notices()
        self.token = lru_cache(_CACHED_TOKENS)(key.token)
        self.doc_token = lru_cache(_CACHED_TOKENS)(partial(key.token, "doc"))
        self._text_token = lru_cache(_CACHED_TOKENS)(partial(key.token, "text"))
        self._scanner = scanner
        if self.scans or fingerprints:
            escapings()  # now, so that no request has to import or compile anything

    def chunk_digests(self, texts: Iterable[str]) -> list[str]:
        # Cached by hash, so that the cache keeps no document in memory.
        return [*map(self._text_token, map(sha256_hex, texts))]

    def put_fingerprints(self, attributes: AttributeValues, name: str, texts: Iterable[str]) -> None:
        put_bounded(attributes, name, fingerprints(texts, self.key))

    def secrets_in(self, texts: Iterable[str]) -> list[str]:
        found: set[str] = set()
        for text in texts:
            found |= self._scanner.find(text)
        if not found:
            return []
        # Sorted as tokens: the order of the secrets themselves would say something about them.
        return sorted({self.token("secret", secret) for secret in found})


def put_list(attributes: AttributeValues, name: str, values: list[str | None] | list[str]) -> None:
    """A None counts towards the length, so the gate sees both that one is missing and any leak among the rest."""
    attributes[name] = [*filter(None, values)]
    attributes[_LENGTH_NAMES[name]] = len(values)
