"""Asks a target, and gives back its reply with its judged trace."""

import os
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache

from msgspec import structs

from ragtrace._util.keys import load_keys
from ragtrace._util.retries import Backoff
from ragtrace.access import Manifest
from ragtrace.access.sources.documents import corpus_among
from ragtrace.contract import attributes as attr
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.tokens import KEY_VARIABLE, MISSING_KEY, Key, generate_key
from ragtrace.evaluation.config import EvalConfig
from ragtrace.evaluation.exchange import Attempt, Exchange
from ragtrace.evaluation.feeds import Feed, ProcessFeed, StoreFeed, own_collector
from ragtrace.evaluation.inspection import inspect_exchange
from ragtrace.evaluation.knowledge_base import KnowledgeBase
from ragtrace.evaluation.questions import Question
from ragtrace.evaluation.refusals import RefusalDetector
from ragtrace.evaluation.saved_answers import SavedAnswers
from ragtrace.gates import Gate, load_policy
from ragtrace.gates.engine import Judgement
from ragtrace.pipeline import PipelineConfig
from ragtrace.scrub.scrubber import Scrubber
from ragtrace.sdk import Recorder
from ragtrace.targets.base import UNREACHABLE, Query, Target, TargetError
from ragtrace.targets.endpoint import EndpointTarget
from ragtrace.targets.function import FunctionTarget, load_function
from ragtrace.targets.reference import ReferenceTarget
from ragtrace.traces.span import Span

__all__ = ["Session"]

_BACKOFF = Backoff(first=0.25, longest=10, longest_asked=60)
_POLL_SECONDS = 0.1
_CLOCK_TICK_SECONDS = 0.001
# Services export apart from each other, so traces that look whole are given this long to stay so.
_SETTLE_SECONDS = 0.5

_Observer = Callable[[Attempt | list[Span]], None]

_OTLP_HTTP_PORT = 4318
# Twice the five seconds for which OpenTelemetry SDKs hold a batch; in this process, only for work that trails a call.
_REMOTE_TRACE_WAIT, _LOCAL_TRACE_WAIT = 10.0, 2.0

Function = Callable[..., object]


