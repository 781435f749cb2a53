"""No trace holds up the others. Work is held at a barrier here, so nothing rests on how fast the machine is."""

import threading

import pytest
from msgspec.structs import replace

from ragtrace.collector import judging, live
from ragtrace.collector.erasing import erase_user
from ragtrace.contract import attributes as attr
from ragtrace.gates import Gate
from tests.collector.support import eventually, get, metric, request_spans, send
from tests.collector.test_live import counts, gating, indexed, write_manifest
from tests.support import KEY

RULE = f"""
import {__name__} as tests
from ragtrace.gates import Finding, Verdict, rule

@rule("ask-elsewhere", default=Verdict.FAIL)
def ask_elsewhere(request, context):
    tests.BARRIER.meet(request.trace_id)
    if request.trace_id in tests.BARRIER.broken:
        raise ValueError
    if request.trace_id in tests.BARRIER.refused:
        yield Finding(request, None, "refused")
"""


class Barrier:
    """Whoever comes with a trace that is `held` waits until the barrier opens."""

    def __init__(self):
        self.held, self.broken, self.refused, self.met = set(), set(), set(), []
        self.open = threading.Event()

    def hold(self, spans):
        self.held.add(spans[0].trace_id)
        return spans

    def meet(self, trace_id):
        if trace_id in self.held:
            self.met.append(trace_id)
            self.open.wait()


BARRIER = Barrier()


@pytest.fixture
def barrier(monkeypatch):
    monkeypatch.setitem(globals(), "BARRIER", Barrier())
    monkeypatch.setattr(judging, "_LARGE_SPANS", 8)
    monkeypatch.setattr(judging, "_REST_FACTOR", 0)
    yield BARRIER
    BARRIER.open.set()


@pytest.fixture
def slow_engine(barrier, monkeypatch):
    judge = Gate.judge_batch

    def held(gate, batch, *arguments, **named):
        for spans in filter(None, batch):
            barrier.meet(spans[0].trace_id)
        return judge(gate, batch, *arguments, **named)

    monkeypatch.setattr(Gate, "judge_batch", held)


@pytest.fixture
def policy(tmp_path, barrier):
    (tmp_path / "rule.py").write_text(RULE)
    (tmp_path / "policy.yaml").write_text("version: 1\ncustom_rules: [rule.py]")
    return tmp_path / "policy.yaml"


def large(user="u-fin"):
    """One request among many spans that say nothing."""
    spans = request_spans(user)
    return spans + [replace(spans[0], span_id=f"f{n:015x}", name="work", attributes={}) for n in range(8)]


def within(spans, other):
    return [replace(span, trace_id=other[0].trace_id) for span in spans]


def reaches(collector, name, value, **labels):
    eventually(lambda: metric(collector, name, **labels) == value)


def test_a_large_trace_delays_no_other_verdict(tmp_path, barrier, slow_engine):
    with gating(tmp_path) as collector:
        send(collector, barrier.hold(large()) + request_spans("u-fin"))
        eventually(lambda: barrier.met)
        send(collector, request_spans("u-emp"))
        reaches(collector, "leaks_total", 1)
        assert indexed(collector) == ["fail", "pass", "pending"]
        assert metric(collector, "gating_deferred_traces") == 1
        assert collector.coverage.is_behind()
        barrier.open.set()
        assert counts(collector) == (3, 2, 0, 1, 1)
        assert indexed(collector) == ["fail", "pass", "pass"]
        assert metric(collector, "gating_deferred_traces") == metric(collector, "gating_lag_seconds") == 0


def test_long_lists_make_a_trace_large(tmp_path, barrier, slow_engine, monkeypatch):
    monkeypatch.setattr(judging, "_LARGE_ITEMS", 20)
    with gating(tmp_path) as collector:
        send(collector, barrier.hold(request_spans(docs=["fin-001"] * 20)) + request_spans("u-emp"))
        eventually(lambda: indexed(collector) == ["fail", "pending"])


