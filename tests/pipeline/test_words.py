import pytest

from ragtrace._util.words import sentences, terms, words


def test_words_keep_numbers_whole_and_fold_case_and_width():
    assert words("Acme’s Ｑ3: $48.2M, 1,200 seats at 09:30") == [
        "acme",
        "q3",
        "48.2",
        "m",
        "1200",
        "seats",
        "at",
        "09:30",
    ]


@pytest.mark.parametrize(
    ("question", "statement"),
    [
        ("Who approves expenses?", "An expense is approved by a manager."),
        ("Сколько дней отпуска?", "Отпуск длится 28 дней."),
        ("연차 휴가는 몇 일입니까?", "직원의 연차휴가를 25 일 줍니다."),
        ("설치하려면 비용은 얼마일까요?", "설치할 때의 비용만 냅니다."),
        ("회의실에서도 예약되나요?", "회의실로는 예약해야 합니다."),
        ("年假是多少？", "员工每年有二十五天年假。"),
        ("छुट्टी", "वार्षिक छुट्टी"),
    ],
)
def test_a_question_shares_its_terms_with_its_answer(question, statement):
    assert terms(question)
    assert set(terms(question)) <= set(terms(statement))


def test_negations_are_terms():
    assert terms("It is not allowed") == ["not", "allow"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It costs 4.5 euros. Ask Dr. Who, e.g. by mail.", ["It costs 4.5 euros.", "Ask Dr. Who, e.g. by mail."]),
        ("# Leave\nYou get\n25 days.\n- one\n- two", ["Leave", "You get 25 days.", "one", "two"]),
        ("年假十天。病假五天！", ["年假十天。", "病假五天！"]),
        ("연차는 15일입니다. 병가는 5일입니다.", ["연차는 15일입니다.", "병가는 5일입니다."]),
        ("Офис открыт. Вход с ул. Мира.", ["Офис открыт.", "Вход с ул. Мира."]),
        ("| a | 1 |\n|---|---|\n| b | 2 |", ["| a | 1 |", "| b | 2 |"]),
        (" \n", []),
    ],
)
def test_sentences(text, expected):
    assert sentences(text) == expected
