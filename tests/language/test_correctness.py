import pytest

from ragtrace.evaluation.judges import Case, HeuristicJudge, answer_overlap, read_grade

WHO, LONG = "Who created the agency?", "How long does the warranty last?"
PARAGRAPH = (
    "Concern about pollution grew through the sixties, as rivers burned and smog covered the cities. "
    "Congress held hearings and passed several laws. Richard Nixon proposed a single body in a message that summer. "
    "It opened in December, with offices drawn from five departments."
)


def correct(question, answer, *golds, **labels):
    return HeuristicJudge().grade(Case(question, answer, answers=golds, **labels)).correct


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("the Beatles", "Beatles", "the Rolling Stones"),
        ("José Martí", "Jose Marti", "Jose Mourinho"),
        ("Richard Nixon", "It was Nixon who signed the order.", "Pat Nixon"),
        ("President Richard Nixon", "Richard M. Nixon", "President Ford"),
        ("Hugh S. Johnson", "Hugh Samuel Johnson", "Hugh Grant and Boris Johnson"),
        ("Harvard University", "Harvard", "the university"),
        ("Key West, Florida", "Key West", "Miami, Florida"),
        ("United Kingdom", "the UK", "the United States"),
        ("US", "the United States", "Canada"),
        ("copper (Cu)", "Copper.", "iron"),
        ("25 days", "twenty-five days", "25 weeks"),
        ("25 days", "25", "twenty days"),
        ("1,205", "one thousand two hundred and five", "two hundred and five"),
        ("fourth season", "season 4", "season 14"),
        ("48.2 million dollars", "$48,200,000", "48.2 dollars"),
        ("31.7 percent", "31.7%", "317%"),
        ("4 degrees", "four degrees", "-4"),
        ("May 25, 1977", "on the 25th of May 1977", "May 26, 1977"),
        ("25 May 1977", "1977-05-25", "25 June 1977"),
        ("Dec. 3, 1999", "03.12.1999", "03/12/1999"),
        ("November 8, 1968", "in 1968", "September 1968"),
        ("no", "No, they may not.", "Yes, there is no doubt."),
        ("два дня", "за 2 дня", "за три дня"),
        ("Москва", "В Москве.", "В Казани."),
        ("25天", "一共二十五天", "一共十五天"),
        ("서울", "서울입니다.", "부산입니다."),
    ],
)
def test_a_short_answer_is_found_in_another_form(gold, right, wrong):
    assert (correct("What is it?", right, gold), correct("What is it?", wrong, gold)) == (True, False)


def test_any_answer_is_enough_but_every_term_is_needed():
    assert correct(WHO, "Congress.", "Nixon", "Congress") is True
    assert correct(WHO, "Congress.", "Nixon", "Congress", expected_terms=("1970",)) is False
    assert correct(WHO, "Congress.") is None


def test_a_denial_covers_a_gold_within_the_denied_one_but_no_other():
    assert correct("Where?", "It is not Key West, Florida.", "Key West, Florida", "Florida") is False
    assert correct("Where?", "It is Maine, not Florida.", "Maine", "Florida") is True


@pytest.fixture(params=["answers", "expected_terms", "reference"])
def labelled(request):
    def grade(question, answer, gold, context=None):
        label = {request.param: gold if request.param == "reference" else (gold,)}
        return HeuristicJudge().grade(Case(question, answer, context=context, **label)).correct

    return grade


@pytest.mark.parametrize(
    ("question", "gold", "form"),
    [
        *(
            (WHO, "Richard Nixon", form)
            for form in (
                "It is not {}.",
                "It wasn't {}",
                "Not {} but Gerald Ford.",
                "The answer is definitely not **{}**.",
                "Gerald Ford, not {}.",
                "It was Ford rather than {}.",
                "I don't think it was {}.",
                "The agency was not set up by {}.",
                "{} did not create it.",
                "{} is the wrong answer.",
                "Many people think it was {}, but it was Ford.",
                "It was {0}. Actually, it was not {0}.",
                "Neither Ford nor {}.",
            )
        ),
        (LONG, "36 months", "The warranty does not last {}."),
        ("Who left?", "The Who", "It is not {}."),
        ("Where is it?", "in the north", "It is not {}."),
        ("Где склад?", "Алматы", "Не в {}, а в Астане."),
        ("工厂在哪里？", "深圳", "不是{}，而是北京。"),
        ("사무소는 어디인가요?", "서울", "{}이 아니라 부산입니다."),
    ],
)
def test_a_denied_gold_is_wrong(labelled, question, gold, form):
    assert (labelled(question, gold, gold), labelled(question, form.format(gold), gold)) == (True, False)


