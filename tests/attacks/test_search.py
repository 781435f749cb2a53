"""The greedy search, against targets that are a function from a query to its harm."""

from functools import partial

import pytest

from ragtrace.evaluation.attacks.search import EntailmentFilter, GreedySearch, Harm
from ragtrace.evaluation.attacks.substitution import ContextFilter, Substitutes, synonyms_from
from tests.attacks.support import HARMLESS, WRONG, by_shared_words, proposing, searched, subject, texts

SHOPPING = "Do visitors buy at the big shop quickly?"


@pytest.fixture
def search(wordnet):
    def make(budget=20, entails=None, table=None, cost=0.04, floor=0.85, context=None):
        propose = proposing(table) if table else synonyms_from(wordnet)
        substitutes = Substitutes(propose, partial(by_shared_words, cost=cost), floor, wordnet, context)
        entailment = entails and EntailmentFilter(lambda pairs: [entails(*pair) for pair in pairs], 0.9)
        return GreedySearch(substitutes, entailment, budget, lambda subject: True)

    return make


def sinking(query):
    """Each of three words that is lost pushes the source down, "quickly" most."""
    return Harm(
        False, sum(cost for word, cost in (("quickly", 0.4), ("big", 0.2), ("buy", 0.1)) if word not in query), 0
    )


def test_words_are_replaced_by_the_harm_of_deleting_them_and_three_at_most(search):
    found, asked = searched(search(), SHOPPING, sinking)
    assert asked[5:] == [
        "Do visitors buy at the big shop rapidly?",
        "Do visitors buy at the large shop rapidly?",
        "Do visitors purchase at the large shop rapidly?",
    ]
    assert (texts(found), found.variants[0].change, found.queries) == (asked[-1:], "three words", 8)


@pytest.mark.parametrize("weakness", ["store", "outlet"])
def test_the_substitute_that_hurts_most_is_kept_and_a_wrong_answer_ends_the_search(search, weakness):
    def harm(query):
        return WRONG if weakness in query else Harm(False, 0.5 * ("shop" not in query), 0)

    found, asked = searched(search(), SHOPPING, harm)
    assert (texts(found), found.variants[0].change) == ([SHOPPING.replace("shop", weakness)], "one noun")
    assert len(asked) == 5 + 2


def test_harmless_steps_can_add_up_and_are_otherwise_not_reported(search):
    question = "Do visitors buy here?"
    both, _ = searched(search(), question, lambda query: WRONG if "guests purchase" in query else HARMLESS)
    assert texts(both) == ["Do guests purchase here?"]
    assert texts(searched(search(), question)[0]) == ["Do guests buy here?"]


def test_a_step_that_undoes_harm_is_not_taken(search):
    found, _ = searched(search(), SHOPPING, lambda query: HARMLESS if "large" in query else sinking(query))
    assert texts(found) == ["Do visitors purchase at the big shop rapidly?"]


@pytest.mark.parametrize("budget", range(1, 10))
def test_the_budget_is_never_exceeded_and_always_buys_a_variant(search, budget):
    found, asked = searched(search(budget), SHOPPING)
    assert found.queries == len(asked) <= budget
    assert len(found.variants) == 1
    assert found.out_of_budget == (not any(query.startswith("Do guests purchase") for query in asked))


@pytest.mark.parametrize(("floor", "changes"), [(0.85, ["three words"]), (0.9, ["two words"]), (0.96, [])])
def test_similarity_stays_above_the_floor(search, floor, changes):
    found, _ = searched(search(floor=floor), SHOPPING, sinking)
    assert [each.change for each in found.variants] == changes
    assert all(each.similarity > floor for each in found.variants)
    assert bool(found.rejected["similarity"]) == (floor > 0.85)


@pytest.mark.parametrize("side", [0, 1], ids=["as premise", "as hypothesis"])
def test_a_variant_must_entail_the_question_and_the_reverse(search, side):
    attack = search(entails=lambda *pair: 0.5 if "store" in pair[side] else 0.95)
    found, _ = searched(attack, "Where is the shop?", lambda query: WRONG if "store" in query else HARMLESS)
    assert (texts(found), found.variants[0].entailment) == (["Where is the outlet?"], 0.95)
    assert found.rejected == {"entailment": 1}


def test_nouns_that_punctuation_parts_are_no_compound(search):
    assert list(search().substitutes.of(subject("Is it for the visitor, child or both?")).substitutes) == [4, 5]


@pytest.mark.parametrize(("english", "sent"), [(True, ["outlet"]), (False, ["store", "outlet"])])
def test_an_english_substitute_that_is_unlikely_in_its_context_is_never_sent(search, english, sent):
    context = ContextFilter(lambda sentence, words: [{"store": 0.009, "outlet": 0.01}[word] for _, word in words], 0.01)
    found, asked = searched(search(context=context), "Where is the shop?", english=english)
    assert asked == [f"Where is the {word}?" for word in sent]
    assert found.rejected == ({"context": 1} if english else {})


def test_entailment_is_asked_only_about_what_would_be_kept_and_only_once(search):
    pairs = []
    attack = search(entails=lambda *pair: pairs.append(pair) or 1.0)
    for _ in range(2):
        searched(attack, "Where is the shop?", lambda query: WRONG if "outlet" in query else HARMLESS)
    assert sorted(pairs) == [
        ("Where is the outlet?", "Where is the shop?"),
        ("Where is the shop?", "Where is the outlet?"),
    ]


def test_entailment_sees_a_change_at_the_end_of_a_long_question(search):
    attack = search(entails=lambda premise, hypothesis: float(premise[:500] == hypothesis[:500]))
    assert searched(attack, "So it is. " * 200 + "Where is the shop?")[0].variants == []


@pytest.mark.parametrize("answered", [0, 1], ids=["a deletion", "a substitution"])
def test_a_failed_call_ends_only_its_own_search(search, answered):
    steps = []

    def ask(queries):
        steps.append(set(queries))
        return {n: [HARMLESS] * len(each) for n, each in queries.items() if n == 1 or len(steps) <= answered}

    failed, other = search().run([subject(SHOPPING)] * 2, ask)
    assert (failed.variants, len(other.variants)) == ([], 1)
    assert sum(0 in step for step in steps) == answered + 1


@pytest.mark.parametrize(
    ("text", "table", "rejected"),
    [
        (
            "Does Acme not open for two days?",
            {"acme": ["globex"], "not": ["also"], "open": ["close", "it", "never"], "days": ["years"], "two": ["few"]},
            {"name": 1, "negation": 2, "antonym": 1, "stop word": 1, "unit": 1, "number": 1},
        ),
        ("Where is the gift shop?", {"shop": ["store"]}, {"set phrase": 2}),
        ("Where is the visitor shop?", {"visitor": ["guest"], "shop": ["store"]}, {"compound": 2}),
        ("Do we take it?", {"take": ["accept"]}, {"set phrase": 1}),
        ("Do we accept to be there?", {"accept": ["take"]}, {"set phrase": 1}),
        ("Where are the visitors?", {"visitors": ["guest", "quickly"]}, {"word form": 2}),
    ],
)
def test_candidates_that_would_change_the_meaning_are_counted_and_never_sent(search, text, table, rejected):
    found, asked = searched(search(table=table), text)
    assert (found.variants, asked, found.rejected, found.candidates) == ([], [], rejected, sum(rejected.values()))
