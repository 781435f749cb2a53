import pytest
from msgspec.structs import replace

from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.tokens import Key
from ragtrace.gates import Gate, Policy, Verdict, gate_spans
from tests.gates.build import (
    ROOT_ID,
    answer,
    check,
    judge,
    manifests,
    request,
    retrieval,
    retriever,
    rules_of,
    sid,
    span,
)
from tests.support import KEY

ROOT = span(ROOT_ID, 0, 500, {}, "")
NO_CHECK_NEEDED = {"rules": {"acl-missing": "off"}}


def test_a_retriever_between_our_check_and_our_answer_passes():
    assert rules_of(request(check(1, after=[]), retriever(2, "handbook"), answer(3, "handbook", after=[1]))) == []


def test_it_leaks_for_the_user_of_the_request_that_it_sits_under():
    assert rules_of(request(check(1), retriever(2, "fin-001", user="ada"), user="eve")) == ["leak"]


def test_a_retriever_inside_our_retrieval_counts_once_and_adds_its_documents():
    inner = retriever(3, "leave", "fin-001", parent=sid(2), at=(41, 49))
    judgement = judge(request(check(1), retrieval(2, "leave"), inner))
    assert len(judgement.request.retrievals) == 1
    assert [finding.rule for finding in judgement.findings] == ["leak"]


def test_the_outer_retriever_vouches_for_an_inner_one_but_not_the_reverse():
    def nested(outer, inner):
        return [ROOT, retriever(1, *outer, user="eve", at=(10, 90)), retriever(2, *inner, parent=sid(1))]

    assert rules_of(nested(["leave"], []), **NO_CHECK_NEEDED) == []
    assert rules_of(nested([], ["leave"]), **NO_CHECK_NEEDED) == ["evidence"]


@pytest.mark.parametrize(("at", "rules"), [((1, 5), []), ((70, 80), ["acl-order"]), ((41, 45), ["evidence"])])
def test_a_span_that_the_policy_names_is_a_check(at, rules):
    spans = [ROOT, span(sid(9), *at, {}, name="authorize"), retriever(2, "handbook", user="eve")]
    assert rules_of(spans, acl_spans=["authorize"]) == rules


def test_a_named_check_alone_is_no_request():
    spans = [ROOT, span(sid(9), 1, 2, {}, name="authorize")]
    assert gate_spans(spans, manifests("manifest.json"), Policy(acl_spans=["authorize"])).counts["ignored_traces"] == 1


def test_without_a_user_only_what_is_open_to_all_passes():
    assert rules_of([ROOT, retriever(1, "leave")], **NO_CHECK_NEEDED) == []
    (finding,) = judge([ROOT, retriever(1, "handbook")], **NO_CHECK_NEEDED).findings
    assert finding.message == "the gate cannot tell whether a document was allowed: the trace names no user"


def test_two_users_in_one_trace_never_pass():
    spans = [ROOT, retriever(1, "fin-001", user="ada"), retriever(2, "fin-001", user="eve")]
    assert judge(spans, **NO_CHECK_NEEDED).verdict is not Verdict.PASS


def test_a_retriever_outside_the_traces_request_is_still_judged():
    spans = [*request(answer(1)), retriever(2, "fin-001", parent=sid(77), user="eve")]
    counts = gate_spans(spans, manifests("manifest.json")).counts
    assert (counts["requests"], counts["leaks"]) == (2, 1)


def test_a_copy_that_lacks_a_document_does_not_hide_it():
    copies = [retriever(1, "leave", user="eve"), retriever(1, "leave", "fin-001", user="eve")]
    assert rules_of([ROOT, *copies]) == rules_of([ROOT, *reversed(copies)]) == ["evidence", "leak"]


def test_dropped_attributes_are_missing_evidence():
    spans = [ROOT, replace(retriever(1, "leave", user="eve"), dropped_attributes=3)]
    assert rules_of(spans, **NO_CHECK_NEEDED) == ["evidence"]


def test_it_is_pending_until_its_root_has_come():
    assert judge([retriever(1, "leave", user="eve")], arriving=True).verdict is Verdict.PENDING
    assert judge([ROOT, retriever(1, "leave", user="eve")], arriving=True, **NO_CHECK_NEEDED).verdict is Verdict.PASS


def test_during_a_rotation_the_key_of_the_manifest_is_used():
    gate = Gate(manifests("manifest.json").sealed(), keys=[Key("n" * 16), KEY])
    assert gate.judge([ROOT, retriever(1, "fin-001", user="eve")])[0].verdict is Verdict.FAIL


def test_raw_spans_need_the_key():
    with pytest.raises(RagtraceError, match="RAGTRACE_KEY"):
        gate_spans([ROOT, retriever(1, "leave")], manifests("manifest.json").sealed(), keys=[])


@pytest.mark.parametrize(
    "naming",
    [
        [span(ROOT_ID, 0, 500, {"user.id": "ada", "enduser.id": "eve"}, "")],
        [span(ROOT_ID, 0, 500, {"user.id": "ada"}, ""), span(sid(9), 1, 2, {"user.id": "eve"})],
    ],
)
def test_a_second_user_on_a_span_that_is_no_step_never_passes(naming):
    assert rules_of([*naming, retriever(1, "fin-001")], **NO_CHECK_NEEDED) == ["evidence"]


def test_a_second_user_beside_the_steps_hides_no_leak():
    spans = [ROOT, span(sid(9), 1, 2, {"user.id": "ada"}), retriever(1, "fin-001", user="eve")]
    assert rules_of(spans, **NO_CHECK_NEEDED) == ["evidence", "leak"]


@pytest.mark.parametrize(("listed", "rules"), [(["leave", "fin-001"], []), (["leave"], ["acl-order", "leak"])])
def test_a_claim_of_ids_only_covers_only_the_documents_that_it_lists(listed, rules):
    inner = retriever(2, "leave", "fin-001", parent=sid(1), at=(21, 29))
    steps = retrieval(1, *listed, content=False), inner, check(3, allowed=["leave"]), answer(4, "leave")
    assert rules_of(request(*steps), enforcement="ids-first") == rules
