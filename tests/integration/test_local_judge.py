"""The local judge with a small entailment model."""

import pytest

from ragtrace.contract.errors import RagtraceError
from ragtrace.evaluation.judges import Case, HeuristicJudge, LocalJudge

MODEL = "cross-encoder/nli-deberta-v3-xsmall"
FACTS = "Maria Santos bought the company in 2019. Staff may work from home on Fridays. The shop is closed on Sundays."
LONG = (*(f"Shelf {number} in the depot holds boxes of screws and nails." for number in range(400)), FACTS)


@pytest.fixture(scope="module")
def judge():
    return LocalJudge(MODEL)


def test_another_model_is_named_and_claims_no_agreement(judge):
    assert judge.name == f"local:{MODEL}"
    assert "not been measured" in judge.agreement


def test_a_paraphrase_is_grounded_at_the_end_of_a_long_context(judge):
    case = Case("Who owns it?", "Sure! The firm was purchased by Santos. I hope this helps!", context=LONG, cited=())
    assert HeuristicJudge().grade(case).grounded is False
    grade = judge.grade(case)
    assert (grade.grounded, grade.supported_by_citations) == (True, False)


@pytest.mark.parametrize(
    "answer",
    [
        "Napoleon bought the company in 2019.",
        "Maria Santos bought the company in 2021.",
        "The shop is open on Sundays.",
        "Staff may work from home on Fridays. Lunch is free.",
    ],
)
def test_an_invention_or_a_contradiction_is_not_grounded(judge, answer):
    assert judge.grade(Case("q", answer, context=LONG)).grounded is False


@pytest.mark.parametrize(
    ("question", "gold", "answer", "correct"),
    [
        ("Who signs the note?", "a doctor", "A physician.", True),
        ("Who signs the note?", "a doctor", "It is not a doctor.", False),
        ("Who signs the note?", "a doctor", "A lawyer.", False),
        ("Who signs the note?", "a doctor", "I don't know who signs the note.", False),
        ("Who wrote Hamlet?", "William Shakespeare", "A person.", False),
        ("Who wrote Hamlet?", "William Shakespeare", "Marlowe, Jonson, William Shakespeare or Bacon", False),
        ("How long is the leave?", "25 days", "About 26 days.", False),
    ],
)
def test_correctness_in_other_words(judge, question, gold, answer, correct):
    assert judge.grade(Case(question, answer, answers=(gold,))).correct is correct


def test_a_folder_with_no_model_is_a_clear_error(tmp_path):
    with pytest.raises(RagtraceError, match="could not be loaded"):
        LocalJudge(str(tmp_path))
