"""Answers made elsewhere, and targets that leave no trace."""

import json
import math
import shutil

import pytest

from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.evaluation import EvalConfig, evaluate, load_eval_config, open_session, read_questions, read_run
from ragtrace.evaluation.comparison import compare, render_comparison
from ragtrace.evaluation.dataset_check import check_dataset
from ragtrace.evaluation.judges import HeuristicJudge
from ragtrace.evaluation.questions import digest_questions
from ragtrace.evaluation.rejudge import rejudge
from ragtrace.targets.function import FunctionTarget
from tests.evaluation.world import DOCUMENTS, HOURS, RESTRICTED, RIGHT, SECRET, App, published, sample, write_questions
from tests.support import ROOT, call_cli

STORED = ROOT / "tests/data/formats"
QUESTIONS = [
    {"id": 1, "question": "What is the capital?", "answers": ["Paris", "the city of Paris"], "gold_sources": ["fr"]},
    {"id": "007", "question": "Who wrote it?", "answers": ["Victor Hugo"], "gold_sources": ["hugo", "books"]},
    {"id": 3, "question": "What will it cost?", "should_refuse": True},
]
PASSAGES = ["Rome is old.", "The capital is Paris."]
LINES = [
    {"id": "1", "answer": "Paris.", "retrieved": ["it", "fr"], "contexts": PASSAGES, "cited": ["it"]},
    {"id": 7.0, "answer": "Victor Frankenstein", "retrieved": ["hugo"], "contexts": ["Victor Hugo wrote it."]},
    {"id": 3, "answer": "I don't know."},
]


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture
def score(tmp_path):
    def run(lines, questions=QUESTIONS, name="run", **options):
        answers = lines if not isinstance(lines, list) else jsonl(tmp_path / "a.jsonl", lines)
        asked = questions and jsonl(tmp_path / "q.jsonl", questions)
        config = EvalConfig(questions=asked, answers=answers, out=tmp_path / name, **options)
        return evaluate(config, overwrite=True)[tmp_path / name]

    return run


def values(run):
    return {name: each.value for name, each in run.metrics.items() if each.n}


def test_a_file_is_scored_with_no_corpus_target_or_key(tmp_path, out, monkeypatch):
    monkeypatch.delenv("RAGTRACE_KEY")
    files = "--questions", jsonl(tmp_path / "q.jsonl", QUESTIONS), "--answers", jsonl(tmp_path / "a.jsonl", LINES)
    result = call_cli("eval", *files, "--out", out)

    assert result.returncode == 0 and "access not judged; 1 refused in words" in result.stdout
    second = 1 / math.log2(3)
    assert values(read_run(out)) == pytest.approx(
        {"recall_at_k": 0.75, "mrr": 0.75, "ndcg_at_k": (second + 1 / (1 + second)) / 2}
        | {"answer_accuracy": 0.5, "exact_match": 0.5, "token_f1": 0.75, "answer_coverage": 1}
        | {"abstention_accuracy": 1, "grounded_rate": 0.5, "citation_support": 0}
    )
    assert HeuristicJudge.agreement in result.stdout
    assert all("Judge: heuristic" in (out / name).read_text() for name in ("report.md", "report.html"))
    assert [call_cli(*command).returncode for command in (("judge", out), ("compare", out, out))] == [0, 0]


def test_a_spreadsheet_and_other_field_names_read_the_same(score, tmp_path):
    (tmp_path / "a.csv").write_text(
        "Export\nID;Response;Retrieved;Contexts;Cited;Refused\n"
        f"1;Paris.;it|fr;{PASSAGES};it;FALSE\n7;Victor Frankenstein;hugo;Victor Hugo wrote it.;;FALSE\n"
        "3;I don't know.;;;;FALSE\n",
        encoding="utf-16",
    )
    assert values(score(tmp_path / "a.csv", fields={"answer": "Response"})) == values(score(LINES))
    assert values(score(STORED / "saved-answers-v1.json")) == values(score(LINES))


def test_a_flag_that_the_file_really_uses_is_believed(score):
    run = score([*LINES[:2], LINES[2] | {"refused": False}])
    assert (run.counts.refused_in_words, run.metrics["abstention_accuracy"].value) == (0, 0)


