"""Precedents, indexes and skipped rules only save time: the plain way must find the very same."""

import json
from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from ragtrace.access import Manifests, load_manifests
from ragtrace.contract.times import format_time
from ragtrace.gates import Gate, Policy, Verdict, context, engine, limits, lineup, order, precedents, trace
from ragtrace.store.codec import by_trace
from ragtrace.testing import capture
from tests.gates.build import EPOCH_NS, answer, check, request, retrieval
from tests.gates.random_traces import MANIFEST, POLICIES, manifests, tangled, traffic
from tests.support import KEY, ROOT


def summary(outcome):
    asked = outcome.request
    about = (asked.trace_id, asked.span_id, asked.start_ns, asked.service, asked.user, asked.tenant, asked.numbered)
    return about, outcome.verdict, outcome.findings, outcome.observed, outcome.not_run


def assert_same_by_precedent(traces, gate, arriving=()):
    """Returns how many passed by one, and the other verdicts."""
    counts = Counter()
    for first in range(0, len(traces), 10):
        batch = traces[first : first + 10]
        quick, plain = gate.judge_batch(batch, arriving, by_precedent=True), gate.judge_batch(batch, arriving)
        found = sorted(map(summary, [*quick.judgements, *quick.passed]), key=lambda each: each[0][:2])
        assert found == sorted(map(summary, plain.judgements), key=lambda each: each[0][:2])
        assert (quick[1:5], Counter(quick.marks)) == (plain[1:5], Counter(plain.marks))
        counts.update(["by precedent"] * len(quick.passed) + [each.verdict for each in quick.judgements])
    return counts


def clean(number, user="eve", doc="staff", later_s=0):
    spans = request(check(1, after=[]), retrieval(2, doc, after=[1]), answer(3, doc, after=[2]), user=user)
    later = [replace(it, start_ns=it.start_ns + later_s * 10**9, end_ns=it.end_ns + later_s * 10**9) for it in spans]
    return [replace(each, trace_id=f"{number + 1:032x}") for each in later]


@pytest.mark.parametrize("seed", range(8))
def test_a_precedent_passes_only_what_the_rules_would_pass(seed):
    known = manifests() if seed < 6 else manifests().sealed()
    traces = list(traffic(Random(seed), 500))
    counts = assert_same_by_precedent(
        traces, Gate(known, POLICIES[seed % 4], [KEY]), {it[0].trace_id for it in traces[::7]}
    )
    assert min(counts["by precedent"], 20 * counts[Verdict.FAIL], 3 * counts[Verdict.INCONCLUSIVE]) > 100


def test_a_precedent_follows_an_access_log_through_its_changes_and_past_its_end(tmp_path):
    def at(second):
        return format_time(EPOCH_NS + second * 10**9).replace(" UTC", "Z")

    lines = [
        {"access_log": 1},
        {"at": at(-1), "document": {"id": "staff", "allow": ["group:staff"]}},
        {"at": at(-1), "user": {"id": "eve", "groups": ["staff"]}},
        {"at": at(40), "after": at(30), "user": {"id": "eve"}},
        {"at": at(50), "user": {"id": "eve", "groups": ["staff"]}},
        {"complete_until": at(69)},
    ]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    gate = Gate(load_manifests([tmp_path / "log.jsonl"], [KEY]), Policy(), [KEY])
    counts = assert_same_by_precedent([clean(second, later_s=second) for second in range(80)], gate)
    assert counts == {Verdict.PASS: 10, "by precedent": 40, Verdict.INCONCLUSIVE: 20, Verdict.FAIL: 10}


def test_what_the_sdk_records_has_precedents():
    with capture(key=KEY) as captured:
        recorder = captured.recorder()
        for number in range(20):
            chunks = [{"doc_id": "finance" if number == 15 else "staff", "text": f"passage {number}"}]
            with recorder.request(user="eve", tenant="acme", query=f"question {number}") as asked:
                with asked.acl_check() as checking:
                    checking.allow()
                with asked.retrieval() as search:
                    search.found(chunks)
                with asked.answer(context=chunks) as reply:
                    reply.said(f"answer {number}", cited=chunks)
    counts = assert_same_by_precedent(list(by_trace(captured.spans).values()), Gate(manifests(), Policy(), [KEY]))
    assert counts == {Verdict.PASS: 10, "by precedent": 9, Verdict.FAIL: 1}


def test_other_manifests_have_no_precedents():
    gate, traces = Gate(manifests(), Policy(), [KEY]), [clean(number) for number in range(20)]
    assert assert_same_by_precedent(traces, gate)["by precedent"] == 10
    secret = {"id": "finance", "allow": [], "secrets": ["assistant"]}
    gate.use(Manifests.of(MANIFEST | {"documents": [*MANIFEST["documents"][:2], secret]}, keys=[KEY]))
    assert not assert_same_by_precedent(traces, gate)["by precedent"]


def test_a_custom_rule_sees_every_request():
    gate = Gate(manifests(), Policy(custom_rules=[ROOT / "gates" / "trusted_citations.py"]), [KEY])
    assert assert_same_by_precedent([clean(number) for number in range(20)], gate) == {Verdict.PASS: 20}


def test_precedents_are_bounded_and_are_taken_up_again_after_a_long_run_without(monkeypatch):
    monkeypatch.setattr(precedents, "MOST_PRECEDENTS", 2)
    gate = Gate(manifests(), Policy(), [KEY])
    assert_same_by_precedent(list(traffic(Random(0), 50)), gate)
    assert len(gate._precedents._known) <= 2
    gate.judge_batch([clean(number, doc="finance") for number in range(600)], (), by_precedent=True)
    assert assert_same_by_precedent([clean(number) for number in range(100)], gate)["by precedent"] > 60


@pytest.mark.parametrize("seed", range(4))
def test_indexes_and_skipped_rules_find_what_comparing_every_pair_finds(seed, monkeypatch):
    random = Random(seed)
    gate = Gate(manifests(), POLICIES[seed].changed(acl_spans=["authorize"]), [KEY])
    traces = [tangled(random) for _ in range(250)] + list(traffic(random, 100))

    def judged(few, block_bits, need_an_event):
        for module in (lineup, context):
            monkeypatch.setattr(module, "FEW", few)
        monkeypatch.setattr(trace, "FREE_COMPARISONS", few)
        monkeypatch.setattr(order, "BLOCK_BITS", block_bits)
        monkeypatch.setattr(engine, "NEED_AN_EVENT", need_an_event)
        return list(map(summary, gate.judge_batch(traces, ()).judgements))

    indexed = judged(0, 3, engine.NEED_AN_EVENT)
    assert indexed == judged(limits.MOST_STEPS, 2048, ())
    assert {"acl-order", "acl-ignored", "prompt-origin", "leak"} < {it.rule for each in indexed for it in each[2]}
