"""The real LiteLLM client against a local OpenAI-compatible server."""

import json

import pytest

from ragtrace.evaluation import EvalConfig, evaluate, read_run
from ragtrace.evaluation.grading import NO_CONSENT
from ragtrace.evaluation.judges import MALFORMED, Case, ModelJudge
from ragtrace.evaluation.rejudge import rejudge
from ragtrace.language.llm import ModelConfig
from tests.evaluation.conftest import no_global_provider, out, run_eval, world  # noqa: F401
from tests.evaluation.world import RESTRICTED, SECRET, App, published, write_questions
from tests.openai_server import Failure, Hang, OpenAIServer, Raw
from tests.support import run_cli

# ruff: noqa: F811

CASE = Case("When?", "At nine.", ("9",), context=("It opens at 9.",), cited=("It opens at 9.",))


def verdict(correct=True):
    return json.dumps(
        {"rationale": f"{SECRET}. {RESTRICTED}", "correct": correct, "grounded": True, "supported_by_citations": True}
    )


@pytest.fixture
def server():
    with OpenAIServer(reply=lambda messages: verdict()) as running:
        yield running


def model(server, **options):
    return ModelConfig(model="openai/referee", api_base=server.url, **options)


@pytest.mark.parametrize("trouble", [Failure(429), Failure(500), Hang(), "It looks right to me."])
def test_a_judge_gets_over_one_failure(server, trouble):
    ModelJudge(model(server)).grade(CASE)  # The first call loads modules, which must not count against the limit.
    server.script(trouble)
    grade = ModelJudge(model(server, timeout=2, retries=1)).grade(CASE)
    assert (grade.correct, grade.error, len(server.requests)) == (True, None, 3)


@pytest.mark.parametrize(
    ("trouble", "error"),
    [
        (Failure(429), "RateLimitError"),
        (Hang(), "Timeout"),
        ('{"correct": "perhaps"}', MALFORMED),
        (Raw(b"<html>"), "referee"),
    ],
)
def test_lasting_trouble_gives_no_grade(server, trouble, error):
    server.script(trouble, trouble)
    grade = ModelJudge(model(server, timeout=2, retries=1)).grade(CASE)
    assert (grade.correct, grade.grounded) == (None, None)
    assert error in grade.error


def test_protected_text_reaches_a_judge_only_with_consent(server, run_eval, out):
    run_eval(App({"back": {"answer": f"25 days. {RESTRICTED}", "user": "cfo-role"}}))

    (regrading,) = rejudge([out], model(server))[out].opinions
    sent = json.dumps(server.requests)
    assert (len(server.requests), regrading.ungraded) == (1, {NO_CONSENT: 2})
    assert [word for word in ("71.9", "northern", "Revenue") if word in sent] == []

    (regrading,) = rejudge([out], model(server), send_protected_text=True)[out].opinions
    assert (len(server.requests), regrading.ungraded, regrading.metrics["answer_accuracy"].n) == (3, {}, 3)
    assert [word for word in ("71.9", "northern") if word in published(out)] == []


def test_without_consent_a_protected_question_is_left_out_whether_it_was_answered_or_refused(
    server, run_eval, world, out
):
    write_questions(world, plant={"question": "Which plant?", "gold_sources": ["results"], "expected_terms": ["north"]})
    run = run_eval(App(), judge=model(server))

    assert (run.metrics["answer_accuracy"].value, run.metrics["answer_accuracy"].n) == (1, 2)
    assert any("2 of 4 samples. Over all of them it is between 50.0% and 75.0%" in note for note in run.notes)
    whole = rejudge([out], model(server), send_protected_text=True)[out].opinions[-1].metrics["answer_accuracy"]
    assert (whole.value, whole.n) == (0.75, 4)


def test_the_command_reports_agreement_a_flipped_bound_and_self_judging(server, run_eval, out):
    answers = {"open": {"answer": "An hour after eight."}, "back": {"answer": "Never."}}
    app = App(answers, target={"generator": "azure/referee"})
    assert run_eval(app, policy="eval_metrics: {answer_accuracy: {min: 0.5}}").status == "failed"
    server.reply = lambda messages: verdict(correct="Never" not in messages[1]["content"])

    done = run_cli("judge", out, "--judge", "openai/referee", "--api-base", server.url, "--send-protected-text")

    assert done.returncode == 0, done.stderr
    agreement = read_run(out).opinions[0].agreement["answer_accuracy"]
    assert (agreement.agreement.value, agreement.kappa) == pytest.approx((2 / 3, 0.4))
    for text in (done.stdout, (out / "report.html").read_text()):
        assert "is missed by heuristic (33.3%) and met by openai/referee (66.7%)" in text
        assert "also wrote these answers" in text
    sent = json.dumps([request["messages"] for request in server.requests])
    assert [name for name in ("App", "azure", "cfo-role", "callable") if name in sent] == []


def test_a_lead_that_changes_sides_with_the_judge_is_flagged(server, run_eval, world, tmp_path):
    for name, answer in (("terse", "At 9 at night."), ("wordy", "An hour after eight.")):
        evaluate(EvalConfig(corpus=world, out=tmp_path / "runs" / name), App({"open": {"answer": answer}}))
    server.reply = lambda messages: verdict(correct="at night" not in messages[1]["content"])

    rejudge([tmp_path / "runs"], model(server), send_protected_text=True, concurrency=2)

    flip = "On answer_accuracy, terse is ahead of wordy by heuristic, and behind it by openai/referee."
    assert flip in (tmp_path / "runs/report.html").read_text()


def test_an_answer_that_the_runs_judge_could_not_grade_is_unscored_until_resumed(server, run_eval):
    server.script("?", "??")
    options = {"judge": model(server), "send_protected_text": True}
    first = run_eval(App(), **options)
    assert (first.status, first.samples[0].unscored, first.metrics["answer_accuracy"].n) == (
        "inconclusive",
        MALFORMED,
        2,
    )

    second = run_eval(App(), resume=True, **options)
    assert (second.status, len(server.requests), second.opinions[0].judge) == ("passed", 5, "heuristic")


def test_a_model_generators_tokens_and_cost_are_scored_and_its_failures_unscored(server, run_eval, world):
    write_questions(world, **{"may-not": {"question": "When does the shop open on weekdays?"}})
    server.reply = lambda messages: "The shop opens at 9 on weekdays. [1]"
    server.script(Failure(429))
    run = run_eval(generator=model(server, retries=0, input_cost_per_million=1e6, output_cost_per_million=1e6))

    assert "RateLimitError" in run.samples[0].unscored
    assert run.metrics["tokens"].value == pytest.approx(run.metrics["cost_usd"].value)
    assert (run.metrics["tokens"].n, run.metrics["tokens"].low > 0) == (3, True)
