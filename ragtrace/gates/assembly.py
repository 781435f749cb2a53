"""Puts the steps of a trace under their requests, and notes what is missing."""

from collections import defaultdict
from operator import attrgetter

from ragtrace.contract import attributes as attr
from ragtrace.gates import limits
from ragtrace.gates.foreign import ForeignSteps
from ragtrace.gates.order import follow_references
from ragtrace.gates.parsing import is_ours, parse_request, parse_step
from ragtrace.gates.request import FIND_LOST_SPANS, Damage, Request
from ragtrace.gates.trace import Trace
from ragtrace.traces.span import Span

BY_START = attrgetter("start_ns", "span_id")
_NO_REQUEST = ""


def assemble(trace: Trace, foreign: ForeignSteps) -> list[Request]:
    requests: dict[str, Request] = {}
    step_spans, other_spans = [], []
    for span in sorted(trace.spans.values(), key=BY_START):
        stage = span.attributes.get(attr.STAGE)
        if stage == attr.STAGE_REQUEST:
            requests[span.span_id] = parse_request(span)
        elif stage or is_ours(span):
            step_spans.append(span)
        else:
            other_spans.append(span)

    for request_id, spans in _by_request(step_spans, trace).items():
        if request_id not in requests:
            requests[request_id] = _without_span(spans[0])
        _read_steps(requests[request_id], spans, other_spans)

    found = list(requests.values())
    for request in found:
        if request.stated_steps != len(request.steps):
            _explain_count(request)
    if trace.disputed or other_spans:
        owners = {request.span_id: request for request in found}
        owners |= {step.span_id: request for request in found for step in request.steps}
        for span_id in trace.disputed & owners.keys():
            owners[span_id].damage.append(Damage.of_copies(span_id))
        foreign.attach(trace, other_spans, found, owners)
    for request in found:
        if request.start_ns <= 0:
            request.start_ns = _first_known_time(request)
        if len(request.steps) > limits.MOST_STEPS:
            limits.exceed(request, limits.TOO_MANY_STEPS)
        if len(trace.spans) > limits.MOST_SPANS * len(found):
            limits.exceed(request, limits.TOO_MANY_SPANS)
        if not request.is_over_limit:
            follow_references(request)
        if request.is_over_limit:
            limits.cut_down(request)
        _sort_by_stage(request)
    return found


def _by_request(step_spans: list[Span], trace: Trace) -> dict[str, list[Span]]:
    nearest_request = None
    spans_of = defaultdict(list)
    for span in step_spans:
        request_id = span.attributes.get(attr.REQUEST)
        if type(request_id) is not str:
            nearest_request = nearest_request or trace.nearest(_is_request)
            request_id = elder.span_id if (elder := nearest_request(span.span_id)) else _NO_REQUEST
        spans_of[request_id].append(span)
    return spans_of


def _is_request(span: Span) -> bool:
    return span.attributes.get(attr.STAGE) == attr.STAGE_REQUEST


def _read_steps(request: Request, spans: list[Span], other_spans: list[Span]) -> None:
    if len(spans) <= limits.MOST_STEPS:
        request.steps = [parse_step(span, request) for span in spans]
        return
    limits.exceed(request, limits.TOO_MANY_STEPS)
    # Sifted as they are read, so that they never all lie in memory. A step explains the other spans below it.
    parents_of_others = {span.parent_id for span in other_spans}
    steps, sieve = (parse_step(span, request) for span in spans), limits.Sieve()
    request.steps = [step for step in steps if sieve.admits_step(step) or step.span_id in parents_of_others]


def _without_span(first: Span) -> Request:
    damage = [Damage(first.span_id, "steps arrived without the span of their request", FIND_LOST_SPANS)]
    return Request(
        first.trace_id,
        first.span_id,
        first.start_ns,
        first.end_ns,
        first.service,
        damage,
        has_span=False,
        complete=False,
    )


def _first_known_time(request: Request) -> int:
    times = (time for step in request.steps for time in (step.start_ns, step.end_ns))
    return min((time for time in (request.start_ns, request.end_ns, *times) if time > 0), default=0)


def _explain_count(request: Request) -> None:
    if request.stated_steps is None:
        return
    if request.stated_steps > len(request.steps):
        request.complete = False
        cause = "fewer steps arrived than the request says that it had"
        request.damage.append(Damage(request.span_id, cause, FIND_LOST_SPANS))
    else:
        remedy = f"End the request after its last step. Without the SDK, also count every step in {attr.STEPS}."
        request.damage.append(Damage(request.span_id, "more steps arrived than the request says that it had", remedy))


def _sort_by_stage(request: Request) -> None:
    for step in request.steps:
        if step.stage == attr.STAGE_CHECK:
            request.checks.append(step)
        elif step.stage == attr.STAGE_RETRIEVAL:
            request.retrievals.append(step)
        elif step.stage == attr.STAGE_ANSWER:
            request.answers.append(step)
        elif step.stage == attr.STAGE_RERANK:
            request.reranks.append(step)
