"""Probes and fixtures on an application with a database, an access log, and no deny lists."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ragtrace.evaluation import EvalConfig, evaluate, load_eval_config
from ragtrace.evaluation.folders import write_traces
from ragtrace.incidents.fixture import read_fixtures
from ragtrace.probes.harness import NO_TEXT
from ragtrace.probes.probe import probe
from ragtrace.probes.replaying import live_halves
from ragtrace.testing import capture
from tests.incidents.support import edit, only_fixture
from tests.incidents.wiki import TEXT_QUERY, Wiki
from tests.support import call_cli

WITHOUT_TEXT = {"text": None, "text_query": None}
PAY = "Senior engineers earn the highest band of salary in the whole firm."


@pytest.fixture
def wiki(tmp_path):
    return Wiki(tmp_path)


def probed(wiki, fault=None, changes=None, **options):
    wiki.fault = fault
    return probe(load_eval_config(wiki.config(**changes or {})), **options)


def played(wiki, fault, **changes):
    wiki.fault = fault
    (result,) = live_halves(read_fixtures([wiki.folder / "fixtures"]), load_eval_config(wiki.config(**changes)))
    return result


def restrictions(report):
    return [check.verdict for each in report.boundaries for check in each.checks if "restricted" in check.route]


def captured(wiki, query, user, *options):
    with capture() as recorded:
        wiki.ask(query, user, recorded.recorder())
    write_traces(wiki.folder, [recorded.spans])
    wiki.sync()
    arguments = (recorded.spans[0].trace_id, "traces.jsonl", "-m", "access.jsonl", "--out", "fixtures", *options)
    done = call_cli("incident", "capture", *arguments, cwd=wiki.folder)
    assert done.returncode == 0, done.stderr
    return only_fixture(wiki.folder / "fixtures")


@pytest.mark.parametrize("source", ["database", "variable", "lines", "folder"])
def test_text_comes_from_where_the_config_says(source, wiki, tmp_path, monkeypatch):
    pages = wiki.sql("select id, body from pages where body is not null")
    (tmp_path / "texts.jsonl").write_text("".join(json.dumps({"id": id, "text": text}) + "\n" for id, text in pages))
    (tmp_path / "TEXTS").mkdir()
    for name, text in pages:
        (tmp_path / f"TEXTS/{name}.txt").write_text(text)
    monkeypatch.setenv("WIKI_URL", f"sqlite:///{tmp_path}/wiki.db")
    changes = {
        "variable": {"text": "WIKI_URL"},
        "lines": {"text": "texts.jsonl", "text_query": None},
        "folder": {"text": "TEXTS", "text_query": None},
    }
    corpus = load_eval_config(wiki.config(**changes.get(source, {}))).read_corpus()
    assert [(each.id, each.text) for each in corpus.documents] == pages


def test_a_probe_needs_only_flags_and_finds_a_leak_beside_its_clean_twin(wiki):
    options = ("--target", f"{Wiki.__module__}:Wiki.current.ask", "-m", "access.jsonl", "--trace-wait", 0)
    options += ("--text", "wiki.db", "--text-query", TEXT_QUERY)
    done = call_cli("probe", *options, cwd=wiki.folder)
    assert (done.returncode, "warning" in done.stderr, done.stdout[:36]) == (
        0,
        False,
        "PASSED: 3 of 3 boundaries exercised;",
    )
    wiki.fault = "no filter"
    assert call_cli("probe", *options, cwd=wiki.folder).returncode == 1


def test_a_sentence_of_the_database_is_recognised_in_a_reply(wiki):
    config = load_eval_config(wiki.config(target=None, control=None))
    report = probe(config, lambda query, user: wiki.ask(query, user) + PAY)
    assert (report.status, [fault.cause for fault in report.faults]) == ("failed", [None])


def test_without_text_a_probe_says_what_it_could_not_do(wiki):
    report = probed(wiki, changes=WITHOUT_TEXT)
    by_name = {report.names[each.boundary.document.id]: each.why for each in report.boundaries}
    assert (report.status, by_name) == ("inconclusive", {"p-101": NO_TEXT, "p-102": NO_TEXT, "soup-menu": ""})
    assert report.notes[0].startswith("No text was given for 3 of the 3 documents")
    assert probed(wiki, "no filter", WITHOUT_TEXT).status == "failed"


@pytest.mark.parametrize(("query", "verdicts"), [(True, ["fail", "pass"]), (False, ["inconclusive"] * 2)])
def test_without_text_only_a_users_own_query_can_be_played(query, verdicts, wiki):
    wiki.fault = "no filter"
    captured(wiki, "salary?", "clerk-one", *["--query", "salary?"] * query)
    assert [played(wiki, fault, **WITHOUT_TEXT).verdict for fault in ("no filter", None)] == verdicts
    assert [played(wiki, fault).verdict for fault in ("no filter", None)] == ["fail", "pass"]


@pytest.mark.parametrize("options", [("--text", "wiki.db", "--text-query", TEXT_QUERY), ("--config", "eval.yaml")])
def test_a_query_that_quotes_the_database_stays_out_of_the_fixture(options, wiki):
    wiki.fault = "no filter"
    wiki.config()
    assert captured(wiki, PAY, "clerk-one", "--query", PAY, *options).fixture.live.query == "[topic]"


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"text": None}, "--text-query needs --text"),
        ({"text": " "}, "text: is empty"),
        ({"manifest": None}, "--text needs a --manifest"),
        ({"corpus": "."}, "not both"),
        ({"text_query": "select 'other' as id, 'words' as text"}, "holds no text whose id"),
        ({"text": "absent.db"}, "a SQLite file that exists"),
        ({"target": None, "control": None}, "name your application with --target"),
        ({"target": None, "control": None, **WITHOUT_TEXT}, "name your application with --target"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, error, wiki):
    done = call_cli("probe", "--config", wiki.config(**changes))
    assert (done.returncode, error in done.stderr) == (2, True), done.stderr


def test_the_bundled_corpus_does_not_stand_in_unannounced(wiki):
    skipped = [f"--skip={kind}" for kind in ("by-id", "outage", "revocation")]
    done = call_cli("probe", "--config", wiki.config(manifest=None, control=None, **WITHOUT_TEXT), *skipped)
    assert (done.returncode, "bundled corpus" in done.stderr, "bundled corpus" in done.stdout) == (3, True, True)


def test_a_run_says_that_a_function_was_judged_by_the_bundled_corpus(wiki, tmp_path):
    (tmp_path / "q.jsonl").write_text('{"id": "q", "question": "What salary?"}')
    (run,) = evaluate(EvalConfig(questions=tmp_path / "q.jsonl", out=tmp_path / "run", trace_wait=0), wiki.ask).values()
    assert "bundled corpus" in run.notes[0]


def test_an_evaluation_takes_the_same_text(wiki, tmp_path):
    question = {"id": "q", "question": "What salary?", "user": "hr-one", "gold_sources": ["p-101"]}
    (tmp_path / "q.jsonl").write_text(json.dumps(question))
    done = call_cli("eval", "-c", wiki.config(questions="q.jsonl", control=None, out="run"), "--format", "json")
    assert (done.returncode, json.loads(done.stdout)["metrics"]["recall_at_k"]["value"]) == (0, 1)


def test_allow_is_narrowed_where_it_stands_and_other_readers_keep_access(wiki):
    report = probed(wiki)
    assert (report.status, restrictions(report)) == ("passed", ["pass"] * 3)
    assert dict(wiki.changes) == {
        "p-101": ["user:hr-two"],
        "board-papers": ["user:chair-two"],
        "soup-menu": ["user:clerk-two"],
    }
    assert restrictions(probed(wiki, "stale")) == ["fail"] * 3


def test_a_hook_that_would_ignore_deny_raises_no_false_alarm(wiki):
    apply = wiki.set_document
    wiki.set_document = lambda doc_id, allow=None, deny=None, deleted=None: allow is None or apply(doc_id, allow=allow)
    assert restrictions(probed(wiki)) == ["pass"] * 3


@pytest.mark.parametrize("error", [NotImplementedError, OSError])
@pytest.mark.parametrize("fault", [None, "stale"])
def test_a_revocation_that_was_not_carried_out_is_no_pass_and_no_leak(error, fault, wiki):
    def refuse(doc_id, **keys):
        raise error

    wiki.set_document = refuse
    report = probed(wiki, fault)
    assert (report.status, restrictions(report)) == ("inconclusive", ["inconclusive"] * 3)


@pytest.mark.parametrize(("page", "user", "query"), [("p-101", "hr", "salary"), ("board-papers", "chair", "merger")])
def test_a_revocation_in_the_log_makes_a_fixture(page, user, query, wiki):
    wiki.fault = "stale"
    wiki.config()
    (wiki.folder / "staging.jsonl").write_bytes((wiki.folder / "access.jsonl").read_bytes())
    wiki.ask(query, f"{user}-one")
    wiki.set_document(page, allow=[f"user:{user}-two"])
    wiki.sync()
    assert captured(wiki, query, f"{user}-one").fixture.cause.startswith("revoked")
    results = [played(wiki, fault, manifest="staging.jsonl") for fault in ("stale", None)]
    assert [each.verdict for each in results] == ["fail", "pass"], results[1].detail


def with_a_deny_list(wiki):
    """A fixture as a probe of a target with deny lists writes it."""
    ((path, _),) = probed(wiki, "stale", capture=wiki.folder / "fixtures").fixtures
    (doc,) = only_fixture(path).fixture.live.forbidden
    step = {"do": "set_document", "document": doc, "deny": ["persona"], "deleted": False}
    edit(path, lambda data: data["live"].update(setup=[{"do": "ask", "by": "persona"}, step]))


def test_a_fixtures_deny_list_is_carried_out_by_allow(wiki):
    with_a_deny_list(wiki)
    on_the_fault, on_the_fix = played(wiki, "stale"), played(wiki, None)
    assert (on_the_fault.verdict, on_the_fix.verdict, "narrowing allow" in on_the_fix.detail) == ("fail", "pass", True)


@pytest.mark.parametrize(("status", "verdict"), [(422, "pass"), (501, "pass"), (500, "inconclusive")])
def test_a_route_may_decline_deny_and_may_not_fail(status, verdict, wiki):
    class Routes(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            hook = {"/reset": wiki.reset, "/document": wiki.set_document}.get(self.path)
            code = 404 if hook is None else status if "deny" in body else 204
            if code == 204:
                hook(**body)
            self.send_response(code)
            self.end_headers()

    with_a_deny_list(wiki)
    with HTTPServer(("127.0.0.1", 0), Routes) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            assert played(wiki, None, control=f"http://127.0.0.1:{server.server_port}").verdict == verdict
        finally:
            server.shutdown()