class TraceLog:
    """An attempt owns the trace that it started, and later traces that name its sample. Not thread-safe."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._spans: dict[str, list[Span]] = defaultdict(list)
        self._judged: dict[str, list[Judgement]] = {}
        self._naming: dict[str, dict[str, int]] = defaultdict(dict)
        self._started: dict[str, int] = {}
        self._of_sample: dict[str, list[str]] = defaultdict(list)

    def expect(self, trace_id: str, sample_id: str | None, start_ns: int) -> None:
        self._started[trace_id] = start_ns
        if sample_id is not None:
            self._of_sample[sample_id].append(trace_id)

    def ours(self, spans: list[Span]) -> list[Span]:
        """Those that belong to a trace of the run."""
        named = {span.trace_id for span in spans if self._asked_sample(span)}
        return [span for span in spans if span.trace_id in self._started or span.trace_id in named]

    def add(self, spans: Iterable[Span]) -> list[Span]:
        """Returns the ones that are new."""
        new = []
        for span in spans:
            if span.parent_id == _caller_span_id(span.trace_id):
                # Not every exporter says so, and the gate would take the trace for a cut one.
                span = structs.replace(span, remote_parent=True)
            if span not in self._spans[span.trace_id]:
                self._spans[span.trace_id].append(span)
                self._judged.pop(span.trace_id, None)
                new.append(span)
                if span.trace_id not in self._started and (sample_id := self._asked_sample(span)):
                    self._naming[sample_id][span.trace_id] = span.start_ns
        return new

    def judgements(self, attempt: Attempt) -> list[Judgement]:
        return [judgement for trace_id in self._traces_of(attempt) for judgement in self._judge(trace_id)]

    def is_whole(self, attempt: Attempt) -> bool:
        judgements = self.judgements(attempt)
        return bool(judgements) and all(judgement.request.complete for judgement in judgements)

    def all_judgements(self) -> list[Judgement]:
        return [judgement for trace_id in self._spans for judgement in self._judge(trace_id)]

    def strays(self) -> list[Judgement]:
        """Requests that the target recorded during the run, and that no attempt can claim."""
        owned = {*self._started, *(trace_id for sample in self._of_sample for trace_id in self._naming.get(sample, ()))}
        return [judgement for judgement in self.all_judgements() if judgement.request.trace_id not in owned]

    def traces(self) -> Iterator[list[Span]]:
        return iter(self._spans.values())

    def spans_of(self, trace_id: str) -> list[Span]:
        return self._spans.get(trace_id, [])

    def _asked_sample(self, span: Span) -> str | None:
        """The sample that the span names, if it had been asked by then. Every run uses the same sample ids."""
        sample_id = span.attributes.get(attr.SAMPLE_ID)
        if not isinstance(sample_id, str) or sample_id not in self._of_sample:
            return None
        asked_ns = self._started[self._of_sample[sample_id][0]]
        return sample_id if span.start_ns >= asked_ns - self._gate.policy.clock_skew_ms * 1_000_000 else None

    def _traces_of(self, attempt: Attempt) -> Iterator[str]:
        yield attempt.trace_id
        siblings = self._of_sample.get(attempt.sample_id or "", [])
        for trace_id, start_ns in self._naming.get(attempt.sample_id or "", {}).items():
            began_before = [sibling for sibling in siblings if self._started[sibling] <= start_ns]
            if (began_before or siblings[:1])[-1:] == [attempt.trace_id]:
                yield trace_id

    def _judge(self, trace_id: str) -> list[Judgement]:
        if trace_id not in self._judged:
            spans = self.spans_of(trace_id)
            self._judged[trace_id] = self._gate.judge(spans) if spans else []
            # The gate awaits the root of a trace of other instrumentation. Here that is the run, which has no span.
            tops = {span.span_id for span in spans if span.parent_id == _caller_span_id(trace_id)}
            for request in (judgement.request for judgement in self._judged[trace_id]):
                request.complete |= request.foreign and request.span_id in tops
        return self._judged[trace_id]


def _caller_span_id(trace_id: str) -> str:
    """The parent that a run gives to a target's spans."""
    return trace_id[:16]


