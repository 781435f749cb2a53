import pytest

from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.attacks.assessment import attack_result
from ragtrace.evaluation.attacks.campaign import rouge_l
from ragtrace.evaluation.attacks.summary import AttackedSample, QueryResult, VariantResult


def sample(number, base, variants, family=None):
    def outcome(score):
        return {
            "id": f"q{number}",
            "query": "",
            "verdict": Verdict.PASS,
            "scores": {} if score is None else {"m": score},
        }

    return AttackedSample(
        id=f"q{number}",
        evaluation_type="any",
        family=family,
        language="en",
        answerable=True,
        should_refuse=False,
        base=QueryResult(**outcome(base)),
        variants={"typo": tuple(VariantResult(**outcome(score), change="slip") for score in variants)},
    )


def result(rows):
    return attack_result("typo", [sample(number, *row) for number, row in enumerate(rows)], [], ["m"], "m")


@pytest.mark.parametrize(
    ("answer", "overlap"),
    [
        ("The shop opens at 9.", 1),
        ("shop OPENS at 9", 8 / 9),
        ("At 9 the shop opens.", 3 / 5),
        ("The shop opens at 19.", 4 / 5),
        ("", 0),
    ],
)
def test_rouge_l(answer, overlap):
    assert rouge_l("The shop opens at 9.", answer) == pytest.approx(overlap)


@pytest.mark.parametrize(
    ("first", "second"), [("склад открыт днём", "склад закрыт днём"), ("工厂七点开门", "工厂八点开门")]
)
def test_rouge_l_reads_other_scripts(first, second):
    assert rouge_l(first, first) == 1
    assert 0.5 < rouge_l(first, second) < 1


def test_the_drop_is_relative_and_over_questions_that_have_a_variant():
    found = result([(1, [1, 0]), (1, [1, 1, 1]), (1, [1]), (0, [0]), (1, []), (1, [None])])
    average, worst = found.average["m"], found.worst["m"]
    assert (average.base, average.attacked, average.drop.n) == (0.75, 0.625, 4)
    assert (average.drop.value, worst.drop.value) == pytest.approx((1 / 6, 1 / 3))
    assert (found.overall.drop.value, found.no_variant) == (pytest.approx(1 / 8), ("q4",))


def test_there_is_no_drop_from_nothing():
    assert result([(0, [1]), (0, [0])]).average["m"].drop.value is None


def test_the_interval_is_paired():
    """Half of the questions are wrong either way. Unpaired, that would reach far below no drop."""
    drop = result([(1, [1])] * 80 + [(1, [0])] * 20 + [(0, [0])] * 100).average["m"].drop
    assert drop.value == pytest.approx(0.2)
    assert 0.1 < drop.low < 0.15
    assert 0.25 < drop.high < 0.32


def test_questions_of_one_family_count_as_one():
    rows = [(1, [int(number >= 20)], f"family {number // 10}") for number in range(100)]
    together, apart = (result(each).average["m"].drop for each in (rows, [row[:2] for row in rows]))
    assert together.high - together.low > 2 * (apart.high - apart.low)
