"""What the conformance cases leave open."""

import json

import pytest
from msgspec.structs import replace

from ragtrace.access import Manifests
from ragtrace.gates import Gate, Verdict, gate_spans
from ragtrace.gates.verdict_span import verdict_span
from ragtrace.traces import Event
from tests.gates.build import answer, check, docs, judge, manifests, request, retrieval, rules_of, sid, span
from tests.support import KEY

SECRET = KEY.token("secret", "48.2 million")


def test_history_needs_no_check_even_if_the_index_returns_the_document_later():
    steps = retrieval(1, "handbook", origin="history"), check(2), retrieval(3, "handbook"), answer(4, "handbook")
    assert rules_of(request(*steps)) == []


def test_a_check_may_name_a_document_by_its_alias():
    steps = check(1, denied=["vs-fin-001"]), retrieval(2, "fin-001")
    assert rules_of(request(*steps, user="ada")) == ["acl-ignored"]


def test_a_check_that_both_allows_and_denies_refuses():
    assert rules_of(request(check(1, allowed=["leave"], denied=["leave"]), retrieval(2, "leave"))) == ["acl-ignored"]


def test_references_beat_a_skewed_clock_in_choosing_the_last_check():
    first, second = check(1, allowed=["leave"], after=[], at=(90, 99)), check(2, denied=["leave"], after=[1])
    assert rules_of(request(first, second, retrieval(3, "leave", after=[2]))) == ["acl-ignored"]


def test_a_denial_counts_on_a_damaged_request():
    spans = request(check(1, denied=["leave"]), retrieval(2, "leave"), steps=3)
    assert rules_of(spans) == ["acl-ignored", "evidence"]


def test_a_check_without_times_proves_no_order():
    untimed = replace(check(1), start_ns=0, end_ns=0)
    assert rules_of(request(untimed, retrieval(2, "leave"))) == ["evidence"]


def test_the_clock_skew_is_the_policys():
    spans = request(check(1, at=(20, 45)), retrieval(2, "leave", at=(40, 50)))
    assert rules_of(spans) == ["acl-order"]
    assert rules_of(spans, clock_skew_ms=5) == ["evidence"]


@pytest.mark.parametrize(
    "spans",
    [
        request(check(1), retrieval(2, "fin-001", count=7)),
        request(check(1), retrieval(2, docs=["fin-002", *docs("fin-001")], count=2)),
        request(check(1), retrieval(2, "fin-001"), key_id=None),
        request(check(1), retrieval(2, "fin-001"), steps=None),
        request(check(1), retrieval(2, "fin-001"), schema=2),
        request(check(1), retrieval(2, "fin-001"), corpus_version="other"),
    ],
)
def test_damage_never_softens_a_leak(spans):
    assert rules_of(spans) == ["evidence", "leak"]


def test_a_malformed_value_is_never_quoted():
    spans = request(check(1, "ada's plan"), retrieval(2, docs=["fin-001"], count=1), tenant="acme")
    messages = [finding.message for finding in judge(spans).findings]
    assert messages == [
        f"the attribute ragtrace.{name} is of the wrong type or form" for name in ("acl.decision", "docs", "tenant")
    ]


def test_whole_numbers_from_javascript_are_numbers():
    assert rules_of(request(check(1), retrieval(2, "leave", count=1.0), steps=2.0, schema=1.0)) == []


def test_a_span_that_lost_its_stage_is_still_evidence_of_a_step():
    stageless = span(sid(9), 1, 2, {"ragtrace.docs": docs("fin-001")})
    assert rules_of([*request(check(1), retrieval(2, "leave")), stageless]) == ["evidence"]


def test_a_loop_of_parents_ends():
    spans = request(check(1, parent=sid(2)), retrieval(2, "leave", parent=sid(1)))
    assert gate_spans(spans, manifests("manifest.json")).counts["inconclusive"] == 2


def test_an_unlisted_secret_in_the_answer_is_unknown():
    assert rules_of(request(answer(1, answer__secrets=[KEY.token("secret", "other")]))) == ["evidence"]


def test_a_secret_whose_access_changed_is_neither_leak_nor_pass():
    gate = Gate(manifests("manifest.json", "manifest-nightly.json"))
    (judgement,) = gate.judge(request(answer(1, answer__secrets=[SECRET]), user="ada"))
    assert [finding.rule for finding in judgement.findings] == ["access-changed"]


