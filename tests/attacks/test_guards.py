import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragtrace.evaluation.attacks.guards import names_in, protected_words, substitution_fault
from ragtrace.evaluation.attacks.perturbation import Sentence, language_of
from ragtrace.evaluation.questions import Question


@given(st.text())
def test_a_sentence_is_its_text(text):
    assert str(Sentence.of(text)) == text


@pytest.mark.parametrize(
    ("text", "protected"),
    [
        ("Is it 14 characters or twenty-one?", {"14": "number", "characters": "unit", "twenty-one": "number"}),
        ("Is $1,200.50 a month too much?", {"1,200.50": "number", "month": "unit"}),
        ("Why can’t I park without a permit?", {"can’t": "negation", "without": "negation"}),
        ("Does Acme's shop open on monday in May?", {"Acme's": "name", "monday": "name", "May": "name"}),
        ("Globex pays when?", {"Globex": "name"}),
        ("Visitors park where?", {}),
        ("Mail help@example.org about pay_bands", {"help@example.org": "name", "pay_bands": "name"}),
        ("WHEN DOES GLOBEX PAY?", {"GLOBEX": "name"}),
        ("When Does The Globex Shop Open?", {"Globex": "name"}),
        ("Is Maple Room in The Hague?", {"Maple": "name", "Room": "name", "The": "name", "Hague": "name"}),
        (
            "Почему склад в Алматы не работает три дня в марте?",
            {"Алматы": "name", "не": "negation", "три": "number", "дня": "unit", "марте": "name"},
        ),
        ("Часто ли стол стоит у среднего окна?", {}),
    ],
)
def test_numbers_names_negations_and_units_are_protected(text, protected):
    sentence = Sentence.of(text)
    assert {sentence.words[place].text: why for place, why in protected_words(sentence).items()} == protected


def test_a_name_of_the_corpus_is_one_in_lower_case_too():
    names = names_in(["Reset it at Keyhouse. Visitors use the Portal.", "The portal is slow."])
    assert names == {"keyhouse"}
    assert protected_words(Sentence.of("is keyhouse a portal"), names) == {1: "name"}


@pytest.mark.parametrize(
    ("word", "substitute", "fault"),
    [
        ("shop", "store", None),
        ("opens", "shuts", "antonym"),
        ("biggest", "tiniest", "antonym"),
        ("reduced", "increased", "antonym"),
        ("paid", "unpaid", "antonym"),
        ("last", "next", "antonym"),
        ("coming", "previous", "antonym"),
        ("period", "years", "unit"),
        ("several", "three", "number"),
        ("always", "never", "negation"),
        ("payday", "friday", "name"),
        ("shop", "the", "stop word"),
        ("можно", "нельзя", "negation"),
        ("срок", "месяц", "unit"),
        ("новый", "второй", "number"),
        ("полный", "неполный", "antonym"),
        ("склад", "где", "stop word"),
        ("нужно", "необходимо", None),
    ],
)
def test_what_may_not_stand_for_a_word(wordnet, word, substitute, fault):
    assert substitution_fault(word, substitute, wordnet) == fault


@pytest.mark.parametrize(
    ("text", "labels", "language"),
    [
        ("When does Globex Frostline ship?", {}, "en"),
        ("Acme 사무소는 어디인가요?", {}, "ko"),
        ("工厂几点开门？", {}, "zh"),
        ("Когда открыт склад Globex?", {}, "cyrillic script"),
        ("Wie viele Urlaubstage bekomme ich?", {}, "latin script, not English"),
        ("Wie viele?", {"Language": "DE"}, "de"),
        ("SSO MFA faq", {"lang": "en_GB"}, "en"),
    ],
)
def test_a_language_is_named(text, labels, language):
    assert language_of(Question("q", text, metadata=labels)) == language
