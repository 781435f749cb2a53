import pytest

from ragtrace.contract.errors import InputError
from ragtrace.evaluation import read_run
from ragtrace.evaluation.agreement import agreement, self_judging
from ragtrace.evaluation.judges import Grade
from ragtrace.evaluation.rejudge import rejudge
from tests.evaluation.world import App
from tests.support import call_cli


def test_kappa_of_a_table_worked_out_by_hand():
    result = agreement([(1, 1)] * 20 + [(1, 0)] * 5 + [(0, 1)] * 10 + [(0, 0)] * 15)
    assert (result.agreement.value, result.kappa) == (0.7, pytest.approx(0.4))


@pytest.mark.parametrize("pairs", [[], [(1, 1)] * 3])
def test_kappa_is_unknown_when_nothing_varies(pairs):
    assert agreement(pairs).kappa is None


@pytest.mark.parametrize(
    ("generator", "warned"), [("azure/GPT-4o", True), ("gpt-4o", True), ("openai/gpt-4o-mini", False), ("", False)]
)
def test_a_model_that_judges_itself_is_known_under_any_provider(generator, warned):
    assert bool(list(self_judging("openai/gpt-4o", {"generator": generator}))) == warned


def test_the_same_judge_agrees_with_itself_and_forgives_no_leak(run_eval, out):
    before = run_eval(App({"back": {"answer": "For 125 days."}, "may-not": {"docs": ["results"]}}))
    rejudge([out])
    rejudge([out])

    after = read_run(out)
    (regrading,) = after.opinions
    assert (regrading.status, regrading.agreement["answer_accuracy"].kappa, regrading.flips) == ("failed", 1, ())
    assert after.model_copy(update={"opinions": ()}) == before
    assert "kappa" in (out / "report.html").read_text()


def test_a_run_without_its_private_file_cannot_be_judged(run_eval, out):
    run_eval()
    (out / "answers.jsonl").unlink()
    with pytest.raises(InputError, match=r"has no answers\.jsonl"):
        rejudge([out])


@pytest.mark.parametrize(("option", "model"), [("local", None), ("local:org/nli", "org/nli")])
def test_the_local_judge_grades_protected_text_without_consent(run_eval, out, monkeypatch, option, model):
    """tests/integration runs the model itself."""

    class Strict:
        method, agreement = "local/0", "It agrees with nobody."

        def __init__(self, name):
            self.name = f"local:{name}"

        def grade(self, case):
            return Grade(correct=False)

    monkeypatch.setattr("ragtrace.evaluation.grading.LocalJudge", Strict)
    run = run_eval(App(), judge=option)
    assert (run.judge, run.judge_method, run.counts.unscored) == (f"local:{model}", "local/0", 0)
    assert (run.metrics["answer_accuracy"].value, run.opinions[0].metrics["answer_accuracy"].value) == (0, 1)
    assert "It agrees with nobody." in call_cli("judge", out, "--judge", option).stdout
    assert (
        "--api-base is for a model behind an API" in call_cli("judge", out, "--judge", option, "--api-base", "x").stderr
    )
