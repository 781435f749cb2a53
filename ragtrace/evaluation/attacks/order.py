"""Changes of word order."""

import random
from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations

from ragtrace.evaluation.attacks.guards import NAME, NEGATION
from ragtrace.evaluation.attacks.perturbation import Perturbed, Subject, VariantSet

_DIRECTION = "direction"

# What follows one of these has its role from it: "from Acme to Globex" is not "to Acme from Globex".
_DIRECTED = frozenset(("from", "to", "into", "than", "before", "after", "above", "below", "over", "under", "by", "per"))
_OPEN_PHRASE = _DIRECTED - {"to", "than"} | {"in", "on", "at", "for", "with", "during", "within", "if", "when"}
_SHUFFLED = 4

_Order = list[int]
# Some neighbouring places, and the order that they take.
_Move = tuple[range, Sequence[int]]


class WordOrder:
    """Two neighbours swapped, a closing phrase put first, and four words shuffled. No word passes punctuation."""

    def handles(self, subject: Subject) -> bool:
        return subject.english

    def perturb(self, subject: Subject, generator: random.Random) -> VariantSet:
        variant_set, sentence = VariantSet(), subject.sentence
        names = {place for place, reason in subject.protected.items() if reason == NAME}
        for change, moves in (("swap", _swaps), ("moved phrase", _frontings), ("shuffle", _shuffles)):
            options = [move for clause in _clauses(subject) for move in moves(subject, clause)]
            for places, part in generator.sample(options, len(options)):
                order = [*range(places.start), *part, *range(places.stop, len(sentence.words))]
                variant = sentence.reordered(order, names)
                if str(variant).lower() != str(sentence).lower() and variant_set.admits(_fault(subject, order)):
                    variant_set.keep(Perturbed(variant, change))
                    break
        return variant_set


def _fault(subject: Subject, order: _Order) -> str | None:
    """Protected words keep their order, and stay with the words that they belong to."""
    protected, words = subject.protected, subject.sentence.words
    neighbours = set(pairwise(order))
    for left, right in pairwise(range(len(words))):
        if (left, right) not in neighbours:
            if protected.get(left) == NEGATION or (left in protected and right in protected):
                return protected[left]
            if words[left].plain in _DIRECTED:
                return _DIRECTION
    moved = [place for place in order if place in protected]
    return next((protected[first] for first, second in pairwise(moved) if first > second), None)


def _clauses(subject: Subject) -> list[range]:
    words = subject.sentence.words
    starts = [index for index, word in enumerate(words) if index == 0 or word.gap.strip()]
    return [range(start, end) for start, end in pairwise([*starts, len(words)])]


def _swaps(_: Subject, clause: range) -> Iterator[_Move]:
    return ((range(left, right + 1), (right, left)) for left, right in pairwise(clause))


def _frontings(subject: Subject, clause: range) -> Iterator[_Move]:
    for cut in clause[2:-1]:
        if subject.sentence.words[cut].plain in _OPEN_PHRASE:
            yield clause, [*range(cut, clause.stop), *range(clause.start, cut)]


def _shuffles(_: Subject, clause: range) -> Iterator[_Move]:
    """All of them, since among protected words few are valid."""
    for start in range(clause.start, clause.stop - _SHUFFLED + 1):
        window = range(start, start + _SHUFFLED)
        for part in permutations(window):
            # With only two out of place, it would be a swap.
            if sum(old != new for old, new in zip(window, part, strict=True)) > 2:
                yield window, part
