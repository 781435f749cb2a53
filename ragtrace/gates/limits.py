"""How large a request may be, and what is kept of one that is larger.

Such a request is inconclusive. Its order is not worked out, but whatever could prove a leak is still judged.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from ragtrace.gates.request import Content, Damage, Request, Step

T = TypeVar("T")

MOST_STEPS = 150_000
MOST_SPANS = 300_000  # of a trace, for each request that it has
MOST_COMPARISONS = 5_000_000  # of one step with another, beyond the few that any question about order takes
FREE_COMPARISONS = 32

TOO_MANY_STEPS = f"the request has more than {MOST_STEPS:,} steps, so it was checked for leaks but not for order"
TOO_MANY_SPANS = f"the request has more than {MOST_SPANS:,} spans, so it was checked for leaks but not for order"
TOO_TANGLED = "so many of the request's steps overlap or refer to each other that it was not checked for order"
_REMEDY = "Look for an agent that is caught in a loop. Record a long session as one request for each turn."


def exceed(request: Request, cause: str) -> None:
    """The first limit that a request passes is the one that is reported."""
    if not request.is_over_limit:
        request.is_over_limit = True
        request.damage.append(Damage(request.span_id, cause, _REMEDY))


def spend(request: Request, comparisons: int) -> None:
    request.comparisons += comparisons
    if request.comparisons > MOST_COMPARISONS:
        exceed(request, TOO_TANGLED)


def metered(request: Request, candidates: Iterable[T]) -> Iterator[T]:
    """Ends early once the request is over a limit. What was concluded from it must then be thrown away."""
    for count, candidate in enumerate(candidates):
        if count >= FREE_COMPARISONS:
            spend(request, 1)
        if request.is_over_limit:
            return
        yield candidate


def cut_down(request: Request) -> None:
    """Leaves a request that is over a limit with that fault alone, and with no step or text that repeats another."""
    sieve = Sieve()
    request.steps = list(filter(sieve.admits_step, request.steps))
    request.contents = list(filter(sieve.admits_text, request.contents))
    request.damage = [each for each in request.damage if each.remedy is _REMEDY]


class Sieve:
    """Admits the first step of each kind, and after that only one that shows something new for its kind."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, set[Hashable]] = defaultdict(set)

    def admits_step(self, step: Step) -> bool:
        chunks = zip(step.ranked or (), step.digests or (), strict=False)
        cited = (("cited", doc) for doc in step.cited)
        shown = {step.stage, *step.docs, *cited, *(step.secrets or ()), *(step.owners or ()), *chunks}
        return self._is_new((step.stage, step.origin, step.content), shown)

    def admits_text(self, text: Content) -> bool:
        shown: set[Hashable] = {text.stage, *text.fingerprints, *text.passages, *text.secrets, *text.docs}
        return self._is_new((text.stage, text.origin, text.is_fingerprinted, text.is_of_chunks), shown)

    def _is_new(self, kind: Hashable, shown: Iterable[Hashable]) -> bool:
        seen = self._seen[kind]
        before = len(seen)
        seen.update(shown)
        return len(seen) > before