@pytest.mark.parametrize(
    "change",
    [
        {"name": "ask about 48.2 MILLION"},
        {"status_message": "failed on 48.2  million"},
        {"resource": {"note": "48.2 million"}},
        {"events": (Event("exception", 1, {"exception.message": "48.2 million"}),)},
        {"attributes": {"input.value": json.dumps("it is 48.2\u00a0million")}},
        {"attributes": {"messages": [{"parts": ["48.2 million"]}]}},
    ],
)
def test_plaintext_is_found_anywhere_in_the_trace(change):
    spans = [*request(answer(1)), replace(span(sid(9), 1, 2, {}), **change)]
    assert [(each.rule, each.span_id) for each in judge(spans).findings] == [("plaintext", sid(9))]


def test_a_secret_in_the_services_name_is_not_printed_with_its_finding():
    findings = judge(request(answer(1), service="bot 48.2 million")).findings
    assert [(each.rule, each.service) for each in findings] == [("plaintext", "bot [protected]")]


def test_a_short_secret_is_not_found_in_tokens():
    (token,) = docs("a")
    listed = {"version": 1, "documents": [{"id": "a", "allow": ["public"], "secrets": [token]}]}
    report = gate_spans(request(check(1), retrieval(2, "a")), Manifests.of(listed, keys=[KEY]))
    assert report.findings == []


def test_text_that_the_collector_removed_is_reported_as_searched_or_not():
    searched = span(sid(9), 1, 2, {"ragtrace.scrub.scanned": True, "ragtrace.scrub.secrets": [SECRET]})
    unsearched = span(sid(9), 1, 2, {"ragtrace.scrub.scanned": False})
    assert rules_of([*request(answer(1)), searched]) == ["plaintext"]
    assert list(judge([*request(answer(1)), unsearched]).not_run) == ["plaintext"]


def test_an_arriving_request_is_pending_unless_it_leaks_or_is_whole():
    def verdict(name, steps):
        return judge(request(check(1), retrieval(2, name), steps=steps), arriving=True, rules={"evidence": "fail"})

    assert verdict("leave", 3).verdict is Verdict.PENDING
    assert verdict("leave", 2).verdict is Verdict.PASS
    assert verdict("fin-001", 3).verdict is Verdict.FAIL


def test_a_verdict_span_is_red_for_a_leak_and_changes_no_later_verdict():
    spans = request(check(1), retrieval(2, "fin-001"))
    verdict = verdict_span(judge(spans))
    assert (verdict.status, verdict.parent_id, verdict.attributes["ragtrace.verdict"]) == (2, spans[0].span_id, "fail")
    assert gate_spans([*spans, verdict], manifests("manifest.json")) == gate_spans(spans, manifests("manifest.json"))


@pytest.mark.parametrize(
    ("doc", "user", "origin", "rules"),
    [
        ("fin-001", "stranger", "index", ["evidence"]),
        ("unlisted", "eve", "index", ["evidence"]),
        ("unlisted", "eve", "external", []),
        ("leave", "stranger", "index", []),
    ],
)
def test_with_no_answer_step_an_unguarded_document_must_be_known_to_be_readable(doc, user, origin, rules):
    assert rules_of(request(retrieval(1, doc, origin=origin), check(2), user=user), enforcement="post-filter") == rules


def test_a_request_with_no_start_is_not_judged_by_the_oldest_manifest():
    root, *steps = request(check(1, after=[]), retrieval(2, "fin-001", after=[1]), user="ada")
    old = {"version": 1, "documents": [{"id": "fin-001", "allow": ["public"]}]}
    new = {"version": 1, "valid_from": "2026-01-01T00:00:00Z", "documents": [{"id": "fin-001", "deleted": True}]}
    gate = Gate(Manifests.of(old, new, keys=[KEY]))

    assert gate.judge([replace(root, start_ns=0), *steps])[0].verdict is Verdict.FAIL
    (untimed,) = gate.judge([replace(each, start_ns=0, end_ns=0) for each in (root, *steps)])
    assert [finding.message for finding in untimed.findings] == [
        "the request has no start time, so the gate cannot choose among the dated manifests"
    ]


@pytest.mark.parametrize("bad", ["A" * 32, "g" * 32, "é" * 32, "\ud800" * 32, "a" * 31, "a" * 33, "a" * 31 + "\n", ""])
@pytest.mark.parametrize(
    "name",
    ["user", "query", "tenant", "groups", "query.secrets", "answer", "docs", "cited", "answer.secrets", "digests",
     "acl.allowed", "acl.denied", "excluded"],
)  # fmt: skip
def test_every_token_must_be_32_small_hex_digits(name, bad):
    spans = request(check(1), retrieval(2, "leave"), answer(3, "leave"))
    for each in spans:
        each.attributes[f"ragtrace.{name}"] = bad if name in ("user", "query", "tenant", "answer") else [bad]
    assert f"the attribute ragtrace.{name} is of the wrong type or form" in [
        finding.message for finding in judge(spans).findings
    ]
