"""Nearest passages from Chroma, with the access filter inside the query. Chroma is given vectors and ids, no text."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from ragtrace.contract.errors import MissingExtraError, RagtraceError
from ragtrace.language.llm import ModelConfig
from ragtrace.pipeline.models import Embedder
from ragtrace.pipeline.parts import Passage, SearchQuery

# Chroma's SQLite takes only so many values in one statement.
_BATCH = 5000
# A server refuses a request of more than 40 MB by default. This many numbers are about 11 MB as JSON text.
_NUMBERS_IN_A_REQUEST = 500_000
# The embedded client is one for the process, and setting it up is not thread-safe.
_setup_lock = threading.Lock()


class RetrievalError(RagtraceError):
    """The vector store failed."""


class DenseIndex:
    def __init__(self, passages: Sequence[Passage], embedding: str | ModelConfig, url: str | None) -> None:
        try:
            import chromadb
        except ImportError:
            raise MissingExtraError("Dense retrieval", "rag") from None
        self.embedder = Embedder(embedding)
        self._passages = passages
        self._place = f"Chroma at {url}" if url else "embedded Chroma"
        with _setup_lock, self._reporting():
            self._collection = _connect(chromadb, url).get_or_create_collection(
                _collection_name(passages, embedding),
                embedding_function=None,
                configuration={"hnsw": {"space": "cosine"}},
            )
            if self._collection.count() != len(passages):
                self._fill()

    def rank(self, query: SearchQuery, documents: frozenset[str], limit: int) -> list[Passage]:
        # An empty scope runs no query at all: Chroma refuses an empty list, and no filter would match everything.
        if not documents or not query.text.strip():
            return []
        vector, ids = self.embedder.embed([query.text]), sorted(documents)
        nearest: list[tuple[float, int]] = []
        with self._reporting():
            for start in range(0, len(ids), _BATCH):
                where = {"doc_id": {"$in": ids[start : start + _BATCH]}}
                found = self._collection.query(vector, n_results=limit, where=where, include=["distances"])
                nearest += zip(found["distances"][0], map(int, found["ids"][0]), strict=True)
        return [self._passages[place] for _, place in sorted(nearest)[:limit]]

    def _fill(self) -> None:
        size = max(1, min(_BATCH, _NUMBERS_IN_A_REQUEST // self.embedder.dimensions))
        for start in range(0, len(self._passages), size):
            batch = self._passages[start : start + size]
            self._collection.upsert(
                ids=[str(start + offset) for offset in range(len(batch))],
                embeddings=self.embedder.embed([passage.titled for passage in batch]),
                metadatas=[{"doc_id": passage.doc_id} for passage in batch],
            )

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except RagtraceError:
            raise
        except Exception as error:  # Its client raises ValueError, httpx's errors and a bare Exception.
            raise RetrievalError(f"{self._place} failed or cannot be reached ({type(error).__name__})") from None


def _connect(chromadb: Any, url: str | None) -> Any:
    settings = chromadb.Settings(anonymized_telemetry=False)
    if url is None:
        return chromadb.EphemeralClient(settings)
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    return chromadb.HttpClient(parts.hostname, parts.port or (443 if secure else 80), secure, settings=settings)


def _collection_name(passages: Sequence[Passage], embedding: str | ModelConfig) -> str:
    """Named after its content, so that a changed corpus or model never meets old vectors."""
    model = (embedding.model, embedding.api_base) if isinstance(embedding, ModelConfig) else embedding
    content = [(passage.doc_id, passage.titled) for passage in passages]
    return "ragtrace-" + hashlib.sha256(ascii((model, content)).encode()).hexdigest()[:32]
