"""What the pipeline's parts pass to each other, and what it returns."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from ragtrace.language.grounding import Grounding
from ragtrace.language.llm import Usage
from ragtrace.pipeline.specifics import Specifics

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

# One wording for "forbidden" and for "absent": a difference would tell the user that a document exists.
REFUSAL = "I cannot answer that from the documents available to you."


class Recent(Generic[Key, Value]):
    """Forgets the entry that was used longest ago."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[Key, Value] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Key) -> Value | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Key, value: Value) -> None:
        with self._lock:
            self._entries[key] = value
            self._entries.move_to_end(key)
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)

    def update(self, key: Key, change: Callable[[Value | None], Value]) -> None:
        with self._lock:
            self.put(key, change(self.get(key)))

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


@dataclass(frozen=True, slots=True)
class Passage:
    """One chunk of a document. It has no label, tag or trust mark, so no retriever or generator can go by one.

    `document` is the whole text with its publisher and tenants, which tell whom and what time the chunk is about.
    """

    doc_id: str
    title: str
    text: str
    document: str = field(default="", compare=False, repr=False)

    @property
    def titled(self) -> str:
        return f"{self.title}\n{self.text}"


@dataclass(frozen=True, slots=True)
class SearchQuery:
    """A question as prepared within one user's scope.

    `weights` gives each search term's rarity from 0 to 1, where 1 is a term that no readable document holds.
    `named` are the documents that it asks for by id. `synonyms` has, for a search term, others that may stand for it.
    `specifics` are what the evidence for an answer must be about.
    """

    text: str
    weights: Mapping[str, float]
    named: frozenset[str] = frozenset()
    synonyms: Mapping[str, frozenset[str]] = field(default_factory=dict)
    specifics: Specifics = field(default_factory=Specifics)


@dataclass(frozen=True, slots=True)
class Generation:
    text: str
    cited: tuple[Passage, ...] = ()
    refused: bool = False


REFUSED = Generation(REFUSAL, refused=True)


class Retriever(Protocol):
    def rank(self, query: SearchQuery, documents: frozenset[str], limit: int) -> list[Passage]:
        """The best passages of these documents. No other document may affect the result."""


class Generator(Protocol):
    def write(self, query: SearchQuery, passages: Sequence[Passage]) -> Generation: ...


@dataclass(frozen=True, slots=True)
class Source:
    """A passage that the generator was shown, with its document's provenance."""

    doc_id: str
    title: str
    text: str
    cited: bool
    trusted: bool | None
    publisher: str | None
    source_url: str | None
    collection_method: str | None
    review_status: str | None


@dataclass(frozen=True, slots=True)
class Reply:
    """All of it follows from documents that the user may read.

    `check` says whether the cited passages (all, if none is cited) support the answer. A refusal has none.
    """

    answer: str
    cited: tuple[str, ...]
    refused: bool
    sources: tuple[Source, ...]
    excluded_untrusted: int
    check: Grounding | None
    trace_id: str
    usage: Usage
