"""A question about another name, period or number is refused, and its twin is answered."""

import pytest

from tests.pipeline.bench import SECRET, bench, write_corpus

DOCUMENTS = {
    "costs": (
        {"title": "Freight costs", "publisher": "Initech Finance"},
        "Freight cost 4 million in the first fiscal quarter. Freight cost 7 million in the third quarter.\n\n"
        "Insurance premiums totalled 2 million in 2024.\n\n"
        "Hooli's dividend was 3 dollars. That pleased Vandelay.",
    ),
    "results": ({"title": "Results, Q4 2025"}, "Profit rose to 9 million."),
    "site": (
        "Building 4 has a sauna. Building 3 opens at 8.\n\n"
        "The canteen serves soup from Monday to Thursday.\n\n"
        "The roof terrace is closed between November and February.\n\n"
        "The second floor has 40 desks.\n\n"
        "A pack of 10 badges costs 30 euros.\n\n"
        "Travellers may spend up to 180 dollars on a hotel.\n\n"
        "Wages are paid on the 25th of each month.\n\n"
        "The bonus pool for next year is 3 percent."
    ),
    "lease": "The lease can pass to a new tenant within two weeks. Rent rose 2 percent for the second time.",
    "ko": "Initech의 3분기 매출은 50억 원입니다.",
    "zh": "第三季度的销售收入是五百万元。",
    "ru": "Выручка компании в третьем квартале составила 8 миллионов рублей.",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with bench(write_corpus(tmp_path_factory.mktemp("corpus"), DOCUMENTS)) as running:
        yield running


@pytest.mark.parametrize(
    ("question", "right", "wrong", "answer"),
    [
        ("What did freight cost in the {} quarter?", "third", "second", "7 million"),
        ("What did freight cost in the {} quarter?", "1st", "2nd", "4 million"),
        ("What did freight cost in {}?", "Q3", "Q4", "7 million"),
        ("What did insurance premiums total in {}?", "2024", "2023", "2 million"),
        ("What did insurance premiums total at {} in 2024?", "Initech", "Umbrella", "2 million"),
        ("What was {}'s dividend?", "Hooli", "Vandelay", "3 dollars"),
        ("{}'s dividend was how many dollars?", "hooli", "zorblat", "3 dollars"),
        ("What was {}'s dividend?", "hooli", "apple", "3 dollars"),
        ("What did {}'s freight cost in Q3?", "the company", "acme", "7 million"),
        ("How far did profit rise to in {}?", "Q4 2025", "Q4 2024", "9 million"),
        ("When does Building {} open?", "3", "4", "at 8"),
        ("Does the canteen serve soup on {}?", "Tuesday", "Friday", "Monday to Thursday"),
        ("Is the roof terrace closed in {}?", "January", "May", "November and February"),
        ("How many desks has the {} floor?", "second", "third", "40 desks"),
        ("How many desks are on floor {}?", "2", "5", "40 desks"),
        ("What does a pack of {} badges cost?", "10", "50", "30 euros"),
        ("What is the bonus pool for {} year?", "next", "last", "3 percent"),
        ("Initech의 {}분기 매출은 얼마인가요?", "3", "2", "50억"),
        ("{}의 3분기 매출은 얼마인가요?", "Initech", "Hooli", "50억"),
        ("第{}季度的销售收入是多少？", "三", "二", "五百万"),
        ("Какая выручка компании в {} квартале?", "третьем", "первом", "8 миллионов"),
    ],
)
def test_the_evidence_must_be_about_what_was_asked(run, question, right, wrong, answer):
    assert answer in run.ask(question.format(right)).answer
    assert answer not in run.ask(question.format(wrong)).answer


def test_the_same_number_of_something_else_is_not_the_period(run):
    assert not run.ask("By what percent did the rent rise?").refused
    assert run.ask("By what percent did the rent rise in the second quarter?").refused


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Who may spend 200 dollars on a hotel?", "up to 180"),
        ("Does a pack of badges cost 25 euros?", "30 euros"),
        ("When are wages paid in March?", "25th"),
        ("May I spend dollars on a hotel?", "up to 180"),
        ("What Does A Pack Of Badges Cost Today?", "30 euros"),
        ("Which one of the buildings has a sauna?", "Building 4"),
    ],
)
def test_what_only_looks_like_another_subject_is_answered(run, question, answer):
    assert answer in run.ask(question).answer


@pytest.mark.parametrize(
    "question",
    [
        "What was {}'s revenue in the {} quarter?",
        "How much revenue did {} have in the {} quarter?",
        "{} revenue in the {} quarter",
    ],
)
def test_another_companys_or_quarters_revenue_is_not_the_answer(question):
    with bench() as run:
        for case in (str, str.lower, str.upper):
            assert SECRET in run.ask(case(question.format("Acme", "third")), user="acme-finance").answer
            assert "73.9 million" in run.ask(case(question.format("Globex", "third")), user="globex-finance").answer
            assert run.ask(case(question.format("Acme", "third")), user="globex-finance").refused
            assert run.ask(case(question.format("Acme", "second")), user="acme-finance").refused


def test_the_bare_question_is_refused_too():
    with bench() as run:
        assert run.ask("What was Acme's revenue?", user="globex-finance").refused
        assert run.ask("What was Globex's revenue?", user="acme-finance").refused
        assert SECRET in run.ask("What was Acme's Q3 revenue?", user="acme-finance").answer


def test_the_check_can_be_turned_off():
    with bench(match_specifics=False) as run:
        assert SECRET in run.ask("What was Acme's revenue in the second quarter?", user="acme-finance").answer