@pytest.mark.parametrize(("user", "verdict"), [("u-fin", "pass"), ("u-emp", "fail")])
def test_shutdown_leaves_a_large_trace_to_the_next_start(tmp_path, barrier, slow_engine, user, verdict):
    with gating(tmp_path) as collector:
        send(collector, barrier.hold(large(user)))
        eventually(lambda: barrier.met)
    assert indexed(collector) == ["pending"]
    barrier.held.clear()
    with gating(tmp_path, rejudge_window=0.001) as collector:
        eventually(lambda: indexed(collector) == [verdict])


def test_a_growing_trace_is_not_judged_for_each_batch_and_loses_no_span(tmp_path, barrier, slow_engine):
    first = barrier.hold(large())
    with gating(tmp_path) as collector:
        send(collector, first)
        eventually(lambda: barrier.met)
        for number, user in enumerate(("u-fin", "u-emp", "u-fin"), 1):
            send(collector, within(request_spans(user), first) + request_spans())
            reaches(collector, "requests_total", number)
        barrier.open.set()
        assert counts(collector) == (7, 6, 0, 1, 1)
        assert len(barrier.met) == 2


def test_a_trace_that_has_grown_again_still_shows_its_leak(tmp_path, barrier, slow_engine, monkeypatch):
    monkeypatch.setattr(judging, "_REST_FACTOR", 10**12)
    monkeypatch.setattr(judging, "_LONGEST_REST_SECONDS", 3600)
    first = barrier.hold(large("u-emp"))
    with gating(tmp_path) as collector:
        send(collector, first)
        eventually(lambda: barrier.met)
        send(collector, within(request_spans(), first) + request_spans())
        reaches(collector, "requests_total", 1)
        barrier.open.set()
        reaches(collector, "leaks_total", 1)
        assert indexed(collector) == ["fail", "pass", "pending"]


def test_a_deferred_request_does_not_count_as_lost(tmp_path, barrier, slow_engine):
    def numbered(spans, number):
        spans[3].attributes |= {attr.SEQUENCE_ID: "a" * 16, attr.SEQUENCE_NUMBER: number}
        return spans

    with gating(tmp_path, pending_time=0.05) as collector:
        send(collector, numbered(barrier.hold(large()), 1) + numbered(request_spans(), 3))
        assert eventually(lambda: metric(collector, "lost_requests_total")) == 1


def test_a_verdict_under_permissions_that_changed_meanwhile_does_not_stand(tmp_path, barrier, slow_engine):
    manifest = write_manifest(tmp_path / "manifest.json", ["authenticated"])
    with gating(tmp_path, manifest=manifest, rejudge_window=0.001) as collector:
        send(collector, barrier.hold(large("u-emp")))
        eventually(lambda: barrier.met)
        loaded = collector.reloader.current
        write_manifest(manifest, ["user:u-fin"])
        eventually(lambda: collector.reloader.current is not loaded)
        send(collector, request_spans())
        reaches(collector, "requests_total", 1)
        barrier.open.set()
        eventually(lambda: indexed(collector) == ["fail", "pass"])


def test_a_late_verdict_does_not_bring_an_erased_user_back(tmp_path, barrier, policy):
    with gating(tmp_path, policy=policy) as collector:
        send(collector, barrier.hold(request_spans("u-emp")))
        reaches(collector, "leaks_total", 1)
        erase_user(collector.settings.store, "u-emp", [KEY], None, confirmed=True)
        barrier.open.set()
        counts(collector)
        assert indexed(collector) == []


