"""Builds the attacks that the settings ask for, and says what limits them."""

from collections.abc import Iterator, Mapping, Sequence

from ragtrace.evaluation.attacks import models
from ragtrace.evaluation.attacks.order import WordOrder
from ragtrace.evaluation.attacks.perturbation import Perturbation, Subject, script_of
from ragtrace.evaluation.attacks.search import EntailmentFilter, GreedySearch
from ragtrace.evaluation.attacks.settings import ENTAILMENT_MODEL, NO_MODEL, SEARCHES, AttackSettings
from ragtrace.evaluation.attacks.substitution import ContextFilter, Substitutes, synonyms_from
from ragtrace.evaluation.attacks.summary import SearchLimits
from ragtrace.evaluation.attacks.typos import Typos
from ragtrace.language.english import load_wordnet

Attack = Perturbation | GreedySearch

# A run of these characters is a whole clause, which one word cannot replace.
_UNSPACED = frozenset(("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR"))
_MULTILINGUAL = {
    "masked": "FacebookAI/xlm-roberta-base",
    "similarity": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "entailment": "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli",
}
# These two give most pairs of questions that differ in one word over 0.9, so their floor is high. It was chosen on the
# development questions. A model that is less sure of itself would pass nothing there.
_FLOORS = dict.fromkeys((ENTAILMENT_MODEL, _MULTILINGUAL["entailment"]), 0.997)
_OTHER_MODELS_FLOOR = 0.9
# The least probability of a substitute in its context. WordNet vouches for a synonym's meaning, so it may be rarer.
_CONTEXT_FLOORS = {"textfooler": 0.0001, "bert": 0.001}


class Lineup:
    """Loads all that the attacks need at once. `models` has the names by use, and `limits` is None with no search."""

    def __init__(self, settings: AttackSettings) -> None:
        self.models: dict[str, str] = {}
        self.limits: SearchLimits | None = None
        self._settings = settings
        self._unable: set[str] = set()
        attacks: dict[str, Attack] = {"typo": Typos(), "order": WordOrder()}
        if set(SEARCHES).intersection(settings.attack):
            attacks |= self._searches()
        self.attacks = {name: attacks[name] for name in settings.attack}

    def notes(self, unsupported: Mapping[str, Mapping[str, Sequence[str]]]) -> Iterator[str]:
        """`unsupported` has the ids of the questions that were left unchanged, by attack and language."""
        if self.limits and "entailment" not in self.models:
            names = " and ".join(name for name in SEARCHES if name in self.attacks)
            remedy = (
                "Leave out --entailment-model none" if self._settings.entailment_model else 'Add the "models" extra'
            )
            yield (
                f"The drop under {names} is an upper bound: no entailment model checked that the variants ask the same "
                f"thing, and many do not. {remedy} to check them."
            )
        for name, languages in unsupported.items():
            listed = ", ".join(f"{language} ({len(ids):,})" for language, ids in languages.items())
            if listed:
                limit = "cannot handle every language" if name == "bert" else "handles English only"
                yield f"{name} {limit}. These questions were asked and gated, but not perturbed: {listed}."
        if unable := [use for use in _MULTILINGUAL if use in self._unable]:
            options = " ".join(f"--{use}-model {_MULTILINGUAL[use]}" for use in unable)
            yield f"bert needs models that read a question's language. For most languages, add: {options}"

    def _searches(self) -> dict[str, GreedySearch]:
        settings, wordnet = self._settings, load_wordnet()
        self.models["similarity"] = settings.similarity_model
        similarity = models.load_similarity(settings.similarity_model)
        proposers = {"textfooler": synonyms_from(wordnet)}
        checker = _entailment_model(settings)
        contexts: dict[str, ContextFilter] = {}
        # With no entailment check, textfooler does without the masked model too, and so without the "models" extra.
        if "bert" in settings.attack or checker:
            self.models["masked"] = settings.masked_model
            masked = models.MaskedModel(
                settings.masked_model, "The bert attack" if "bert" in settings.attack else "The entailment filter"
            )
            proposers["bert"] = masked.propose
            contexts = {name: ContextFilter(masked.likelihoods, least) for name, least in _CONTEXT_FLOORS.items()}
        entailment, floor = None, None
        if checker:
            self.models["entailment"] = checker
            floor = settings.entailment_floor or _FLOORS.get(checker, _OTHER_MODELS_FLOOR)
            entailment = EntailmentFilter(models.load_entailment(checker), floor)
        self.limits = SearchLimits(
            query_budget=settings.query_budget, similarity_floor=settings.similarity_floor, entailment_floor=floor
        )
        return {
            name: GreedySearch(
                Substitutes(
                    propose, similarity, settings.similarity_floor, wordnet, contexts.get(name) if checker else None
                ),
                entailment,
                settings.query_budget,
                self._models_read if name == "bert" else lambda subject: subject.english,
            )
            for name, propose in proposers.items()
        }

    def _models_read(self, subject: Subject) -> bool:
        if subject.english:
            return True
        if (script := script_of(str(subject.sentence))) in _UNSPACED:
            return False
        names = self.models | {"similarity": models.encoder_name(self.models["similarity"])}
        unable = {use for use, name in names.items() if script not in models.foreign_scripts(name)}
        self._unable |= unable
        return not unable


def _entailment_model(settings: AttackSettings) -> str | None:
    if settings.entailment_model is not None:
        return None if settings.entailment_model.lower() == NO_MODEL else settings.entailment_model
    # A floor asks for the filter, so with one a missing extra is an error.
    return ENTAILMENT_MODEL if settings.entailment_floor or models.has_models_extra() else None
