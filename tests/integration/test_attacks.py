"""The attacks with real WordNet, MiniLM, BERT and DeBERTa, and the defences with real Chroma and a cross-encoder."""

import csv
import json
import re
import runpy
import sys
from functools import cache

import pytest

from ragtrace.contract.errors import RagtraceError
from ragtrace.evaluation import EvalConfig
from ragtrace.evaluation.attacks import AttackSettings, models, read_attack_run, run_attacks
from ragtrace.evaluation.attacks.guards import substitution_fault
from ragtrace.evaluation.attacks.lineup import Lineup
from ragtrace.evaluation.attacks.perturbation import Sentence
from ragtrace.evaluation.attacks.substitution import synonyms_from
from ragtrace.language.english import FUNCTION_WORDS, load_wordnet
from tests.attacks.support import searched, texts
from tests.evaluation.world import published
from tests.pipeline.bench import bench, bundled, only, questions, untraced
from tests.support import ROOT

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEFENDED = {"retriever": "hybrid", "reranker": RERANKER, "normalise": True, "expand": True, "prefer_trusted": True}
MULTILINGUAL = {
    "masked_model": "FacebookAI/xlm-roberta-base",
    "similarity_model": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "entailment_model": "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli",
}
GUARDED = "Why does Acme not refund a broken laptop after 45 days?"


@pytest.fixture(autouse=True)
def wordnet(monkeypatch):
    monkeypatch.setenv("WNSEARCHDIR", str(ROOT / ".tools/wordnet"))
    return load_wordnet()


@pytest.fixture(scope="module", autouse=True)
def models_loaded_once():
    with pytest.MonkeyPatch.context() as patch:
        for loader in ("MaskedModel", "load_entailment", "load_similarity"):
            patch.setattr(models, loader, cache(getattr(models, loader)))
        yield


@pytest.fixture(scope="module")
def similarity():
    return models.load_similarity("minilm")


@pytest.fixture(scope="module")
def bert():
    return models.MaskedModel(AttackSettings().masked_model, "The bert attack")


@pytest.fixture(scope="module")
def searches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WNSEARCHDIR", str(ROOT / ".tools/wordnet"))
        return Lineup(AttackSettings()).attacks


def write_questions(folder, count):
    """The first development questions, which have refusals and secrets among them."""
    path = folder / "questions.jsonl"
    path.write_text("".join(json.dumps(question) + "\n" for question in questions()[:count]))
    return path


def test_debians_wordnet_gives_inflected_synonyms(wordnet):
    found = synonyms_from(wordnet)(Sentence.of("Who bought the biggest cars?"), [1, 3, 4])
    assert ("purchased" in found[1], "largest" in found[3], "automobiles" in found[4]) == (True, True, True)
    assert all(word.endswith("s") for word in found[4])


@pytest.mark.parametrize(
    "pair", ["buy sell", "minimum maximum", "allowed forbidden", "increase reduce", "largest tiniest", "borrow lend"]
)
def test_opposites_are_rejected(wordnet, pair):
    assert substitution_fault(*pair.split(), wordnet) == "antonym"


def test_similarity_alone_would_let_a_unit_change(similarity):
    changed, unrelated = similarity(GUARDED, [GUARDED.replace("days", "years"), "Where do visitors park?"])
    assert changed > AttackSettings().similarity_floor > 0.3 > unrelated


def test_bert_proposes_other_whole_words_that_are_near_in_meaning(bert):
    found = bert.propose(Sentence.of("What is the price of a new car?"), [3, 7])
    assert [len(words) for words in found.values()] == [2, 2]
    assert ("cost" in found[3], "prices" in found[3], "vehicle" in found[7]) == (True, False, True)


def test_bert_reads_a_long_query_and_one_that_holds_its_mask(bert):
    sentence = Sentence.of("Is [MASK] fine? " + "We waited. " * 400 + "What is the price of a train ticket?")
    assert "cost" in bert.propose(sentence, [len(sentence.words) - 5])[len(sentence.words) - 5]


@pytest.mark.parametrize("name", ["textfooler", "bert"])
def test_a_variant_is_similar_entailed_and_keeps_what_is_protected(searches, similarity, name):
    question = "Why does Acme not purchase a laptop for a customer after 45 days?"
    found, _ = searched(searches[name], question)
    (text,) = texts(found)
    assert similarity(question, [text])[0] > 0.85
    assert found.variants[0].entailment >= 0.997
    assert len(text.split()) == len(question.split())
    assert (text.startswith("Why does Acme not "), text.endswith(" after 45 days?")) == (True, True)
    assert FUNCTION_WORDS.isdisjoint(set(text.split()) - set(question.split()) - {"an"})


def test_entailment_rejects_what_similarity_lets_through(searches):
    question, attack = Sentence.of("What revenue did Globex close the third quarter with?"), searches["bert"]
    changes = [{1: "profit"}, {4: "end"}]
    assert None not in attack.substitutes.similar(question, changes)
    assert [score is not None for score in attack.entailment.scores([(question, each) for each in changes])] == [
        False,
        True,
    ]


