"""The sentence encoder, the masked language model and the entailment model. All run here, so no query leaves."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ragtrace._util.words import terms
from ragtrace.evaluation.attacks.guards import is_stop_word
from ragtrace.evaluation.attacks.perturbation import Sentence, Word, script_of
from ragtrace.evaluation.attacks.search import Entails
from ragtrace.evaluation.attacks.substitution import Similarity
from ragtrace.language.english import all_lemmas
from ragtrace.language.local_models import EntailmentModel, load_transformer, loading
from ragtrace.pipeline.config import MINILM, SENTENCE_TRANSFORMERS
from ragtrace.pipeline.models import Embedder

# Chosen on the development questions: from the third on, most predictions change the meaning.
_TOP_PREDICTIONS = 2

# Enough to find whole words among punctuation, word pieces and forms of the same word.
_PREDICTIONS_READ = 50
_BATCH = 16
# A character that Unicode leaves unassigned for good, to hold the place of the mask.
_GAP = "\uffff"

# English models have a few foreign words too.
_WORDS_OF_A_KNOWN_SCRIPT = 1000


def has_models_extra() -> bool:
    return all(map(find_spec, ("torch", "transformers")))


def embedding_setting(name: str) -> str:
    return name if name == MINILM or name.startswith(SENTENCE_TRANSFORMERS) else SENTENCE_TRANSFORMERS + name


def load_similarity(name: str) -> Similarity:
    embedder = Embedder(embedding_setting(name))

    def similarity(text: str, others: Sequence[str]) -> list[float]:
        vectors = embedder.embed([text, *others])
        return [float(cosine) for cosine in vectors[1:] @ vectors[0]]

    return similarity


def load_entailment(name: str) -> Entails:
    model = EntailmentModel(name, "The entailment filter")
    return lambda pairs: [relation.entails for relation in model.relate(pairs)]


class MaskedModel:
    """Proposes substitutes for `bert`, and tells for both searches whether a substitute fits its context."""

    def __init__(self, name: str, feature: str) -> None:
        self._tokenizer, self._model = load_transformer(name, "AutoModelForMaskedLM", feature)

    def propose(self, sentence: Sentence, places: Sequence[int]) -> dict[int, list[str]]:
        """Masks each word in turn, and proposes the likeliest other whole words. So the query keeps its length.

        The model is shown the unchanged question before the masked one. From the masked one alone it would guess any
        word that fits the gap: "bus" for "train".
        """
        pairs = [(self._shown(sentence, place), self._masked(sentence, place)) for place in places]
        proposals = {}
        for place, probabilities in zip(places, self._fill(pairs), strict=True):
            best = probabilities.topk(_PREDICTIONS_READ)
            words = map(self._whole_word, best.indices[best.values > 0].tolist())
            others = (word.lower() for word in words if _is_another_word(word, sentence.words[place]))
            proposals[place] = list(dict.fromkeys(others))[:_TOP_PREDICTIONS]
        return proposals

    def likelihoods(self, sentence: Sentence, substitutes: Sequence[tuple[int, str]]) -> list[float]:
        """The probability of each word in its place, given the other words alone. 0 if the model has no such word."""
        wanted: dict[str, list[tuple[int, int]]] = {}
        for number, (place, word) in enumerate(substitutes):
            changed = sentence.substituted({place: word})
            tokens = self._tokens(changed.words[place].text)
            if len(tokens) == 1 and tokens[0] != self._tokenizer.unk_token_id:
                wanted.setdefault(self._masked(changed, place), []).append((number, tokens[0]))
        found = [0.0] * len(substitutes)
        for words, probabilities in zip(wanted.values(), self._fill(list(wanted)), strict=True):
            for number, token in words:
                found[number] = float(probabilities[token])
        return found

    def _fill(self, texts: Sequence[str | tuple[str, str]]) -> Iterator[Any]:
        """For each text, the probability of every token at its mask. All are 0 if the mask was cut off."""
        for start in range(0, len(texts), _BATCH):
            inputs = self._tokenizer(texts[start : start + _BATCH], padding=True, truncation=True, return_tensors="pt")
            masks = inputs["input_ids"] == self._tokenizer.mask_token_id
            for logits, mask in zip(self._model(**inputs).logits, masks, strict=True):
                yield logits[mask].softmax(-1).sum(0)

    def _shown(self, sentence: Sentence, place: int) -> str:
        return str(sentence.around(place)).replace(self._tokenizer.mask_token, "").strip()

    def _masked(self, sentence: Sentence, place: int) -> str:
        return self._shown(sentence.retyped({place: _GAP}), place).replace(_GAP, self._tokenizer.mask_token)

    def _tokens(self, word: str) -> list[int]:
        return list(self._tokenizer.encode(f" {word}", add_special_tokens=False))

    def _whole_word(self, token: int) -> str:
        word = str(self._tokenizer.decode([token])).strip()
        # Tokenizers mark either a word's start or its later pieces; only a whole word encodes to itself.
        return word if self._tokens(word) == [token] else ""


def _is_another_word(predicted: str, word: Word) -> bool:
    """A content word in the same script, which is neither a name nor a form of this word."""
    plain = predicted.lower()
    is_name = predicted != plain and word.text.islower()
    is_form = terms(plain) == terms(word.plain) or not set(all_lemmas(plain)).isdisjoint(all_lemmas(word.plain))
    fits = len(plain) > 1 and plain.isalpha() and script_of(plain) == script_of(word.text)
    return fits and not (is_name or is_form or is_stop_word(plain))


def encoder_name(name: str) -> str:
    """As transformers finds it. sentence-transformers takes a bare name for one of its own models."""
    name = name.removeprefix(SENTENCE_TRANSFORMERS)
    return name if name == MINILM or "/" in name or Path(name).exists() else f"sentence-transformers/{name}"


@cache
def foreign_scripts(name: str) -> frozenset[str]:
    """The scripts in which a model has words that are not English. LATIN is one if it has many with accents.

    An English model accepts any text, spells it out letter by letter, and finds any two such texts alike.
    """
    if name == MINILM:
        return frozenset()
    from transformers import AutoTokenizer

    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name)
    pieces = (
        tokenizer.convert_tokens_to_string([token]).strip() for token in tokenizer.get_vocab() if not token.isascii()
    )
    scripts = Counter(
        script_of(piece) for piece in pieces if len(piece) > 1 and piece.isalpha() and not piece.isascii()
    )
    return frozenset(script for script, count in scripts.items() if count >= _WORDS_OF_A_KNOWN_SCRIPT)