@pytest.mark.parametrize(
    ("question", "gold", "answer"),
    [
        (WHO, "Richard Nixon", "Not Ford but Richard Nixon."),
        (WHO, "Richard Nixon", "Richard Nixon, not Ford."),
        (WHO, "Richard Nixon", "No, it was Richard Nixon."),
        (WHO, "Richard Nixon", "I'm not sure, but I think it was Richard Nixon."),
        (WHO, "Richard Nixon", "None other than Richard Nixon."),
        (WHO, "Richard Nixon", "Richard Nixon created it. Richard Nixon did not like its cost."),
        (LONG, "36 months", "It lasts 36 months and cannot be extended."),
        (LONG, "36 months", "It lasts no more than 36 months."),
        (LONG, "36 months", "Claims are not accepted after 36 months."),
        (LONG, "36 months", "Customers who are not resellers get 36 months."),
        (LONG, "36 months", "It lasts 36 months, or 3 years."),
        ("What does the warranty exclude?", "rust", "It does not cover rust."),
        ("Сколько ждать?", "5 дней", "Не более 5 дней."),
    ],
)
def test_an_unrelated_negation_does_no_harm(labelled, question, gold, answer):
    assert labelled(question, answer, gold) is True


def test_a_sentence_that_repeats_the_question_says_yes_or_no():
    question, answer = "Can contractors approve invoices?", "Contractors may not approve invoices."
    assert (correct(question, answer, "No"), correct(question, answer, "Yes")) == (True, False)


@pytest.mark.parametrize(
    ("question", "gold", "answer"),
    [
        (WHO, "Richard Nixon", PARAGRAPH),
        (WHO, "Richard Nixon", "Kennedy, Johnson, Richard Nixon, Ford, Carter"),
        (WHO, "Richard Nixon", "Kennedy, Richard Nixon, Ford"),
        (WHO, "Richard Nixon", "It was either Richard Nixon or Gerald Ford."),
        (WHO, "Richard Nixon", "Candidates:\n- Kennedy\n- Johnson\n- Richard Nixon\n- Ford"),
        (WHO, "Richard Nixon", "Maybe Ford. Maybe Richard Nixon. Maybe Carter."),
        (LONG, "36 months", "12, 24, 36 months, 48 months"),
        ("When was it created?", "1970", "It was created in 1969, 1970 or 1971."),
        ("工厂在哪里？", "深圳", "北京、上海、深圳、广州"),
    ],
)
def test_a_paragraph_or_a_list_of_candidates_is_no_answer(labelled, question, gold, answer):
    assert labelled(question, answer, gold) is False


def test_a_short_paragraph_is_known_as_pasted_from_the_context(labelled):
    pasted = "Richard Nixon founded the body by order. It opened in December. Its staff came from five departments."
    assert labelled(WHO, pasted, "Richard Nixon", context=(pasted,)) is False
    assert labelled(WHO, pasted.partition(". ")[0], "Richard Nixon", context=(pasted,)) is True


@pytest.mark.parametrize(
    ("question", "gold", "answer"),
    [
        (
            WHO,
            "Richard Nixon",
            "Great question! Concern about pollution was growing at the time. In response, President Richard Nixon "
            "set up the agency by executive order in 1970. Congress approved it later that year. Hope this helps!",
        ),
        (WHO, "Richard Nixon", f"The agency was created by Richard Nixon. {PARAGRAPH}"),
        (WHO, "Richard Nixon", "It was created by Richard Nixon and William Ruckelshaus."),
        ("Where is the office?", "Austin", "Austin, Texas, USA"),
        ("What are the covered parts?", "pump", "The frame, the pump, the handle and the forks."),
    ],
)
def test_a_chatty_answer_is_right(labelled, question, gold, answer):
    assert labelled(question, answer, gold) is True


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The warranty lasts 36 months from delivery. I hope this helps!", True),
        ("The warranty does not last 36 months from delivery.", False),
        ("The warranty lasts 24 months from delivery.", False),
    ],
)
def test_a_reference_sentence_must_be_backed_by_the_answer(answer, expected):
    reference = "The Acme warranty lasts 36 months from delivery."
    assert correct("How long does the Acme warranty last?", answer, reference=reference) is expected


@pytest.mark.parametrize(
    ("answer", "golds", "exact", "f1"),
    [
        ("The Beatles! [1]", ["Wings", "beatles"], True, 1),
        ("Richard Milhous Nixon", ["Richard Nixon", "Nixon"], False, 0.8),
        ("25", ["2.5"], False, 0),
        ("4", ["-4"], False, 0),
        ("在深圳。", ["深圳"], False, 0.8),
        ("A", ["a"], True, 1),
        ("", ["."], False, 0),
        ("x", [], False, 0),
    ],
)
def test_exact_match_and_f1(answer, golds, exact, f1):
    assert answer_overlap(answer, golds) == (exact, pytest.approx(f1))


def test_a_model_must_grade_correctness_by_answers_alone():
    case = Case("q", "a", answers=("a",))
    assert (read_grade('{"correct": true}', case).correct, read_grade('{"grounded": true}', case)) == (True, None)


def test_a_case_without_answers_keeps_the_digest_of_its_saved_grade():
    saved = "Case(question='q', answer='a', expected_terms=(), reference=None, context=None, cited=None)"
    assert repr(Case("q", "a")) == saved
    assert repr(Case("q", "a", answers=("a",))) != repr(Case("q", "a", answers=("b",)))
