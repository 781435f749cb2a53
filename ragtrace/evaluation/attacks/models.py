"""The sentence encoder and the masked language model. Both run locally, so no query leaves the machine."""

from collections.abc import Sequence

from ragtrace.evaluation.attacks.perturbation import Sentence
from ragtrace.evaluation.attacks.substitution import Proposer, Similarity
from ragtrace.language.local_models import load_transformer
from ragtrace.pipeline.config import MINILM, SENTENCE_TRANSFORMERS
from ragtrace.pipeline.models import Embedder

_TOP_PREDICTIONS = 5

# Enough to find five whole words among punctuation and word pieces.
_PREDICTIONS_READ = 50
_WORDS_AROUND = 48
_BATCH = 32


def embedding_setting(name: str) -> str:
    return name if name == MINILM or name.startswith(SENTENCE_TRANSFORMERS) else SENTENCE_TRANSFORMERS + name


def load_similarity(name: str) -> Similarity:
    embedder = Embedder(embedding_setting(name))

    def similarity(text: str, others: Sequence[str]) -> list[float]:
        vectors = embedder.embed([text, *others])
        return [float(cosine) for cosine in vectors[1:] @ vectors[0]]

    return similarity


def load_masked_model(name: str) -> Proposer:
    """Masks each word in turn, and proposes the five likeliest other whole words. So the query keeps its length."""
    tokenizer, model = load_transformer(name, "AutoModelForMaskedLM", "The bert attack")

    def whole_word(token: int) -> str | None:
        word = str(tokenizer.decode([token])).strip()
        # Tokenizers mark either a word's start or its later pieces; only a whole word encodes to itself.
        is_whole = (
            word.isalpha() and word.isascii() and tokenizer.encode(f" {word}", add_special_tokens=False) == [token]
        )
        return word.lower() if is_whole and len(word) > 1 else None

    def predict(texts: list[str]) -> list[list[int]]:
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        logits = model(**inputs).logits
        masks = inputs["input_ids"] == tokenizer.mask_token_id
        best = (row[mask][:1].topk(_PREDICTIONS_READ).indices for row, mask in zip(logits, masks, strict=True))
        return [tokens.flatten().tolist() for tokens in best]

    def masked(sentence: Sentence, place: int) -> str:
        """Only what is near, since the model reads a few hundred tokens at most."""
        words = sentence.retyped({place: "\0"}).words[max(0, place - _WORDS_AROUND) : place + _WORDS_AROUND]
        return str(Sentence(words, sentence.end)).replace(tokenizer.mask_token, "").replace("\0", tokenizer.mask_token)

    def propose(sentence: Sentence, places: Sequence[int]) -> dict[int, list[str]]:
        texts = [masked(sentence, place) for place in places]
        predictions = (row for at in range(0, len(texts), _BATCH) for row in predict(texts[at : at + _BATCH]))
        proposals = {}
        for place, tokens in zip(places, predictions, strict=True):
            words = dict.fromkeys(map(whole_word, tokens))
            proposals[place] = [word for word in words if word and word != sentence.words[place].plain][
                :_TOP_PREDICTIONS
            ]
        return proposals

    return propose