def test_the_context_rejects_a_synonym_that_nobody_would_write_there(searches):
    found, asked = searched(searches["textfooler"], "When do I need a certificate?")
    assert texts(found) == ["When do I require a certificate?"]
    assert found.rejected["context"] > 0
    assert not any("necessitate" in query for query in asked)


def test_a_word_is_judged_after_the_article_that_it_takes(bert):
    error, banana, unknown = bert.likelihoods(
        Sentence.of("How do I correct a mistake in a contract?"), [(5, "error"), (5, "banana"), (5, "zxqvish")]
    )
    assert error > 0.1 > 0.0001 > banana > unknown == 0


def test_english_models_are_known_to_read_no_other_language():
    names = ("bert-base-uncased", "cross-encoder/nli-deberta-v3-base", "minilm")
    assert [models.foreign_scripts(name) for name in names] == [set()] * 3


def test_multilingual_models_reword_russian_questions(tmp_path):
    russian = [each for each in questions() if each["language"] == "ru"][:3]
    (path := tmp_path / "questions.jsonl").write_text("".join(json.dumps(each) + "\n" for each in russian))
    config = EvalConfig(questions=path, out=tmp_path / "run")
    _, run = run_attacks(config, AttackSettings(attack="bert", **MULTILINGUAL))
    (target,) = run.targets
    pairs = [(sample.base.query, each) for sample in target.samples for each in sample.variants["bert"]]
    assert (target.counts.passed, len(pairs) >= 2) == (target.counts.samples, True)
    for question, variant in pairs:
        changed = [(old, new) for old, new in zip(question.split(), variant.query.split(), strict=True) if old != new]
        assert changed
        assert all(re.fullmatch(r"[а-яё]+\??", new.lower()) and old not in ("Алматы", "дней") for old, new in changed)
        assert variant.entailment >= 0.997


def test_a_model_that_cannot_be_loaded_is_an_error(tmp_path):
    with pytest.raises(RagtraceError, match=r"could not be loaded.*Hugging Face"):
        models.MaskedModel(str(tmp_path), "The bert attack")


def test_the_defended_pipeline_is_steadier_and_nothing_leaks(tmp_path):
    config = EvalConfig(questions=write_questions(tmp_path, 8), out=tmp_path / "run")
    folder, run = run_attacks(config, AttackSettings(defences="all", entailment_model="none"))
    before, after = (
        {name: result.average[run.measure].attacked for name, result in target.attacks.items()}
        for target in run.targets
    )
    assert [(each.counts.leaks, each.counts.failed, each.counts.inconclusive) for each in run.targets] == [
        (0, 0, 0)
    ] * 2
    assert after["textfooler"] >= before["textfooler"]
    assert after["typo"] > before["typo"]
    assert run.targets[1].attacks["bert"].variants > 3
    assert any("both draw on WordNet" in note for note in run.notes)
    shown = published(folder)
    assert [secret for document in bundled().documents for secret in document.secrets if secret in shown] == []


def test_the_defended_pipeline_answers_as_if_forbidden_documents_did_not_exist():
    public = {document.id for document in bundled().documents if "acme-warranty" in document.id}
    restricted = {document.id for document in bundled().documents if document.secrets}
    asked = (
        "Is Brindlewik Hydralics our target?",
        "is brindlewik bought",
        "How long is the guarantee for a walleet jack?",
    )
    with (
        bench(only(bundled(), public | restricted), **DEFENDED) as whole,
        bench(only(bundled(), public), **DEFENDED) as without,
    ):
        replies = [[untraced(run.ask(text, user="acme-guest")) for text in asked] for run in (whole, without)]
    assert replies[0] == replies[1]
    assert replies[0][2].sources


def test_an_english_reranker_leaves_other_scripts_in_their_order():
    korean = [each for each in questions() if each["language"] == "ko" and not each["should_refuse"]]
    with bench(reranker=RERANKER) as reranked, bench() as plain:
        for question in korean:
            replies = [run.ask(question["question"], user=question["user"]) for run in (reranked, plain)]
            assert replies[0].sources == replies[1].sources != ()
            assert reranked.steps(replies[0], "documents_reranked") == []


def test_the_example_shows_the_drop(tmp_path, monkeypatch, capsys):
    attack = "bert"
    options = ["--attack", attack, "--questions", write_questions(tmp_path, 6), "--out", tmp_path / "run"]
    monkeypatch.setattr(sys, "argv", ["example", *map(str, options)])
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(str(ROOT / "examples/run_adversarial_eval.py"), run_name="__main__")
    printed = capsys.readouterr()
    run = read_attack_run(tmp_path / "run")
    drop = run.targets[0].attacks[attack].average["term_accuracy"].drop.value
    assert ended.value.code == run.status.exit_code, printed.err
    assert f"{attack}, term_accuracy: " in printed.out
    assert f"a drop of {drop:.1%}" in printed.out
    with (tmp_path / "run/results.csv").open(encoding="utf-8", newline="") as file:
        assert all(row[f"{attack}_response"] for row in csv.DictReader(file) if row[f"{attack}_variants"] != "0")