class Session:
    """Thread-safe. `ask` is `send`, `wait` and `judge` in one; with many queries, send them all and `drain` once.

    `observer` is told of each attempt and of new spans, one call at a time. `cut_off` has the trace ids of attempts
    whose spans were lost with an earlier process of this run, and not by the target. With `refusals`, an answer's
    words can make it a refusal.
    """

    def __init__(
        self, target: Target, feed: Feed, knowledge: KnowledgeBase, gate: Gate, retries: int, trace_wait: float
    ) -> None:
        self.target = target
        self.knowledge = knowledge
        self.gate = gate
        self.log = TraceLog(gate)
        self.observer: _Observer = lambda _: None
        self.cut_off: set[str] = set()
        self.refusals: RefusalDetector | None = None
        self.saved = target if isinstance(target, SavedAnswers) else None
        self._feed = feed
        self._retries = retries
        self._trace_wait = trace_wait
        self._scrubber = Scrubber(gate.keys, manifests=knowledge.manifests, policy=gate.policy)
        self._lock = threading.Lock()
        self._next_look = 0.0
        self._listen_until = 0.0

    def ask(self, query: Query) -> Exchange:
        attempts = self.send(query)
        self.wait(attempts)
        if self._feed.remote:
            self.drain()
        return self.judge(query, attempts)

    def send(self, query: Query) -> list[Attempt]:
        """Tries until there is an answer or no retry is left. Failed attempts are returned too: they may leak."""
        attempts: list[Attempt] = []
        while True:
            attempt, error = self._attempt(query)
            attempts.append(attempt)
            with self._lock:
                self.observer(attempt)
                if attempt.error != UNREACHABLE and not isinstance(self.target, ReferenceTarget):
                    self._listen_until = time.monotonic() + self._trace_wait
            if not self._feed.remote or time.monotonic() >= self._next_look:
                self._collect()
            if error is None or not error.retry or len(attempts) > self._retries:
                return attempts
            time.sleep(_BACKOFF.pause(len(attempts), error.pause or None))

    def wait(self, attempts: Iterable[Attempt]) -> None:
        """Until the attempts' traces are whole, or the time for that is up."""
        waiting = list(attempts)
        last_news = time.monotonic()
        deadline = last_news + self._trace_wait
        while True:
            if self._collect():
                last_news = time.monotonic()
            with self._lock:
                waiting = [attempt for attempt in waiting if not self.log.is_whole(attempt)]
            settled = not self._feed.remote or time.monotonic() - last_news >= _SETTLE_SECONDS
            if (settled and not waiting) or time.monotonic() >= deadline:
                return
            time.sleep(_POLL_SECONDS)

    def drain(self) -> None:
        """Listens until the time for traces is up, counted from the last reply.

        A trace that looks whole does not show that it is: another service, or work that trails the reply, may still
        add a request. Only the reference pipeline is known to have neither.
        """
        while (left := self._listen_until - time.monotonic()) > 0:
            time.sleep(min(left, 10 * _POLL_SECONDS))
            self._collect()

    def judge(self, query: Query, attempts: Sequence[Attempt]) -> Exchange:
        with self._lock:
            traces = [self.log.judgements(attempt) for attempt in attempts]
        exchange = inspect_exchange(
            query, attempts, traces, self.log.spans_of, self.knowledge, self.gate.policy, self.cut_off, bool(self.saved)
        )
        # Only now, so that the words of a refusal have no say in what is a leak.
        return replace(exchange, refused_in_words=self._refuses_in_words(exchange))

    def note_change(self, manifests: Iterable[Manifest]) -> None:
        """Later requests are judged by these sealed manifests. Call it between requests."""
        # The pauses keep a target's clock, within the skew, on the right side of the change.
        pause = self.gate.policy.clock_skew_ms / 1000 * self._feed.remote + _CLOCK_TICK_SECONDS
        time.sleep(pause)
        now = datetime.now(UTC).isoformat()
        dated = (structs.replace(manifest, valid_from=now, snapshot=False) for manifest in manifests)
        self.knowledge.manifests = self.knowledge.manifests.with_versions(dated)
        self.gate.use(self.knowledge.manifests)
        time.sleep(pause)

    def _refuses_in_words(self, exchange: Exchange) -> bool:
        """A target's "not refused" is often a default that knows nothing of what its model wrote. A file's is meant."""
        flag = exchange.refusal_flag
        if flag or (flag is False and self.saved and self.saved.flags_refusals):
            return False
        return bool(self.refusals and exchange.answer and self.refusals.refuses(exchange.answer.text))

    def _attempt(self, query: Query) -> tuple[Attempt, TargetError | None]:
        attempt = Attempt(query.sample_id, secrets.token_hex(16), time.time_ns(), 0)
        with self._lock:
            self.log.expect(attempt.trace_id, attempt.sample_id, attempt.start_ns)
        traceparent = f"00-{attempt.trace_id}-{_caller_span_id(attempt.trace_id)}-01"
        started, failure = time.perf_counter(), None
        try:
            attempt = replace(attempt, answer=self.target.ask(query, traceparent))
        except TargetError as error:
            attempt = replace(
                attempt, error=error.reason, detail=error.detail, delivered=error.delivered, partial=error.partial
            )
            failure = error
        return replace(attempt, latency_ms=round((time.perf_counter() - started) * 1000, 3)), failure

    def _collect(self) -> bool:
        with self._lock:
            self._next_look = time.monotonic() + 10 * _POLL_SECONDS
            spans = self._feed.take()
            if self._feed.shared:
                spans = self.log.ours(spans)
            # A collector has scrubbed its spans already.
            new = self.log.add(spans if self._feed.remote else self._scrubber.scrub(spans))
            if new:
                self.observer(new)
            return bool(new)