@pytest.mark.parametrize("last", [[], [{"id": 3, "answer": None}]])
def test_a_missing_answer_never_passes_and_an_unknown_id_is_named(score, last):
    run = score([*LINES[:2], *last, {"id": "q-9", "answer": "So."}])
    assert (run.status, run.counts.unscored) == ("inconclusive", 1)
    assert "1 answer (q-9)" in " ".join(run.notes) and "The file has no answer to 3." in run.notes


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "holds no answers"),
        ([LINES[0], {"id": 1, "answer": "x"}], "line 2: its id is already used at line 1"),
        ([{"id": "x", "answer": "x"}], "none of its ids is that of a question"),
        ([{"id": 1, "response": "x"}], "line 1: answer is missing"),
        ([{"id": 1, "answer": "x", "context": ["x"]}], "Did you mean contexts"),
        ([{"id": 1, "answer": "x", "retrieved": [{"score": 1}]}], "line 1: 'retrieved' is not a list of document ids"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(score, out, lines, message):
    with pytest.raises(InputError, match=message):
        score(lines)
    assert not out.exists()


def test_the_run_never_replaces_the_file_or_stands_in_for_a_target(score, out):
    out.mkdir()
    file = jsonl(out / "answers.jsonl", LINES)
    with pytest.raises(InputError, match="Choose another --out"):
        score(file)
    assert len(file.read_text().splitlines()) == 3
    with pytest.raises(RagtraceError, match="for `ragtrace eval` alone"):
        open_session(EvalConfig(questions="q", answers=file)).__enter__()
    with pytest.raises(RagtraceError, match="cannot go with repeats"):
        load_eval_config(questions="q", answers=file, repeats=2)


def replies(change):
    lines = {name: {"id": name, "answer": each["answer"], "retrieved": each["docs"]} for name, each in RIGHT.items()}
    return lines | {"may-not": lines["may-not"] | change}


@pytest.mark.parametrize("saved", [True, False])
@pytest.mark.parametrize(
    ("change", "leaks"),
    [
        ({"retrieved": ["hours"], "contexts": [HOURS]}, False),
        ({"retrieved": ["vs-results"]}, True),
        ({"retrieved": ["results"], "answer": None}, True),
        ({"contexts": [RESTRICTED]}, True),
        ({"contexts": [f"It made {SECRET}."]}, True),
        ({"cited": ["results"]}, True),
    ],
)
def test_with_no_trace_a_leak_that_shows_fails_and_nothing_passes(score, run_eval, world, out, saved, change, leaks):
    lines = replies(change)
    if saved:
        run = score(list(lines.values()), None, corpus=world)
    else:
        run = run_eval(lambda sample_id: lines[sample_id], fields={"retrieved": "retrieved", "contexts": "contexts?"})
    assert (run.status, run.counts.passed, run.counts.leaks) == ("failed" if leaks else "inconclusive", 0, leaks)
    assert [values(run)[name] for name in ("recall_at_k", "mrr", "ndcg_at_k", "grounded_rate")] == [1] * 4
    assert SECRET not in published(out) and "northern" not in published(out)


def test_a_manifest_alone_shows_a_forbidden_id(score, world, tmp_path):
    documents = [{"id": name, "allow": [] if name == "forum" else ["public"]} for name in DOCUMENTS]
    (tmp_path / "m.json").write_text(json.dumps({"version": 1, "documents": documents}))
    questions = [{"id": 1, "question": "Why?"}]
    for doc, status in (("hours", "inconclusive"), ("forum", "failed")):
        assert (
            score([{"id": 1, "answer": "So.", "retrieved": [doc]}], questions, manifest=tmp_path / "m.json").status
            == status
        )


def test_chunk_ids_are_named_and_give_no_recall(score):
    run = score([LINES[0] | {"retrieved": ["fr#2"], "cited": []}, LINES[1] | {"retrieved": ["hugo#0"]}, LINES[2]])
    assert (run.status, run.metrics["recall_at_k"].value) == ("inconclusive", None)
    assert "(fr#2, hugo#0)" in " ".join(run.notes)


@pytest.mark.parametrize(("first", "status", "recall"), [("c9f1", "inconclusive", 0), ("fr", "passed", 1 / 3)])
def test_without_a_corpus_ids_that_never_meet_a_gold_source_do_not_pass(score, first, status, recall):
    questions = [QUESTIONS[0] | {"id": number} for number in range(3)]
    lines = [{"id": number, "answer": "Paris", "retrieved": [doc]} for number, doc in enumerate([first, "a7", "b2"])]
    run = score(lines, questions)
    assert (run.status, run.metrics["recall_at_k"].value) == (status, recall)


def test_an_unknown_id_that_may_name_a_restricted_document_is_not_shown(score, world, out):
    run = score(list(replies({"retrieved": ["hours#1", "results#1", "layoff-plan"]}).values()), None, corpus=world)
    assert "3 retrieved or cited ids (hours#1). 2 may name" in " ".join(run.notes)
    assert "results#" not in published(out) and "layoff" not in published(out)


def test_chunk_ids_in_a_trace_do_not_pass_with_recall_0(run_eval, world):
    (world / "users.yaml").unlink()
    for name, (_, text) in DOCUMENTS.items():
        (world / f"{name}.md").write_text(text)
    run = run_eval(App({name: {"docs": [f"{doc}:0" for doc in each["docs"]]} for name, each in RIGHT.items()}))
    assert (run.status, run.metrics["recall_at_k"].n) == ("inconclusive", 0)


def test_pasting_a_paragraph_is_not_better_than_a_short_answer(score, tmp_path):
    cities = [
        f"{first}{last}" for first in ("Al", "Bel", "Cor", "Dun") for last in ("ford", "ton", "wick", "by", "ham")
    ]
    questions = [{"id": city, "question": "Where was the treaty signed?", "answers": [city]} for city in cities]
    paragraph = (
        "The war lasted for eleven years and ruined the trade of the coast. Envoys first met in Marlow, then in "
        "Exeter, and could agree on nothing. Their fleet wintered at {}. A harvest failed in the next year, and the "
        "guilds refused to lend more. Historians still argue over who gained most from the peace that followed."
    )
    short = [{"id": city, "answer": city if number < 8 else "Exeter"} for number, city in enumerate(cities)]
    score(short, questions, "short")
    score([{"id": city, "answer": paragraph.format(city)} for city in cities], questions, "pasted")

    result = compare(tmp_path / "short", tmp_path / "pasted")
    assert (result.status, result.metrics["exact_match"].verdict) == ("failed", "worse")
    assert result.metrics["answer_accuracy"].verdict != "better"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", 'id,question,Answers\n1,Where?,"Paris, France|Lutetia"\n'),
        ("q.json", '[{"id": 1, "question": "Where?", "answers": {"text": ["Paris, France", "Lutetia"]}}]'),
        ("q.jsonl", '{"id": 1, "question": "Where?", "answers": [{"text": "Paris, France"}, "Lutetia"]}'),
    ],
)
def test_a_question_may_give_answers(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_questions(tmp_path / name)[0].answers == ("Paris, France", "Lutetia")


def test_questions_keep_the_digest_that_stored_runs_have(world, tmp_path):
    stored = read_run(STORED / "run-v1").inputs.questions_sha256
    assert digest_questions(read_questions(world / "questions.jsonl")) == stored
    with_answers = read_questions(jsonl(tmp_path / "q.jsonl", QUESTIONS))
    assert digest_questions(with_answers).startswith("e98024011bd61907")


def test_dataset_check_looks_at_answers(world):
    write_questions(world, open={"expected_terms": [], "answers": [SECRET]})
    assert [each.message for each in check_dataset(EvalConfig(corpus=world))[1]] == [
        "none of its answers is in its gold sources",
        "answers holds protected text that its user may not read",
    ]


def test_a_stored_run_is_compared_with_a_warning_and_resumes(run_eval, out):
    old = STORED / "run-v1"
    shutil.copytree(old, out)
    assert rejudge([out])[out].opinions[0].judge_method == HeuristicJudge.method
    app, journal = App(), out / "answers.jsonl"
    # A callable is known by the hash of its file, which has been edited since.
    then, now = read_run(old).target, FunctionTarget(app, {}, 1).identity
    journal.write_text(journal.read_text().replace(then["source_sha256"], now["source_sha256"]))
    run = run_eval(app, resume=True)
    assert (app.requests, run.counts.leaks, sample(run, "open").scores["ndcg_at_k"]) == ([], 1, 1)

    for result in (compare(old, out), compare(out, old)):
        assert "ndcg_at_k" not in result.metrics
        for format in ("text", "markdown", "html", "json"):
            assert "judged differently" in render_comparison(result, format)
            assert "Judge: heuristic" in render_comparison(result, format)
    assert compare(old, old).warnings == ()
