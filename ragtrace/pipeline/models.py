"""Embedders and the cross-encoder: from the Hugging Face hub, a folder or a LiteLLM provider."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragtrace.contract.errors import MissingExtraError
from ragtrace.language.llm import Model, ModelConfig
from ragtrace.language.local_models import loading
from ragtrace.pipeline.config import MINILM, SENTENCE_TRANSFORMERS
from ragtrace.pipeline.parts import Passage, Recent, SearchQuery

Vectors = NDArray[np.float32]
_Encode = Callable[[list[str]], Any]

_MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_MINILM_MAX_TOKENS = 256
_MINILM_BATCH = 32
_VECTORS_KEPT = 20_000
_UNRELATED = (
    "Which moon of Saturn has lakes?",
    "Knead dough until smooth.",
    "Our goalkeeper saved two penalties.",
    "A sonnet has fourteen lines.",
    "Interest rates fell last spring.",
)

_ENGLISH_ONLY = "ms-marco"
# A batch is padded to its longest text, so small ones are quicker on a CPU.
_RERANKER_BATCH = 4


def _is_mostly_latin(text: str) -> bool:
    """Whether a model that was trained on English alone can make anything of it."""
    letters = [letter for letter in text if letter.isalpha()]
    return 2 * sum(letter.isascii() for letter in letters) >= len(letters)


class Embedder:
    """Thread-safe, and remembers recent texts."""

    def __init__(self, setting: str | ModelConfig) -> None:
        self._encode = Model(setting).embed if isinstance(setting, ModelConfig) else _local_encoder(setting)
        self._recent: Recent[str, Vectors] = Recent(_VECTORS_KEPT)
        self._english_only = setting == MINILM
        unrelated = self.embed(_UNRELATED)
        self.dimensions: int = unrelated.shape[1]
        self._floor = _mean_cosine(unrelated)

    def embed(self, texts: Sequence[str]) -> Vectors:
        known = {text: vector for text in texts if (vector := self._recent.get(text)) is not None}
        if missing := [text for text in dict.fromkeys(texts) if text not in known]:
            vectors = np.asarray(self._encode(missing), dtype=np.float32)
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
            for text, vector in zip(missing, vectors, strict=True):
                known[text] = vector
                self._recent.put(text, vector)
        return np.stack([known[text] for text in texts])

    def cosines(self, rows: Sequence[str], columns: Sequence[str]) -> Vectors:
        """Rescaled so that unrelated sentences score about 0: some models give any two texts 0.7."""
        vectors = self.embed([*rows, *columns])
        cosines = vectors[: len(rows)] @ vectors[len(rows) :].T
        return np.asarray((cosines - self._floor) / (1 - self._floor), dtype=np.float32)

    def understands(self, text: str) -> bool:
        """MiniLM reads English only, and finds any two texts in another script alike."""
        return not self._english_only or _is_mostly_latin(text)


def _mean_cosine(vectors: Vectors) -> float:
    cosines = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    return float(np.clip(cosines.mean(), 0, 0.99))


@cache
def _local_encoder(setting: str) -> _Encode:
    """Pipelines in one process share a model's weights."""
    return _minilm() if setting == MINILM else _sentence_transformer(setting.removeprefix(SENTENCE_TRANSFORMERS))


def _minilm() -> _Encode:
    try:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer
    except ImportError:
        raise MissingExtraError("The MiniLM embedding", "rag") from None
    onnxruntime.disable_telemetry_events()
    with loading(_MINILM_REPOSITORY):
        tokenizer = Tokenizer.from_file(hf_hub_download(_MINILM_REPOSITORY, "tokenizer.json"))
        weights = hf_hub_download(_MINILM_REPOSITORY, "onnx/model.onnx")
        options = onnxruntime.SessionOptions()
        # Requests bring their own threads, and a short text gains little from more.
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
    # Its tokenizer file pads and cuts at 128 tokens; the model reads 256.
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MINILM_MAX_TOKENS)

    def encode(texts: list[str]) -> Any:
        # Only texts of equal length share a batch, so nothing is padded and no vector depends on its neighbours.
        by_length: defaultdict[int, dict[str, list[int]]] = defaultdict(dict)
        for text in texts:
            tokens = tokenizer.encode(text).ids
            by_length[len(tokens)][text] = tokens
        vectors: dict[str, Any] = {}
        for group in by_length.values():
            alike = list(group)
            for start in range(0, len(alike), _MINILM_BATCH):
                batch = alike[start : start + _MINILM_BATCH]
                ids = np.array([group[text] for text in batch], dtype=np.int64)
                inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
                vectors.update(zip(batch, session.run(None, inputs)[0].mean(axis=1), strict=True))
        return [vectors[text] for text in texts]

    return encode


def _sentence_transformer(name: str) -> _Encode:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise MissingExtraError("A sentence-transformers embedding", "models") from None
    with loading(name):
        model = SentenceTransformer(name)
    # Each call sets its tokenizer's padding, which two threads must not do at once.
    lock = threading.Lock()

    def encode(texts: list[str]) -> Any:
        with lock:
            return model.encode(texts, show_progress_bar=False)

    return encode


class Reranker:
    def __init__(self, name: str) -> None:
        try:
            from sentence_transformers import CrossEncoder
        except ImportError:
            raise MissingExtraError("A reranker", "models") from None
        with loading(name):
            self._model = CrossEncoder(name)
        self._english_only = _ENGLISH_ONLY in name.lower()
        self._lock = threading.Lock()

    def understands(self, text: str) -> bool:
        """An English model scores all passages in another script alike, and so pushes the right one out."""
        return not self._english_only or _is_mostly_latin(text)

    def order(self, query: SearchQuery, passages: Sequence[Passage]) -> list[Passage]:
        pairs = [(query.text, each.titled) for each in passages]
        with self._lock:
            scores = self._model.predict(pairs, batch_size=_RERANKER_BATCH, show_progress_bar=False)
        return [passages[place] for place in sorted(range(len(passages)), key=lambda place: -scores[place])]


@cache
def load_reranker(name: str) -> Reranker:
    """Pipelines in one process share a model's weights."""
    return Reranker(name)