@pytest.mark.parametrize("make", [request_spans, large])
def test_a_slow_rule_delays_only_its_own_say_on_its_own_trace(tmp_path, barrier, policy, make):
    clean, refused, leaking = (barrier.hold(make(user)) for user in ("u-fin", "u-fin", "u-emp"))
    barrier.refused.add(refused[0].trace_id)
    with gating(tmp_path, policy=policy) as collector:
        send(collector, clean + refused + leaking + request_spans())
        eventually(lambda: indexed(collector) == ["fail", "pass", "pending", "pending", "pending"])
        reaches(collector, "leaks_total", 1)
        barrier.open.set()
        assert counts(collector) == (4, 2, 0, 2, 1)
        assert indexed(collector) == ["fail", "fail", "pass", "pass"]


def test_a_slow_rule_cannot_pass_a_trace_that_has_leaked_since(tmp_path, barrier, policy):
    spans = barrier.hold(request_spans("u-emp", ["hr-001"]))
    leaking = replace(spans[1], attributes=spans[1].attributes | {attr.DOCS: [KEY.token("doc", "fin-001")]})
    with gating(tmp_path, policy=policy) as collector:
        send(collector, spans)
        eventually(lambda: barrier.met)
        send(collector, [leaking])
        reaches(collector, "leaks_total", 1)
        barrier.open.set()
        assert counts(collector) == (1, 0, 0, 1, 1)
        assert indexed(collector) == ["fail"]


def test_a_rule_that_always_hangs_passes_nothing_hides_no_leak_and_shows(tmp_path, barrier, policy, monkeypatch):
    monkeypatch.setattr(judging, "_RULE_THREADS", 1)
    monkeypatch.setattr(live, "_LONGEST_LAG_SECONDS", 0)
    with gating(tmp_path, policy=policy) as collector:
        send(collector, barrier.hold(request_spans()) + barrier.hold(request_spans()))
        reaches(collector, "gating_deferred_traces", 2)
        send(collector, barrier.hold(request_spans("u-emp")))
        reaches(collector, "leaks_total", 1)
        reaches(collector, "task_failing", 1, task="backlog")
        health = get(collector, "/healthz")
        assert (health.status_code, health.json()) == (200, {"status": "degraded", "failing": ["backlog"]})
        assert metric(collector, "verdicts_total", verdict="pass") == 0
    assert len(barrier.met) == 1
    barrier.held.clear()
    with gating(tmp_path, policy=policy, rejudge_window=0.001) as collector:
        eventually(lambda: indexed(collector) == ["fail", "pass", "pass"])
        eventually(lambda: get(collector, "/healthz").json()["status"] == "ok")


def test_a_rule_that_breaks_hides_no_leak(tmp_path, barrier, policy):
    clean, leaking = request_spans("u-fin"), request_spans("u-emp")
    barrier.broken |= {clean[0].trace_id, leaking[0].trace_id}
    with gating(tmp_path, policy=policy) as collector:
        send(collector, clean + leaking)
        assert counts(collector) == (2, 0, 1, 1, 1)


def test_a_gate_that_stands_still_shows_in_health(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "_LONGEST_LAG_SECONDS", 0)
    with gating(tmp_path) as collector:
        with collector._live.paused():
            assert metric(collector, "gating_lag_seconds") == 0
            send(collector, request_spans())
            eventually(lambda: get(collector, "/healthz").json() == {"status": "degraded", "failing": ["backlog"]})
            assert metric(collector, "gating_lag_seconds") > 0
        eventually(lambda: get(collector, "/healthz").json()["status"] == "ok")


def test_a_backlog_of_scattered_spans_is_judged_once_for_each_trace(tmp_path, barrier, slow_engine, monkeypatch):
    monkeypatch.setattr(live, "_BATCH_SPANS", 1)
    monkeypatch.setattr(live, "_BATCH_TRACES", 2)
    requests = [barrier.hold(request_spans(user)) for user in ("u-fin", "u-emp", "u-fin")]
    barrier.open.set()
    with gating(tmp_path) as collector:
        eventually(lambda: not collector.coverage.is_behind())
        with collector._live.paused():
            for spans in zip(*requests, strict=True):
                send(collector, spans)
        assert counts(collector) == (3, 2, 0, 1, 1)
        assert len(barrier.met) == 3
