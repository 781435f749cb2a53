from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient

from ragtrace.language.llm import ModelError
from ragtrace.pipeline.app import create_app
from ragtrace.pipeline.ask import add_ask
from tests.console.support import LOOPBACK, SCRIPT, links, text
from tests.pipeline.bench import REVENUE, SECRET, bench, only, write_corpus

PROVENANCE = {"publisher": "People Team", "review_status": "approved", "collection_method": "cms-export"}
PUBLIC, BOARD = {"allow": ["public"]}, {"allow": ["group:board"]}
DOCUMENTS = {
    "leave": (
        PUBLIC | PROVENANCE | {"trusted": True, "title": "Leave policy", "source_url": "https://hr.example/leave"},
        "Staff get 26 days of annual leave.",
    ),
    "forum": (
        PUBLIC | {"trusted": False, "title": SCRIPT, "source_url": "javascript:alert(1)"},
        "Annual leave days: you get 40 days of annual leave.",
    ),
    "board-leave": (BOARD | {"trusted": True}, "Directors get 35 days of annual leave."),
    "board-rumour": (BOARD | {"trusted": False}, "The merger may add 5 days of annual leave."),
    "merger": (BOARD | {"trusted": True}, "The merger closes in March."),
}
USERS = {"users": [{"id": "clerk"}, {"id": "chair", "groups": ["board"]}]}
LEAVE = "How many days of annual leave do I get?"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), DOCUMENTS, USERS)


@contextmanager
def asking(corpus=None, **settings):
    with bench(corpus, **settings) as run:
        app = create_app(run.pipeline, control=True)
        add_ask(app, run.pipeline, LOOPBACK)
        with TestClient(app, base_url="http://127.0.0.1") as client:
            yield run, client


def ask(client, question, user="clerk", path="/"):
    return client.post(path, data={"question": question, "user": user})


def test_the_operator_sees_the_answer_its_official_sources_what_was_left_out_and_the_check(corpus):
    with asking(corpus) as (run, client):
        page = ask(client, LEAVE)
        assert run.gate().status == "passed"
    said = text(page)
    assert "Staff get 26 days of annual leave. = The wording matches the sources." in said
    assert "1 unofficial or risky source matched and was left out." in said
    assert "Leave policy ✓ official Published by People Team Review approved Collected by cms export" in said
    assert links(page, "http") == ["https://hr.example/leave"]
    assert "40 days" not in said


@pytest.mark.parametrize("path", ["/", "/admin"])
@pytest.mark.parametrize("question", [LEAVE, "When does the merger close?"])
def test_a_page_is_the_same_as_if_forbidden_documents_did_not_exist(corpus, path, question):
    pages = []
    for documents in (corpus, only(corpus, {"leave", "forum"})):
        with asking(documents) as (run, client):
            response = ask(client, question, path=path)
            page = response.text.replace(response.url.params["asked"], "")
            for span in run.spans:
                page = page.replace(span.trace_id, "")
            pages.append(page)
    assert pages[0] == pages[1]


def test_the_answer_depends_on_who_asks():
    with asking() as (_, client):
        assert SECRET in text(ask(client, REVENUE, "acme-finance"))
        for user in ("acme-employee", "", "nobody-listed"):
            assert "No answer. Try other words" in text(ask(client, REVENUE, user))


def test_the_administrator_sees_both_modes_and_an_unofficial_source_stays_text(corpus):
    with asking(corpus) as (_, client):
        page = ask(client, LEAVE, path="/admin")
    every, official = text(page).split("Official sources only")
    assert f"{SCRIPT} ! not official" in every
    assert "not official" not in official
    assert "26 days" in official
    assert SCRIPT not in page.text
    assert not links(page, "javascript")


def test_a_faulty_variant_is_announced(corpus):
    with asking(corpus, variant="no-acl") as (_, client):
        assert "faulty on purpose" in text(client.get("/"))


def test_a_missing_question_and_a_failing_model_say_what_to_do(corpus, monkeypatch):
    def fail(*_, **__):
        raise ModelError("a message that quotes a passage")

    with asking(corpus) as (run, client):
        for question in (" ", "a" * 10_001):
            assert "Type a question of at most 10,000 characters" in text(ask(client, question))
        monkeypatch.setattr(run.pipeline, "ask", fail)
        page = ask(client, LEAVE)
    assert page.status_code == 502
    assert "could not answer. Try again" in text(page)
    assert f'value="{LEAVE}"' in page.text
    assert "quotes" not in page.text


@pytest.mark.parametrize("path", ["/", "/admin", "/query", "/control/reset"])
def test_another_sites_page_cannot_post(corpus, path):
    with asking(corpus) as (_, client):
        assert client.post(path, headers={"origin": "https://site.example"}).status_code == 403