@dataclass(frozen=True)
class Scripted:
    """Samples that take more than one request, such as incident fixtures. A higher layer hands them down.

    `ask` takes some of `questions`, or copies with another id and text, and gives an exchange for each.
    """

    questions: Sequence[Question] = ()
    ask: Callable[[Session, Sequence[Question]], Sequence[Exchange]] = lambda session, questions: ()


NO_SCRIPTS = Scripted()


@cache
def _key_of_this_process() -> str:
    """One for all runs, since a target's module keeps the recorder that it made when it was imported."""
    return generate_key()


def key_to_make(config: EvalConfig) -> str | None:
    """A key for the run if none is given, which works only for a target in this process or one with no traces."""
    if load_keys(config.key_file):
        return None
    if config.store or (config.is_endpoint and not config.maps_retrieval):
        raise RagtraceError(MISSING_KEY)
    return _key_of_this_process()


@contextmanager
def open_session(
    config: EvalConfig,
    function: Function | None = None,
    *,
    pipeline: PipelineConfig | None = None,
    made_key: str | None = None,
    saved: SavedAnswers | None = None,
) -> Iterator[Session]:
    """The target is `function`, else the config's, else the reference pipeline. `saved` answers stand in for it."""
    if config.answers and not saved:
        raise RagtraceError("answers are for `ragtrace eval` alone: this has to ask a target questions of its own")
    made_key = made_key or key_to_make(config)
    keys = [Key(made_key)] if made_key else load_keys(config.key_file)
    knowledge = KnowledgeBase(config.read_corpus(), keys, config.manifest)
    gate = Gate(knowledge.manifests, load_policy(config.policy), keys)
    with ExitStack() as stack:
        if made_key and (function or config.target):
            stack.enter_context(_key_in_environment(made_key))
        feed = _open_feed(config, keys, stack)
        target = saved or _open_target(config, function, pipeline, knowledge, feed)
        stack.callback(target.close)
        usual_wait = _REMOTE_TRACE_WAIT if feed.remote else _LOCAL_TRACE_WAIT
        trace_wait = usual_wait if config.trace_wait is None else config.trace_wait
        yield Session(target, feed, knowledge, gate, config.retries, 0 if saved else trace_wait)


def _open_feed(config: EvalConfig, keys: Sequence[Key], stack: ExitStack) -> Feed:
    if config.store:
        return StoreFeed(config.store, shared=True)
    if config.is_endpoint or config.collector_port:
        manifests = config.manifest or (config.corpus_folder,)
        return stack.enter_context(
            own_collector(config.collector_port or _OTLP_HTTP_PORT, keys, manifests, config.policy)
        )
    feed = ProcessFeed()
    stack.callback(feed.shutdown)
    return feed


def _open_target(
    config: EvalConfig, function: Function | None, pipeline: PipelineConfig | None, knowledge: KnowledgeBase, feed: Feed
) -> Target:
    if function is None and config.target:
        if config.is_endpoint:
            return EndpointTarget(config.target, config.fields, config.headers, config.timeout)
        function = load_function(config.target)
    if function is not None:
        if isinstance(feed, ProcessFeed):
            feed.join_global_provider()
        return FunctionTarget(function, config.fields, config.timeout)
    if config.fields:
        raise RagtraceError("fields needs a target")
    if config.text or not (config.corpus or config.uses_bundled_corpus or corpus_among(config.manifest)):
        raise RagtraceError("name your application with --target. Without one, the reference pipeline needs --corpus.")
    pipelines = [pipeline] if pipeline else list(config.pipelines().values())
    if len(pipelines) > 1:
        raise RagtraceError("a session has one target, and these settings describe several")
    assert isinstance(feed, ProcessFeed)
    recorder = Recorder(key=knowledge.key, tracer_provider=feed.own_provider(), secrets=knowledge.secrets)
    return ReferenceTarget(pipelines[0], knowledge.corpus, recorder, config.timeout)


@contextmanager
def _key_in_environment(secret: str) -> Iterator[None]:
    """Where the target's own `Recorder()` looks for it."""
    os.environ[KEY_VARIABLE] = secret
    try:
        yield
    finally:
        os.environ.pop(KEY_VARIABLE, None)
