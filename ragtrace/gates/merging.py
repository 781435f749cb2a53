"""Adds the steps of other instrumentation to their requests, so that what several spans tell of counts once."""

from collections.abc import Callable, Iterator

from ragtrace.access import Manifests
from ragtrace.contract import attributes as attr
from ragtrace.gates.family import Timeline
from ragtrace.gates.limits import metered
from ragtrace.gates.request import Damage, Request, Step
from ragtrace.gates.trace import Trace
from ragtrace.traces.conventions.calls import RERANKER, RETRIEVER, VECTOR_STORE
from ragtrace.traces.span import Span

CAPTURE_DOCUMENTS = "Turn on the instrumentation's capture of retrieved documents, or use ragtrace's own integration."
_STAGES = frozenset({attr.STAGE_RETRIEVAL, attr.STAGE_RERANK})
_LAST_TURN = 2


class StepMerger:
    """For one trace. Give `add` the spans as `in_order` has them, and then call `finish`."""

    def __init__(self, trace: Trace, requests: list[Request], manifests: Manifests) -> None:
        self._trace, self._requests, self._manifests = trace, requests, manifests
        self._steps = {step.span_id: (step, request) for request in requests for step in request.steps}
        # The documents of steps that took in others. A frozen set would be copied for each that it takes in.
        self._grown: dict[Step, set[str]] = {}
        self._own_steps: dict[tuple[Request, str], Timeline[Step]] = {}
        self._ids_only: dict[Request, Step] = {}
        self._nearest: dict[tuple[int, str], Callable[[str], Span | None]] = {}

    def in_order(self, spans: list[Span]) -> list[Span]:
        """Outer spans first, so that an inner one finds the step that it belongs to. Those read by shape come last."""
        return sorted(spans, key=self._place) if len(spans) > 1 else spans

    def add(self, step: Step, span: Span, request: Request) -> None:
        """A step inside one of its own kind is part of that one."""
        if is_by_shape(span) and not self._adds_something(step, span, request):
            return
        outer = self._outer(step, span, request)
        if outer is not None:
            others = step.docs - self._docs(outer)
            if not others or (outer.content and outer.origin not in attr.CHECK_FREE_ORIGINS):
                self._take_in(outer, step)
                return
            # What the outer step claims of its own documents says nothing of the others.
            step.ranked, step.docs = [doc for doc in step.ranked or () if doc in others], others
        request.steps.append(step)
        self._steps[step.span_id] = step, request
        if step.ranked is None and step.stage in _STAGES:
            cause = "other instrumentation recorded a retriever or a reranker, but not its documents"
            request.damage.append(Damage(step.span_id, cause, CAPTURE_DOCUMENTS))

    def finish(self) -> None:
        for step, docs in self._grown.items():
            step.docs = frozenset(docs)
        for request in self._requests:
            request.steps.sort(key=lambda step: (step.start_ns, step.span_id))

    def _place(self, span: Span) -> tuple[int, int]:
        turn, depth = _turn(span), self._trace.family.depth[span.span_id]
        return turn, -depth if turn == _LAST_TURN else depth

    def _docs(self, step: Step) -> set[str] | frozenset[str]:
        return self._grown.get(step, step.docs)

    def _outer(self, step: Step, span: Span, request: Request) -> Step | None:
        # Within a turn, no step is added above one that has asked, so what the search remembers stays true.
        key, steps, stage = (_turn(span), step.stage), self._steps, step.stage
        if key not in self._nearest:
            self._nearest[key] = self._trace.nearest(
                lambda it: it.span_id in steps and steps[it.span_id][0].stage == stage
            )
        if (elder := self._nearest[key](step.span_id)) is None:
            return None
        outer, its_request = steps[elder.span_id]
        return outer if its_request is request else None

    def _take_in(self, outer: Step, step: Step) -> None:
        outer.id_field = outer.id_field or step.id_field
        if step.passages:
            outer.passages = outer.passages or []
            outer.passages += step.passages
        if step.ranked:
            docs = self._grown[outer] = self._grown.get(outer) or set(outer.docs)
            outer.ranked = outer.ranked or []
            outer.ranked += [doc for doc in step.ranked if doc not in docs]
            docs |= step.docs

    def _adds_something(self, step: Step, span: Span, request: Request) -> bool:
        """A tool or a vector store often wraps, or serves, a retrieval that is recorded too. That one counts."""
        beside = {each for each in self._near(step, request) if self._serves(each, step)}
        if request.is_over_limit:
            beside = {self._fetching_no_text(request)}
        if step.ranked is None:
            return not beside
        if beside:
            held = {doc for each in beside for doc in step.docs & self._docs(each)}
            # Its other ids are those of chunks, as a rule.
            is_own = self._manifests.lists if span.attributes.get(attr.FOREIGN_CALL) == VECTOR_STORE else bool
            step.ranked = [doc for doc in step.ranked if doc not in held and is_own(doc)]
            step.docs = frozenset(step.ranked)
        if not is_search(span):
            # Our own request states its documents, so a tool with no listed one serves tickets or the like.
            if not request.foreign and not any(map(self._manifests.lists, step.docs)):
                return False
            # A tool may check and then fetch. What it returns, it returns at its end.
            step.start_ns = step.end_ns
        step.content = attr.FOREIGN_DIGESTS in span.attributes
        return bool(step.docs or step.passages) or not beside

    def _fetching_no_text(self, request: Request) -> Step:
        """As one step. Past a limit, what lies beside a tool is not looked for. Only these could excuse it."""
        if request not in self._ids_only:
            docs = frozenset(doc for step in request.steps if not (step.content or step.foreign) for doc in step.docs)
            self._ids_only[request] = Step("", attr.STAGE_RETRIEVAL, 0, 0, docs=docs)
        return self._ids_only[request]

    def _near(self, step: Step, request: Request) -> Iterator[Step]:
        """Of the request's steps, at least those that `_serves` accepts."""
        key = request, step.stage
        if key not in self._own_steps:
            self._own_steps[key] = Timeline(it for it in request.steps if it.stage == step.stage and not it.foreign)
        yield from metered(request, self._own_steps[key].near(step))
        for span_id in metered(request, self._trace.maybe_nested(step.span_id)):
            if span_id in self._steps and self._steps[span_id][1] is request:
                yield self._steps[span_id][0]

    def _serves(self, other: Step, step: Step) -> bool:
        """Some instrumentations never make their spans current, so our own step may lie beside what it is part of."""
        if other.stage != step.stage or other.ranked is None:
            return False
        overlap = other.start_ns <= step.end_ns and step.start_ns <= other.end_ns
        return overlap and (not other.foreign or self._trace.are_related(other.span_id, step.span_id))


def is_by_shape(span: Span) -> bool:
    return attr.FOREIGN_BY_SHAPE in span.attributes


def is_search(span: Span) -> bool:
    return span.attributes.get(attr.FOREIGN_CALL, RETRIEVER) in (RETRIEVER, RERANKER, VECTOR_STORE)


def _turn(span: Span) -> int:
    """Of those read by shape: retrievers that show documents, then what serves or wraps them, inner ones first."""
    if not is_by_shape(span):
        return 0
    is_retriever = span.attributes.get(attr.FOREIGN_CALL) in (RETRIEVER, RERANKER)
    return 1 if is_retriever and attr.FOREIGN_DOCS in span.attributes else _LAST_TURN
