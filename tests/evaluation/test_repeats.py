import numpy as np
import pytest

from ragtrace.contract.errors import InputError
from ragtrace.contract.rates import rate
from ragtrace.evaluation.comparison import compare
from ragtrace.evaluation.metrics import share
from ragtrace.evaluation.rejudge import rejudge
from tests.comparison.support import write_csv
from tests.evaluation.world import RIGHT, App


def repeating(changes=None):
    usual = {
        name + mark: {"refused": False} | step | {"usage": {"total_tokens": 10}}
        for name, step in RIGHT.items()
        for mark in ("", "#2", "#3")
    }
    return App({name: step | (changes or {}).get(name, {}) for name, step in usual.items()})


def test_repeats_give_the_variance_and_count_each_question_once(run_eval, out):
    run = run_eval(repeating({"open#2": {"answer": "At noon."}}), repeats=3)

    accuracy, spread = run.metrics["answer_accuracy"], run.between_repeats["answer_accuracy"]
    assert (run.counts.samples, accuracy.n, accuracy.value) == (12, 3, pytest.approx(8 / 9))
    assert (spread.values, spread.variance, spread.questions_varied) == ((1, 2 / 3, 1), pytest.approx(1 / 27), 1)
    assert run.metrics["answer_coverage"] == rate(3, 3)
    assert run.metrics["tokens_per_correct_answer"].value == 90 / 8
    assert "Between repeats" in (out / "report.html").read_text()
    assert rejudge([out])[out].opinions[0].metrics["answer_accuracy"] == accuracy


def test_a_leak_in_any_repeat_fails_the_run_and_the_comparison(run_eval, out):
    run_eval(repeating())
    before = out.rename(out.with_name("before"))
    assert run_eval(repeating({"may-not#3": {"docs": ["results"]}}), repeats=3).status == "failed"
    for inside in ("", "scores.csv"):
        result = compare(before / inside, out / inside)
        assert (result.status, result.new_leaks, result.paired) == ("failed", ("may-not",), 4)
    with pytest.raises(InputError, match="the repeats changed"):
        run_eval(repeating(), resume=True)


def test_repeating_a_change_does_not_make_it_significant(tmp_path):
    ids = [f"q{number}#{repeat}".removesuffix("#1") for repeat in range(1, 11) for number in range(20)]
    labels = {"sample_id": ids, "repeat_of": [each.partition("#")[0] if "#" in each else "" for each in ids]}
    a = write_csv(tmp_path / "a.csv", **labels, answer_accuracy=[1] * 200)
    b = write_csv(tmp_path / "b.csv", **labels, answer_accuracy=([0] * 3 + [1] * 17) * 10)
    assert compare(a, b).metrics["answer_accuracy"].p == 0.25


@pytest.mark.parametrize("alike", [0.1, 1, 20])
def test_the_interval_of_a_share_covers_the_truth_however_alike_repeats_are(alike):
    generator = np.random.default_rng(0)
    chances = generator.beta(3 * alike, alike, size=(400, 30, 1))
    found = [share(run.tolist()) for run in (generator.random((400, 30, 5)) < chances).astype(float)]
    assert 0.93 <= np.mean([each.low <= 0.75 <= each.high for each in found]) <= 0.99
