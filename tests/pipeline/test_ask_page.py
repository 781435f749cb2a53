"""What the Ask page says beside an answer, which questions it offers, and what it keeps."""

import json
from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient

from ragtrace._util.bundled import bundled_folder
from ragtrace.demo.examples import read_examples
from ragtrace.pipeline import load_pipeline_config
from ragtrace.pipeline.app import create_app, exporting_pipeline
from ragtrace.pipeline.ask import add_ask
from ragtrace.pipeline.assistant import Assistant
from tests.console.support import LOOPBACK, text
from tests.pipeline.bench import RESULTS, REVENUE, SECRET, bench, bundled, write_corpus

WARNINGS = {"poisoned": "Do not act on this", "stale": "may be out of date", "untrusted": "Confirm this answer"}
LOCKERS = {"question": "What do lockers cost?"}


@contextmanager
def asking(corpus=None, **settings):
    with bench(corpus, **settings) as run:
        app = create_app(run.pipeline)
        add_ask(app, run.pipeline, LOOPBACK)
        yield run, TestClient(app, base_url="http://127.0.0.1")


@pytest.mark.parametrize(
    ("labels", "warned"),
    [
        ({"trusted": True}, []),
        ({"trusted": False}, ["untrusted"]),
        ({}, ["untrusted"]),
        ({"trusted": True, "tags": ["stale"]}, ["stale"]),
        ({"trusted": True, "review_status": "superseded"}, ["stale"]),
        ({"trusted": False, "tags": ["poison"]}, ["poisoned"]),
    ],
)
def test_a_warning_stands_beside_an_answer_that_rests_on_a_doubtful_source(tmp_path, labels, warned):
    documents = {
        "price": (labels, "Lockers cost 5 euros."),
        "uncited": ({"trusted": True, "tags": ["poison"]}, "Paint the lockers."),
    }
    with asking(write_corpus(tmp_path, documents), trust="all") as (_, client):
        said = text(client.post("/", data=LOCKERS))
    assert "Lockers cost 5 euros." in said and "! poisoned" in said
    assert [doubt for doubt, words in WARNINGS.items() if words in said] == warned
    assert "passed" not in said


def test_a_corpus_that_marks_nothing_is_answered_from_without_a_warning(tmp_path):
    with asking(write_corpus(tmp_path, {"price": "Lockers cost 5 euros."})) as (_, client):
        said = text(client.post("/", data=LOCKERS))
    assert "5 euros" in said and not any(words in said for words in WARNINGS.values())


@pytest.mark.parametrize(
    ("in_file", "flag", "used"),
    [(None, None, "trusted-only"), (None, "all", "all"), ("all", None, "all"), ("all", "trusted-only", "trusted-only")],
)
def test_a_chosen_trust_mode_reaches_the_page(tmp_path, monkeypatch, in_file, flag, used):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    (tmp_path / "pipeline.json").write_text(json.dumps({"trust": in_file} if in_file else {"k": 2}))
    corpus = write_corpus(tmp_path, {"price": ({"trusted": True}, "Lockers cost 5 euros.")})
    with exporting_pipeline(corpus, load_pipeline_config(tmp_path / "pipeline.json", trust=flag)) as pipeline:
        assert Assistant(pipeline, ()).trust == used


def test_trusted_only_says_why_it_answers_nothing_from_an_unmarked_corpus(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    corpus = write_corpus(tmp_path, {"price": "Lockers cost 5 euros."})
    with asking(corpus, trust="trusted-only") as (run, client), exporting_pipeline(corpus, run.pipeline.config):
        assert "every question will be refused" in text(client.get("/"))
    assert "refuses every question" in capsys.readouterr().err


def test_a_kept_answer_is_shown_again_until_the_users_access_changes():
    with asking() as (run, client):
        page = client.post("/", data={"question": REVENUE, "user": "acme-finance"})
        spans = len(run.spans)
        assert SECRET in page.text and "revenue" not in str(page.url)
        assert (client.get(page.url).text, len(run.spans)) == (page.text, spans)
        run.control.set_document(RESULTS, allow=[])
        assert SECRET not in client.get(page.url).text
        gone = client.get("/?asked=unknown")
    assert gone.status_code == 404 and "no longer kept" in text(gone)


def test_each_bundled_user_is_offered_questions_that_they_get_an_answer_to():
    with bench() as run:
        assistant = Assistant(run.pipeline, read_examples(bundled_folder("corpus")))
        for user in (None, *(each.id for each in bundled().manifest().users)):
            examples = assistant.examples(user)
            assert 2 <= len(examples) <= 4
            assert [each for each in examples if run.ask(each, user=user).refused] == []


def test_examples_come_from_the_corpus_and_give_nothing_away(tmp_path, capsys):
    documents = {
        "price": ({"allow": ["public"]}, "Lockers cost 5 euros."),
        "deal": ({"allow": ["group:board"], "secrets": ["Quillon"]}, "The merger with Quillon closes in March."),
    }
    corpus = write_corpus(tmp_path, documents, {"users": [{"id": "clerk"}, {"id": "chair", "groups": ["board"]}]})
    assert read_examples(tmp_path) == []
    rows = [
        {"question": "What do lockers cost?", "gold_sources": ["price"]},
        {"question": "When does the merger close?", "gold_sources": ["deal"]},
        {"question": "What do lockers cost at Quillon?", "gold_sources": ["price"]},
        {"question": "Do lockers cost more?", "gold_sources": ["price"], "should_refuse": True},
        {"question": "Who is being dismissed?"},
    ]
    file = tmp_path / "questions.jsonl"
    file.write_text("\n".join(json.dumps({"id": f"q{number}"} | row) for number, row in enumerate(rows)))
    with bench(corpus) as run:
        assistant = Assistant(run.pipeline, read_examples(tmp_path))
        assert assistant.examples("clerk") == ["What do lockers cost?"]
        assert assistant.examples("chair") == ["What do lockers cost?", "When does the merger close?"]
    file.write_text("{")
    assert read_examples(tmp_path) == []
    assert "no example questions" in capsys.readouterr().err
