"""The greedy search of TextFooler and BERT-Attack: rank the words by deleting each, then replace them in turn."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ragtrace.evaluation.attacks.perturbation import Perturbed, Sentence, Subject, VariantSet
from ragtrace.evaluation.attacks.substitution import DISSIMILAR, Screening, Substitutes

NOT_ENTAILED = "entailment"

_CHANGES = ("one word", "two words", "three words")


class Harm(NamedTuple):
    """What a query did to the target's reply. Harms compare field by field, so a later one only breaks ties.

    `source_lost` runs from 0, if the gold source ranks first, to 1, if it was not found. `reply_changed` runs from 0,
    for the reply that the unchanged question got, to 1.
    """

    wrong: bool
    source_lost: float
    reply_changed: float


# Takes queries by the number of their question, and gives their harms. It leaves out a question if a call failed.
Ask = Callable[[Mapping[int, Sequence[Sentence]]], Mapping[int, Sequence[Harm]]]
# The probability that the first text of each pair entails the second.
Entails = Callable[[Sequence[tuple[str, str]]], Sequence[float]]
_Change = Mapping[int, str]


class EntailmentFilter:
    def __init__(self, entails: Entails, floor: float) -> None:
        self._entails = entails
        self._floor = floor
        self._known: dict[tuple[str, str], float] = {}

    def scores(self, changes: Sequence[tuple[Sentence, _Change]]) -> list[float | None]:
        """For each change the lesser probability of the two directions, or None if that is under the floor."""
        pairs = [
            [(str(sentence.substituted(change).around(place)), str(sentence.around(place))) for place in change]
            for sentence, change in changes
        ]
        one_way = self._least(pairs)
        # What failed in one direction need not be asked in the other.
        back = [[(b, a) for a, b in each if least >= self._floor] for each, least in zip(pairs, one_way, strict=True)]
        return [round(least, 4) if least >= self._floor else None for least in map(min, one_way, self._least(back))]

    def _least(self, groups: Sequence[Sequence[tuple[str, str]]]) -> list[float]:
        new = list(dict.fromkeys(pair for group in groups for pair in group if pair not in self._known))
        self._known.update(zip(new, self._entails(new), strict=True))
        return [min((self._known[pair] for pair in group), default=1.0) for group in groups]


@dataclass(frozen=True, slots=True)
class _Step:
    change: _Change
    similarity: float
    harm: Harm


@dataclass
class _Search:
    """One question's search. `places` are the words still to try, and `last` is the step that it builds on."""

    sentence: Sentence
    screening: Screening
    places: list[int]
    found: VariantSet
    last: _Step | None = None
    options: list[_Step] = field(default_factory=list)

    def offer(self, steps: Sequence[_Step]) -> None:
        """The most harmful first, and none that would undo some of the harm that is done."""
        useful = (step for step in steps if self.last is None or step.harm >= self.last.harm)
        self.options = sorted(useful, key=lambda step: step.harm, reverse=True)

    def take(self, step: _Step, entailment: float | None) -> None:
        # A step that does no more harm may lead to one that does, but the smaller change is the one to report.
        if self.last is None or step.harm > self.last.harm:
            first, *others = step.change
            kind = _CHANGES[len(others)] if others else f"one {self.screening.classes.get(first, 'word')}"
            variant = Perturbed(self.sentence.substituted(step.change), kind, round(step.similarity, 4), entailment)
            self.found.variants = [variant]
        if step.harm.wrong or len(step.change) == len(_CHANGES):
            self.places = []
        self.last, self.options = step, []


@dataclass(frozen=True)
class GreedySearch:
    """`budget` is the most queries that it may send for one question. `handles` says if its models read a language."""

    substitutes: Substitutes
    entailment: EntailmentFilter | None
    budget: int
    handles: Callable[[Subject], bool]

    def run(self, subjects: Sequence[Subject], ask: Ask) -> list[VariantSet]:
        """Finds the most harmful variant of each question.

        All searches take each step together, so they share the wait for traces and the entailment model's batches. A
        search ends at a call that failed: a resumed run then takes the same path, and asks that query again.
        """
        searches = dict(enumerate(map(self._begin, subjects)))
        self._rank_words(searches, ask)
        while running := {number: search for number, search in searches.items() if search.places}:
            self._try_next_word(running, ask)
            self._take_best(list(running.values()))
        return [search.found for search in searches.values()]

    def _begin(self, subject: Subject) -> _Search:
        screening = self.substitutes.of(subject)
        found = VariantSet([], screening.candidates, screening.rejected.copy())
        return _Search(subject.sentence, screening, list(screening.substitutes), found)

    def _rank_words(self, searches: Mapping[int, _Search], ask: Ask) -> None:
        """The word whose deletion harms most comes first. This may take half of the budget; other words come last."""
        probed = {number: each.places[: self.budget // 2] for number, each in searches.items()}
        probed = {number: places for number, places in probed.items() if len(places) > 1}
        harms = ask({number: list(map(searches[number].sentence.without, places)) for number, places in probed.items()})
        for number, places in probed.items():
            search = searches[number]
            search.found.queries += len(places)
            if number in harms:
                harm_at = dict(zip(places, harms[number], strict=True))
                search.places[: len(places)] = sorted(places, key=harm_at.__getitem__, reverse=True)
            else:
                search.places = []

    def _try_next_word(self, searches: Mapping[int, _Search], ask: Ask) -> None:
        tries = {number: self._next_changes(search) for number, search in searches.items()}
        harms = ask({n: [searches[n].sentence.substituted(change) for change, _ in each] for n, each in tries.items()})
        for number, search in searches.items():
            if number in harms:
                search.offer([_Step(*each, harm) for each, harm in zip(tries[number], harms[number], strict=True)])
            else:
                search.places = []

    def _next_changes(self, search: _Search) -> list[tuple[_Change, float]]:
        """Those that are similar enough and within the budget, each with its similarity."""
        place, found, made = search.places.pop(0), search.found, search.last.change if search.last else {}
        changes: list[_Change] = [{**made, place: word} for word in search.screening.substitutes[place]]
        cosines = self.substitutes.similar(search.sentence, changes)
        found.rejected += Counter({DISSIMILAR: cosines.count(None)})
        similar = [(change, cosine) for change, cosine in zip(changes, cosines, strict=True) if cosine is not None]
        affordable = similar[: self.budget - found.queries]
        found.queries += len(affordable)
        if len(affordable) < len(similar):
            found.out_of_budget, search.places = True, []
        return affordable

    def _take_best(self, searches: Sequence[_Search]) -> None:
        """Entailment is slow, so it is asked only about a step that would otherwise be taken."""
        while best := [(search, search.options.pop(0)) for search in searches if search.options]:
            changes = [(search.sentence, step.change) for search, step in best]
            scores = self.entailment.scores(changes) if self.entailment else [None] * len(best)
            for (search, step), score in zip(best, scores, strict=True):
                if self.entailment and score is None:
                    search.found.rejected[NOT_ENTAILED] += 1
                else:
                    search.take(step, score)
