"""Models that run on this machine, so that no text leaves it: the loader, and the entailment model."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ragtrace.contract.errors import MissingExtraError, RagtraceError

# A batch is padded to its longest text, so small ones are quicker on a CPU.
_BATCH = 8
_MAX_TOKENS = 512


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub, transformers and ONNX Runtime share no exception type.
        raise RagtraceError(
            f"the model {name} could not be loaded ({type(error).__name__}). Check its name. "
            "The first use downloads it from Hugging Face, so it needs the network once."
        ) from error


def load_transformer(name: str, kind: str, feature: str) -> tuple[Any, Any]:
    """The tokenizer and the model, from the hub or a folder. `kind` is a class such as AutoModelForMaskedLM."""
    try:
        import torch
        import transformers
    except ImportError:
        raise MissingExtraError(feature, "models") from None
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with loading(name):
        # Some models are stored in half precision, which a CPU computes slowly.
        model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
        return transformers.AutoTokenizer.from_pretrained(name), model.eval().requires_grad_(False)


@dataclass(frozen=True, slots=True)
class Relation:
    """The probabilities that a premise entails a hypothesis, and that it contradicts it."""

    entails: float
    contradicts: float


class EntailmentModel:
    """Any classifier with a label "entailment". Thread-safe. `feature` names what needs it, for errors."""

    def __init__(self, name: str, feature: str) -> None:
        self._tokenizer, self._model = load_transformer(name, "AutoModelForSequenceClassification", feature)
        self._labels = [label.lower() for _, label in sorted(self._model.config.id2label.items())]
        if "entailment" not in self._labels:
            raise RagtraceError(f'the model {name} has no label "entailment". {feature} needs an entailment model.')
        self._lock = threading.Lock()

    def relate(self, pairs: Sequence[tuple[str, str]]) -> list[Relation]:
        """For each premise and hypothesis. The model reads their first 512 tokens."""
        by_length = sorted(dict.fromkeys(pairs), key=lambda pair: len(pair[0]) + len(pair[1]))
        found: dict[tuple[str, str], Relation] = {}
        for start in range(0, len(by_length), _BATCH):
            batch = by_length[start : start + _BATCH]
            found.update(zip(batch, self._relate(batch), strict=True))
        return [found[pair] for pair in pairs]

    def _relate(self, pairs: Sequence[tuple[str, str]]) -> list[Relation]:
        premises, hypotheses = map(list, zip(*pairs, strict=True))
        with self._lock:
            inputs = self._tokenizer(
                premises, hypotheses, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
            )
            rows = self._model(**inputs).logits.softmax(-1).tolist()
        labelled = (dict(zip(self._labels, row, strict=True)) for row in rows)
        return [Relation(each["entailment"], each.get("contradiction", 0.0)) for each in labelled]
