"""The sentence encoder, the masked language model and the entailment model. All run here, so no query leaves."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ragtrace._util.words import terms
from ragtrace.evaluation.attacks.guards import is_stop_word
from ragtrace.evaluation.attacks.perturbation import Sentence, Word, script_of
from ragtrace.evaluation.attacks.search import Entails
from ragtrace.evaluation.attacks.substitution import Proposer, Similarity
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


def load_masked_model(name: str) -> Proposer:
    """Masks each word in turn, and proposes the likeliest other whole words. So the query keeps its length.

    The model is shown the unchanged question before the masked one. From the masked one alone it would guess any word
    that fits the gap: "bus" for "train".
    """
    tokenizer, model = load_transformer(name, "AutoModelForMaskedLM", "The bert attack")

    def whole_word(token: int) -> str:
        word = str(tokenizer.decode([token])).strip()
        # Tokenizers mark either a word's start or its later pieces; only a whole word encodes to itself.
        return word if tokenizer.encode(f" {word}", add_special_tokens=False) == [token] else ""

    def shown(sentence: Sentence, place: int) -> str:
        return str(sentence.around(place)).replace(tokenizer.mask_token, "").strip()

    def predict(sentence: Sentence, places: Sequence[int]) -> list[list[int]]:
        whole = [shown(sentence, place) for place in places]
        masked = [shown(sentence.retyped({at: _GAP}), at).replace(_GAP, tokenizer.mask_token) for at in places]
        inputs = tokenizer(whole, masked, padding=True, truncation=True, return_tensors="pt")
        masks = inputs["input_ids"] == tokenizer.mask_token_id
        rows = zip(model(**inputs).logits, masks, strict=True)
        return [row[mask][:1].topk(_PREDICTIONS_READ).indices.flatten().tolist() for row, mask in rows]

    def propose(sentence: Sentence, places: Sequence[int]) -> dict[int, list[str]]:
        batches = (places[start : start + _BATCH] for start in range(0, len(places), _BATCH))
        predictions = (tokens for batch in batches for tokens in predict(sentence, batch))
        proposals = {}
        for place, tokens in zip(places, predictions, strict=True):
            others = (word.lower() for word in map(whole_word, tokens) if _is_another_word(word, sentence.words[place]))
            proposals[place] = list(dict.fromkeys(others))[:_TOP_PREDICTIONS]
        return proposals

    return propose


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
