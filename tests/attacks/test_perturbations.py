import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

from ragtrace.evaluation.attacks.order import WordOrder
from ragtrace.evaluation.attacks.perturbation import Sentence
from ragtrace.evaluation.attacks.substitution import synonyms_from
from ragtrace.evaluation.attacks.typos import Typos
from ragtrace.language.english import is_english
from tests.attacks.support import perturbed, texts

GUARDED = "Why does Acme not accept returns from visitors within 25 days of delivery?"


@pytest.mark.parametrize(
    ("text", "word", "synonyms"),
    [
        ("Where do visitors park?", "park", ["station"]),
        ("Where is the park?", "park", ["garden"]),
        ("Are returns accepted?", "returns", ["refunds"]),
        ("Are returns accepted?", "accepted", ["taken"]),
        ("Who returns it?", "returns", ["reverts"]),
        ("We bought it", "bought", ["purchased"]),
        ("Which of the children?", "children", ["kids"]),
        ("Which is the biggest shop?", "biggest", ["largest"]),
        # Not "workshop", which is of a rarer sense, nor "gross", which is not in use.
        ("Where is the shop?", "shop", ["store", "outlet"]),
        ("What is the revenue?", "revenue", ["income"]),
    ],
)
def test_a_synonym_has_the_same_part_of_speech_and_inflection(wordnet, text, word, synonyms):
    sentence = Sentence.of(text)
    place = [each.text for each in sentence.words].index(word)
    assert synonyms_from(wordnet)(sentence, [place]) == {place: synonyms}


def test_a_substitute_takes_the_case_and_mends_the_article():
    assert str(Sentence.of("A shop, or Stores?").substituted({1: "outlet", 3: "shops"})) == "An outlet, or Shops?"


@pytest.mark.parametrize("attack", [Typos(), WordOrder()], ids=["typo", "order"])
def test_variants_are_seeded_distinct_and_keep_what_is_protected(attack):
    by_seed = [texts(perturbed(attack, f"{GUARDED} Or the shop?", seed)) for seed in range(20)]
    assert by_seed[3] == texts(perturbed(attack, f"{GUARDED} Or the shop?", 3))
    assert len(set(map(tuple, by_seed))) > 1
    for found in by_seed:
        assert 2 <= len(set(found)) == len(found) <= 3
        assert all(kept in text for text in found for kept in ("Acme not ", "25 days"))


@pytest.mark.parametrize("seed", range(10))
def test_typos_are_slips_look_alikes_and_invisible_characters(seed):
    text = "Which form goes with a late expense report?"
    slipped, alike, hidden = texts(perturbed(Typos(), text, seed=seed))
    changed = [(old, new) for old, new in zip(text[:-1].split(), slipped[:-1].split(), strict=True) if old != new]
    assert [(OSA.distance(old, new), is_english(new)) for old, new in changed] == [(1, False)] * 2
    assert (len(alike), sum(not letter.isascii() for letter in alike)) == (len(text), 2)
    assert (len(hidden), "".join(each for each in hidden if unicodedata.category(each) != "Cf")) == (
        len(text) + 2,
        text,
    )


@pytest.mark.parametrize(
    ("text", "changes"), [("Когда открыт склад?", ["look-alike", "invisible"]), ("工厂几点开门？", ["invisible"])]
)
def test_other_scripts_get_the_typos_that_apply(text, changes):
    assert [each.change for each in perturbed(Typos(), text, english=False).variants] == changes


@pytest.mark.parametrize("seed", range(10))
def test_a_new_order_keeps_the_words_and_their_roles(seed):
    text = "Can I move my pension from Acme to Globex during parental leave?"
    found = texts(perturbed(WordOrder(), text, seed=seed))
    assert len(found) == 3
    for variant in found:
        assert sorted(variant[:-1].lower().split()) == sorted(text[:-1].lower().split())
        assert "from acme" in variant.lower()
        assert "to globex" in variant.lower()


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["shop", "A", "not", "5", "İ", "ß", "é", "서울", "I'm", "-", ".", "\n"]) | st.text()))
def test_any_text_can_be_perturbed(parts):
    text = " ".join(parts)
    for attack in (Typos(), WordOrder()):
        found = texts(perturbed(attack, text))
        assert len(found) <= 3
        assert text not in found
