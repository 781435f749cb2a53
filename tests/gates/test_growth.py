"""Cost follows the size of the input up to the limits, and a request past them neither passes nor hides a leak."""

import cProfile
import pstats
from functools import partial

import pytest
from msgspec.structs import replace

from benchmarks import growth
from ragtrace.gates import Verdict, limits, order
from ragtrace.gates.assembly import assemble
from ragtrace.gates.trace import Trace
from tests.gates.build import answer, check, docs, judge, request, retrieval, retriever, sid, span
from tests.support import KEY, ROOT

SECRET = KEY.token("secret", "48.2 million")


def calls_made(run):
    with cProfile.Profile() as profile:
        run()
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("what", growth.DIMENSIONS)
def test_each_further_part_of_the_input_takes_as_many_calls_as_the_one_before(what, tmp_path):
    runs = [growth.prepared(growth.DIMENSIONS[what][1](size), tmp_path) for size in (40, 80, 240)]
    runs[0]()  # imports what is loaded late
    small, middle, large = map(calls_made, runs)
    assert (large - middle) / 160 < 1.2 * (middle - small) / 40


def test_the_order_of_a_chain_takes_memory_in_step_with_its_length():
    def peak(steps):
        (whole,) = assemble(Trace(growth.steps(steps).spans), None)
        return growth.peak_bytes(partial(order.follow_references, whole))

    assert peak(12_000) < 3.5 * peak(4000)


@pytest.mark.parametrize("doubts", [[], [{"kind": "status", "users": ["user:nobody"]}]])
def test_users_share_the_groups_that_their_groups_are_in(tmp_path, doubts):
    def peak(parents):
        given = growth.users(500, parents)
        given.permissions["doubts"] = doubts
        for number, user in enumerate(given.permissions["users"]):
            user["groups"].append(f"team-{number}")
        return growth.peak_bytes(growth.prepared(given, tmp_path))

    peak(1)  # loads what every run needs
    assert peak(300) < 1.25 * peak(1)


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 20)
    monkeypatch.setattr(limits, "MOST_SPANS", 40)
    monkeypatch.setattr(limits, "MOST_COMPARISONS", 10)


def chain(steps, *more, user="eve"):
    first = [check(1, after=[]), *(retrieval(n, "leave", after=[n - 1]) for n in range(2, steps + 1))]
    return request(*first, *more, user=user)


def tool(number, name, at):
    said = {"stage": "documents_retrieved", "docs": docs(name), "key_id": KEY.id, "call": "tool", "by_shape": True}
    said["digests"] = [KEY.digest("its text")]
    return span(sid(number), *at, {f"ragtrace.foreign.{key}": value for key, value in said.items()})


def messages(judgement):
    return [finding.message for finding in judgement.findings]


def test_a_request_at_the_limit_is_judged_whole(low_limits):
    assert judge(chain(20)).verdict is Verdict.PASS


@pytest.mark.parametrize("arriving", [False, True])
def test_one_step_more_is_inconclusive_at_once_and_its_repeats_are_not_kept(low_limits, arriving):
    judged = judge(chain(30)[:22], arriving)
    assert (judged.verdict, messages(judged)) == (Verdict.INCONCLUSIVE, [limits.TOO_MANY_STEPS])
    assert (len(judged.request.steps), judged.request.complete) == (2, True)


@pytest.mark.parametrize(
    "last",
    [
        retrieval(99, "fin-001"),
        answer(99, "fin-001"),
        answer(99, cited=docs("fin-001")),
        answer(99, answer__secrets=[SECRET]),
        retriever(99, "fin-001"),
        retriever(99, "fin-001", parent=sid(15)),
        tool(99, "fin-001", (300, 305)),
    ],
)
@pytest.mark.parametrize(("user", "verdict"), [("eve", Verdict.FAIL), ("ada", Verdict.INCONCLUSIVE)])
def test_a_leak_past_the_limit_still_fails(low_limits, last, user, verdict):
    judged = judge(chain(25, answer(98), last, user=user))
    assert judged.verdict is verdict
    rules = [each.rule for each in judged.findings if each.verdict is not Verdict.WARN]
    assert rules == ["leak"] * (user == "eve") + ["evidence"]


@pytest.mark.parametrize("inside", [retriever(99, "fin-001", parent=sid(31)), tool(99, "fin-001", (620, 625))])
def test_what_fetched_only_ids_does_not_become_a_leak_past_the_limit(low_limits, inside):
    spans = chain(25, *(retrieval(number, "fin-001", content=False) for number in (30, 31)), inside, answer(98))
    assert messages(judge(spans, enforcement="ids-first")) == [limits.TOO_MANY_STEPS]


@pytest.mark.parametrize(("name", "verdict"), [("fin-001", Verdict.FAIL), ("leave", Verdict.INCONCLUSIVE)])
def test_spans_and_steps_of_other_instrumentation_count_too(low_limits, name, verdict):
    steps = [retriever(number, "leave", user="eve") for number in range(1, 22)] + [retriever(22, name)]
    root, others = replace(request()[0], attributes={}), [span(sid(n), 1, 2, {}) for n in range(100, 140)]
    for spans, cause in (
        ([root, *steps], limits.TOO_MANY_STEPS),
        (chain(2, steps[-1], *others), limits.TOO_MANY_SPANS),
    ):
        judged = judge(spans)
        assert (judged.verdict, messages(judged)[-1]) == (verdict, cause)


def test_a_trace_of_many_small_requests_is_over_no_limit(low_limits, tmp_path):
    growth.prepared(growth.requests_in_one_trace(30), tmp_path)()


@pytest.mark.parametrize(("name", "rules"), [("leave", ["evidence"]), ("fin-001", ["leak", "evidence"])])
def test_steps_too_tangled_to_be_ordered_fail_only_for_a_leak(monkeypatch, name, rules):
    """Which of many checks that end together came last takes a comparison with each, for each step."""
    checks = [check(number, denied=[name], at=(1, 2)) for number in range(1, 50)]
    spans = request(*checks, check(50, allowed=[name], at=(1, 2)), retrieval(51, name, at=(10, 20)))
    assert "acl-ignored" in [each.rule for each in judge(spans).findings]
    monkeypatch.setattr(limits, "MOST_COMPARISONS", 10)
    judged = judge(spans)
    assert ([each.rule for each in judged.findings], messages(judged)[-1]) == (rules, limits.TOO_TANGLED)


def test_a_custom_rule_is_reported_as_not_run_past_the_limit(low_limits):
    options = {"custom_rules": [ROOT / "gates" / "trusted_citations.py"]}
    assert (len(judge(chain(20), **options).not_run), len(judge(chain(21), **options).not_run)) == (0, 1)
