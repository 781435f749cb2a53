"""The row that grows each dimension of the gate's input tenfold, and reports how time and memory follow.

An exponent of 1 is linear, and one of 2 quadratic. The gate runs in this process, so that start-up hides nothing.
"""

import json
import time
import tracemalloc
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from math import log10
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from msgspec.structs import replace

from benchmarks.bench import Bench, say
from benchmarks.results import Line, Result, Target, number
from benchmarks.workload import KEY, START_NS
from ragtrace._util.gc_pause import collection_paused
from ragtrace.access import Manifests, load_manifests
from ragtrace.access.model import Texts
from ragtrace.access.parse import parse_manifest
from ragtrace.contract import attributes as attr
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.fingerprints import fingerprints
from ragtrace.gates import Policy, Status, gate_spans
from ragtrace.gates.limits import TOO_TANGLED
from ragtrace.traces import Span

_GROWTH = 10
_SMALLEST = 20
_MOST_REPEATS = 3
# Larger inputs fit less well in the processor's caches, so even linear work shows a little more than 1.
_LINEAR = Target(1.25, unit=" as exponent")
_TICK_NS = 10_000_000
_USER = KEY.token("user", "user-0")


class Input(NamedTuple):
    """`permissions` is a manifest, or the lines of an access log. `texts` are those of the manifest's documents."""

    spans: list[Span]
    permissions: dict[str, Any] | list[dict[str, Any]]
    status: Status = Status.PASSED
    texts: dict[str, str] | None = None


