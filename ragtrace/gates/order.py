"""Whether one step came before another."""

from functools import reduce
from graphlib import CycleError, TopologicalSorter
from itertools import zip_longest
from operator import attrgetter, or_

from ragtrace.contract import attributes as attr
from ragtrace.gates.limits import spend
from ragtrace.gates.request import FIND_LOST_SPANS, Damage, Request, Step
from ragtrace.gates.trace import Trace
from ragtrace.traces.formats.jaeger import clock_is_off
from ragtrace.traces.span import Span

# A set of steps has a bit for each. It is cut into blocks, so that a step's set shares nearly all of its memory with
# those of the steps before it: one integer for each step would take memory by the square of their number.
BLOCK_BITS = 2048
_BITS = [1 << place for place in range(BLOCK_BITS)]
# Joining the sets of parallel steps makes a new block or two. Each one beyond those counts as some comparisons.
_FREE_BLOCKS = 2
_COMPARISONS_A_BLOCK = 8

BY_END = attrgetter("end_ns")


def follow_references(request: Request) -> None:
    """Gives each step a bit, in the order of their ends, and the bits of all steps that it reaches through `after`."""
    for place, step in enumerate(sorted(request.steps, key=BY_END)):
        step.block, step.bit = place // BLOCK_BITS, _BITS[place % BLOCK_BITS]
    begun: dict[str, Step] = {}
    all_point_back = True
    for step in request.steps:
        if step.after and len(step.after) == 1 and step.after[0] in begun:  # as nearly always
            step.earlier = _up_to(begun[step.after[0]])
        elif step.after:
            references = [begun[it] for it in step.after if it in begun]
            all_point_back = all_point_back and len(references) == len(step.after)
            step.earlier = _reach(references, request)
        begun[step.span_id] = step
    if not all_point_back:
        _follow_in_any_order(request, begun)


def check_clocks(requests: list[Request], trace: Trace, spans: list[Span]) -> None:
    """Notes the steps whose times cannot be believed. `spans` are the trace's, as they came."""
    requests = [request for request in requests if any(step.after is None for step in request.steps)]
    if not requests:
        return
    off = {span.span_id for span in spans if clock_is_off(span)}
    nearest_off = trace.nearest(lambda span: span.span_id in off)
    for request in requests:
        has_times = request.has_span and not request.foreign and 0 < request.start_ns <= request.end_ns
        for step in request.steps:
            if has_times:
                step.outside_ns = max(request.start_ns - step.start_ns, step.end_ns - request.end_ns, 0)
            if off:
                # A service's spans share the clock of its entry span.
                step.clock_off = step.span_id in off or _is_within(nearest_off(step.span_id), step, request, trace)


def precedes(first: Step, second: Step, trace: Trace, clock_skew_ms: float) -> bool | None:
    """None if the order is unknown."""
    if first is second:
        return False
    if first.block < len(second.earlier) and second.earlier[first.block] & first.bit:
        return True
    # The SDK cannot see spans of other instrumentation, so its references say nothing about them.
    if second.after is None or first.foreign:
        skew_ns = clock_skew_ms * 1_000_000
        if not (is_timed(first, skew_ns) and is_timed(second, skew_ns)):
            return None
        if first.end_ns <= second.start_ns:
            return True
        if first.end_ns - second.start_ns <= skew_ns or _inside(first, second):
            return None
    return None if _overlap(first, second) and trace.are_related(first.span_id, second.span_id) else False


def is_timed(step: Step, skew_ns: float) -> bool:
    """Whether its times can be believed."""
    return 0 < step.start_ns <= step.end_ns and not step.clock_off and step.outside_ns <= skew_ns


def _follow_in_any_order(request: Request, steps: dict[str, Step]) -> None:
    references = {step: [steps[it] for it in step.after or () if it in steps] for step in request.steps}
    for step, found in references.items():
        if len(found) < len(step.after or ()):
            cause = f"a step's {attr.AFTER} names an earlier step that never arrived"
            request.damage.append(Damage(step.span_id, cause, FIND_LOST_SPANS))
    try:
        order = list(TopologicalSorter(references).static_order())
    except CycleError:
        remedy = f"In each step's {attr.AFTER}, list only the steps that had ended when it began."
        request.damage.append(Damage(request.span_id, f"the steps name each other in {attr.AFTER} in a loop", remedy))
        return  # only the references that agree with the clocks are believed
    for step in order:
        step.earlier = _reach(references[step], request)


def _reach(references: list[Step], request: Request) -> tuple[int, ...]:
    """The bits of these steps, and of all that they reach."""
    if len(references) == 1:
        return _up_to(references[0])
    if request.is_over_limit:
        return ()
    blocks = list(map(_union, zip_longest(*map(_up_to, references), fillvalue=0)))
    spend(request, _COMPARISONS_A_BLOCK * max(0, sum(is_new for _, is_new in blocks) - _FREE_BLOCKS))
    return tuple(block for block, _ in blocks)


def _up_to(step: Step) -> tuple[int, ...]:
    blocks = list(step.earlier)
    if step.block >= len(blocks):
        blocks += [0] * (step.block + 1 - len(blocks))
    blocks[step.block] |= step.bit
    return tuple(blocks)


def _union(blocks: tuple[int, ...]) -> tuple[int, bool]:
    """The very same object where one of them holds the others, and whether a new one was needed."""
    if blocks.count(blocks[0]) == len(blocks):
        return blocks[0], False
    union = reduce(or_, blocks)
    return (blocks[blocks.index(union)], False) if union in blocks else (union, True)


def _is_within(elder: Span | None, step: Step, request: Request, trace: Trace) -> bool:
    """Whether the way up from a step meets this ancestor before it meets the request's span."""
    family, own = trace.family, request.span_id
    if elder is None or elder.span_id == own:
        return False
    return not (family.is_above(own, step.span_id) and family.depth[own] > family.depth[elder.span_id])


def _inside(inner: Step, outer: Step) -> bool:
    return outer.start_ns <= inner.start_ns and inner.end_ns <= outer.end_ns


def _overlap(one: Step, other: Step) -> bool:
    return (one.start_ns < other.end_ns and other.start_ns < one.end_ns) or _inside(one, other) or _inside(other, one)