class Trace:
    """Spans that follow each other in time, each under the request unless it is given a parent."""

    def __init__(self, number: int = 1, *, linked: bool = True) -> None:
        self.spans: list[Span] = []
        self._id, self._linked = f"{number:032x}", linked
        self._request, self._first = "", 0

    def span(self, attributes: dict[str, Any], parent: str | None = None) -> str:
        span_id, start_ns = f"{len(self.spans) + 1:016x}", START_NS + len(self.spans) * _TICK_NS
        parent = self._request if parent is None else parent
        self.spans.append(Span(self._id, span_id, parent, "", start_ns, start_ns + _TICK_NS // 2, attributes))
        return span_id

    def begin(self, parent: str = "", user: str = _USER) -> "Trace":
        stated = {attr.STAGE: attr.STAGE_REQUEST, attr.SCHEMA: 1, attr.KEY_ID: KEY.id, attr.USER: user}
        self._first, self._request = len(self.spans), self.span(stated, parent)
        return self

    def end(self) -> list[Span]:
        request, *below = self.spans[self._first :]
        request.attributes[attr.STEPS] = sum(attr.STAGE in span.attributes for span in below)
        request.end_ns = max(span.end_ns for span in below)
        return self.spans

    def step(
        self, stage: str, said: dict[str, Any], after: Sequence[str] | None = None, parent: str | None = None
    ) -> str:
        if after is None:
            after = [span.span_id for span in self.spans[-1:] if span.span_id != self._request]
        return self.span({attr.STAGE: stage} | said | ({attr.AFTER: list(after)} if self._linked else {}), parent)

    def check(self, said: dict[str, Any] | None = None, **where: Any) -> str:
        return self.step(attr.STAGE_CHECK, {attr.ACL_DECISION: "allow"} | (said or {}), **where)

    def retrieval(self, docs: list[str], said: dict[str, Any] | None = None, **where: Any) -> str:
        return self.step(attr.STAGE_RETRIEVAL, {attr.DOCS: docs, attr.COUNT: len(docs)} | (said or {}), **where)

    def answer(self, docs: list[str], said: dict[str, Any] | None = None, **where: Any) -> str:
        return self.step(attr.STAGE_ANSWER, {attr.DOCS: docs, attr.COUNT: len(docs)} | (said or {}), **where)

    def turn(self, docs: list[str], checked: dict[str, Any] | None = None) -> "Trace":
        self.check(checked)
        self.retrieval(docs)
        self.answer(docs)
        return self

    def call(self, docs: list[str], parent: str | None = None, tool: bool = False) -> str:
        """A retriever or a tool of other instrumentation, as a collector has scrubbed it."""
        said = {attr.FOREIGN_STAGE: attr.STAGE_RETRIEVAL, attr.FOREIGN_DOCS: docs, attr.FOREIGN_KEY_ID: KEY.id}
        kind = {attr.FOREIGN_CALL: "tool", attr.FOREIGN_BY_SHAPE: True} if tool else {attr.FOREIGN_CALL: "retriever"}
        return self.span({**said, **kind, attr.FOREIGN_USER: _USER}, parent)


def tokens(*numbers: int) -> list[str]:
    return [KEY.token("doc", f"doc-{n}") for n in numbers]


def manifest(documents: int = 10, users: int = 1, allow: str = "group:staff") -> dict[str, Any]:
    return {
        "version": 1,
        "documents": [{"id": f"doc-{n}", "allow": [allow]} for n in range(documents)],
        "users": [{"id": f"user-{n}", "groups": ["staff"]} for n in range(users)],
    }


def _requests(users: Iterable[int]) -> list[Span]:
    traces = (Trace(n + 1).begin(user=KEY.token("user", f"user-{user}")) for n, user in enumerate(users))
    return [span for trace in traces for span in trace.turn(tokens(0, 1)).end()]


def requests(n: int) -> Input:
    return Input(_requests([0] * n), manifest())


def requests_in_one_trace(n: int) -> Input:
    trace = Trace(linked=False)
    root = trace.span({})
    for _ in range(n):
        trace.begin(root).turn(tokens(0)).end()
        trace.span({attr.FOREIGN_CALL: "model"}, root)
    return Input(trace.spans, manifest())


def turns(n: int, *, linked: bool = True) -> Input:
    """Each check allows the turn's documents, and denies one that other turns use."""
    trace = Trace(linked=linked).begin()
    for turn in range(n):
        denied, *docs = tokens(*((turn + each) % 10 for each in range(5)))
        trace.turn(docs, {attr.ACL_ALLOWED: docs, attr.ACL_DENIED: [denied]})
    return Input(trace.end(), manifest())


def turns_with_history(n: int) -> Input:
    trace = Trace().begin()
    trace.check()
    for turn in range(n):
        trace.retrieval(tokens(0), {attr.ORIGIN: "history" if turn < n // 2 else "index"})
        trace.answer(tokens(0))
    return Input(trace.end(), manifest())


def steps(n: int, *, nested: bool = False) -> Input:
    trace = Trace().begin()
    last = trace.check()
    for _ in range(n):
        last = trace.retrieval(tokens(0), parent=last if nested else None)
    return Input(trace.end(), manifest())


def branches(n: int) -> Input:
    """Each has its own check, and the answer names them all."""
    trace = Trace().begin()
    checks = [trace.check({attr.ACL_ALLOWED: tokens(0)}, after=()) for _ in range(n)]
    trace.answer(tokens(0), after=[trace.retrieval(tokens(0), after=[check]) for check in checks])
    return Input(trace.end(), manifest())


def links(n: int) -> Input:
    """Each step names twenty before it, as in a pool of workers."""
    trace = Trace().begin()
    ended = [trace.check()]
    for _ in range(n):
        ended.append(trace.retrieval(tokens(0), after=ended[-20:]))
    return Input(trace.end(), manifest())


def calls(n: int, *, nested: bool = False, tool: bool = False) -> Input:
    """Below one retriever or tool of other instrumentation, with no request span."""
    trace = Trace()
    last = root = trace.call(tokens(0), tool=tool)
    for each in range(n):
        last = trace.call(tokens(each), last if nested else root, tool)
    trace.spans[0].end_ns = trace.spans[-1].end_ns
    return Input(trace.spans, manifest(n), Status.INCONCLUSIVE)  # such a trace records no check


def tools_beside_steps(n: int) -> Input:
    trace = Trace(linked=False).begin()
    for _ in range(n):
        trace.turn(tokens(0)).call(tokens(1), tool=True)
    return Input(trace.end(), manifest())


def documents_in_a_step(n: int) -> Input:
    docs = tokens(*range(n))
    return Input(Trace().begin().turn(docs, {attr.ACL_ALLOWED: docs}).end(), manifest(n))


def findings(n: int) -> Input:
    """Each turn uses a forbidden document and an unlisted one, which its check did not allow."""
    trace = Trace().begin()
    for turn in range(n):
        trace.turn(tokens(turn, n + turn), {attr.ACL_ALLOWED: []})
    return Input(trace.end(), manifest(n, allow="group:board"), Status.FAILED)


def texts(n: int) -> Input:
    """Each prompt holds the text of another forbidden document."""
    random, trace = Random(0), Trace().begin()
    written = {f"doc-{each}": " ".join(f"w{random.getrandbits(24)}" for _ in range(80)) for each in range(n)}
    for text in written.values():
        trace.answer([], {attr.PROMPT_FINGERPRINTS: fingerprints([text], KEY)})
    return Input(trace.end(), manifest(n, allow="group:board"), Status.FAILED, written)


def documents(n: int) -> Input:
    return Input(_requests([0]), manifest(n))


def users(n: int, parents: int = 0) -> Input:
    groups = [{"id": "staff", "member_of": [f"parent-{each}" for each in range(parents)]}]
    return Input(_requests(range(n)), manifest(users=n) | {"groups": groups})


def nested_groups(n: int) -> Input:
    """Only the outermost may read."""
    names = ["staff", *(f"level-{each}" for each in range(n))]
    groups = [{"id": name, "member_of": [above]} for name, above in pairwise(names)]
    return Input(_requests(range(20)), manifest(users=20, allow=f"group:{names[-1]}") | {"groups": groups})


def log_changes(n: int) -> Input:
    """All of two documents and one user, half of them after the request."""
    state = manifest(2)
    entries = [("user", state["users"][0]), *(("document", each) for each in state["documents"])]
    changes = [{"at": _at(each - n // 2), kind: entry} for each in range(n) for kind, entry in entries]
    return Input(_requests([0] * 20), [{"access_log": 1}, *changes, {"complete_until": _at(n)}])


def changes_in_one_poll(n: int) -> Input:
    """Each of a document that the request uses, at an unknown time around it."""
    state = manifest(n)
    first = [
        {"at": _at(-9), "user": state["users"][0]},
        *({"at": _at(-9), "document": it} for it in state["documents"]),
    ]
    polled = [{"at": _at(9), "after": _at(-5), "document": it | {"trusted": True}} for it in state["documents"]]
    spans = Trace().begin().turn(tokens(*range(n))).end()
    return Input(spans, [{"access_log": 1}, *first, *polled, {"complete_until": _at(9)}])


def _at(second: int) -> str:
    return datetime.fromtimestamp(START_NS // 10**9 + second, UTC).isoformat()


# What grows, its smaller size, and the input of a given size.
DIMENSIONS: dict[str, tuple[int, Callable[[int], Input]]] = {
    "requests": (1000, requests),
    "requests in one trace": (300, requests_in_one_trace),
    "turns, each check listing documents": (400, turns),
    "such turns, ordered by clocks alone": (400, partial(turns, linked=False)),
    "turns with documents from history": (700, turns_with_history),
    "steps in a chain": (10_000, steps),
    "steps, each below the one before": (2000, partial(steps, nested=True)),
    "parallel branches": (800, branches),
    "steps with 20 `after` links each": (500, links),
    "retrievers of other instrumentation": (800, calls),
    "such retrievers, each below the one before": (800, partial(calls, nested=True)),
    "tools of other instrumentation": (800, partial(calls, tool=True)),
    "such tools, each below the one before": (500, partial(calls, nested=True, tool=True)),
    "such tools beside our own steps": (300, tools_beside_steps),
    "documents in a step": (3000, documents_in_a_step),
    "turns with findings": (200, findings),
    "prompts that leak by content": (100, texts),
    "documents in the manifest": (5000, documents),
    "users, each with a request": (1000, users),
    "users in a group with 300 parents": (1000, partial(users, parents=300)),
    "levels of nested groups": (3000, nested_groups),
    "changes in an access log": (500, log_changes),
    "documents of a request that changed in one poll": (200, changes_in_one_poll),
}


def prepared(given: Input, folder: Path) -> Callable[[], None]:
    """What it returns loads the permissions and gates the spans, and checks the status."""

    @collection_paused()
    def run() -> None:
        if isinstance(given.permissions, list):
            # Under a new name, since the index of a log is kept.
            log = folder / f"{time.monotonic_ns()}.jsonl"
            log.write_text("".join(json.dumps(line) + "\n" for line in given.permissions))
            manifests = load_manifests([log], [KEY])
        else:
            manifests = Manifests([replace(parse_manifest(given.permissions), texts=Texts(given.texts or {}))], [KEY])
        report = gate_spans(given.spans, manifests, Policy(), [KEY])
        if report.status is not given.status or any(each.message == TOO_TANGLED for each in report.findings):
            raise RagtraceError(f"the run is {report.status} and should be {given.status}, with its order known")

    return run


def peak_bytes(run: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def growth(bench: Bench) -> Callable[[], Result]:
    def line(what: str, smaller: int, make: Callable[[int], Input]) -> Line:
        say(f"  {what}")
        sizes = [max(_SMALLEST, round(smaller * bench.scale)) * times for times in (1, _GROWTH)]
        with bench.scratch() as folder:
            runs = [prepared(make(size), folder) for size in sizes]
            rounds = [list(map(_cpu_seconds, runs)) for _ in range(min(bench.repeats, _MOST_REPEATS))]
            seconds, peaks = list(map(min, zip(*rounds, strict=True))), [peak_bytes(run) / 1e6 for run in runs]
        exponents = [log10(large / small) for small, large in (seconds, peaks)]
        ours, beside = (
            f"{kind}: {number(small)} to {number(large)} {unit}, exponent {exponent:.2f}"
            for kind, (small, large), unit, exponent in zip(
                ("CPU time", "memory"), (seconds, peaks), ("s", "MB"), exponents, strict=True
            )
        )
        return Line(f"From {sizes[0]:,} to {sizes[1]:,} {what}", ours, beside, max(exponents), _LINEAR)

    return lambda: Result([line(what, *dimension) for what, dimension in DIMENSIONS.items()])


def _cpu_seconds(run: Callable[[], None]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start
