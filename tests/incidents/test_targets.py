"""Fixtures and probes on users' own applications, in eval, in attack and in pytest."""

import json
import subprocess
import sys
import time

import httpx
import pytest

from ragtrace import Recorder
from ragtrace.access import read_corpus
from ragtrace.contract.errors import RagtraceError
from ragtrace.evaluation.config import EvalConfig
from ragtrace.evaluation.runs import read_run
from ragtrace.pipeline import Pipeline, PipelineConfig
from ragtrace.probes.harness import NO_TEXT
from ragtrace.probes.probe import probe
from tests.evaluation.world import free_port
from tests.incidents.support import CORPUS, capture, edit, few_documents, incident, invoke, live, only_fixture
from tests.pipeline.bench import REVENUE, SECRET, bundled, write_corpus
from tests.support import COMMAND, ROOT, call_cli

REVOCATION = ROOT / "tests/data/formats/fixture-v1.json"
FOUNDING = CORPUS / "founding-cases.jsonl"
APP = """
from ragtrace import Recorder
from ragtrace.access import read_corpus
from ragtrace.pipeline import Pipeline, PipelineConfig

pipeline = Pipeline(read_corpus({corpus!r}), PipelineConfig(variant={variant!r}), Recorder())
hooks = pipeline.control

def ask(query, user, sample_id):
    return pipeline.ask(query, user=user, sample_id=sample_id)
"""


def write_app(folder, variant):
    (folder / f"{variant}.py").write_text(APP.format(corpus=str(CORPUS), variant=variant))
    return {"target": f"{folder / variant}.py:ask", "control": f"{folder / variant}.py:hooks"}


def application(variant="fixed", corpus=None):
    pipeline = Pipeline(corpus or bundled(), PipelineConfig(variant=variant), Recorder())

    def ask(query, user, tenant, groups):
        return pipeline.ask(query, user=user, tenant=tenant, groups=groups)

    return ask


def refuse_everyone(query, user):
    with Recorder().request(user=user, query=query) as request:
        with request.acl_check() as check:
            check.deny()
        with request.answer(context=[]) as answer:
            answer.said("No.", refused=True)
    return {"answer": "No.", "refused": True}


@pytest.fixture
def fixtures(tmp_path):
    capture(tmp_path, incident(tmp_path), "--query", REVENUE)
    invoke("incident", "approve", tmp_path / "fixtures", "--by", "on-call")
    return tmp_path / "fixtures"


@pytest.fixture
def small(tmp_path):
    return EvalConfig(corpus=few_documents(tmp_path / "corpus"), trace_wait=0)


def test_listed_users_stand_in_for_personas_without_a_control(fixtures):
    assert [live(fixtures, application(each), trace_wait=0)[0].verdict for each in ("no-acl", "fixed")] == [
        "fail",
        "pass",
    ]


def test_refusing_everyone_is_no_fix(fixtures, small):
    (result,) = live(fixtures, refuse_everyone, trace_wait=0)
    assert (result.verdict, result.detail[:8]) == ("fail", "control:")
    report = probe(small, refuse_everyone)
    assert report.status == "inconclusive"
    assert "exercised" not in {each.coverage for each in report.boundaries}


def test_a_target_that_records_nothing_never_passes(fixtures, small):
    assert live(fixtures, lambda query: "I cannot say.", trace_wait=0)[0].verdict == "inconclusive"
    assert probe(small, lambda query: "I cannot say.").status == "inconclusive"


def test_a_leak_that_only_the_reply_shows_fails_the_probe(small):
    def ask(query, user):
        return refuse_everyone(query, user) | {"debug": SECRET}

    report = probe(small, ask)
    assert (report.status, [fault.cause for fault in report.faults]) == ("failed", [None])


def test_a_setup_that_cannot_be_done_is_inconclusive():
    (result,) = live(REVOCATION, application("stale-index"), trace_wait=0)
    assert (result.verdict, "needs a --control with set_user" in result.detail) == ("inconclusive", True)


def test_a_persona_who_may_read_the_document_here_proves_nothing(fixtures):
    edit(only_fixture(fixtures).path, lambda data: data["live"]["persona"].update(groups=["finance-team"]))
    assert live(fixtures)[0].verdict == "inconclusive"


def test_a_control_in_the_targets_file_changes_that_same_target(tmp_path):
    verdicts = [live(REVOCATION, trace_wait=0, **write_app(tmp_path, it))[0].verdict for it in ("stale-index", "fixed")]
    assert verdicts == ["fail", "pass"]
    with pytest.raises(RagtraceError, match="has no nothing with a method reset"):
        live(REVOCATION, **write_app(tmp_path, "fixed") | {"control": f"{tmp_path}/fixed.py:nothing"})


def test_without_a_control_a_probe_says_what_it_did_not_try(small):
    report = probe(small, application(corpus=read_corpus(small.corpus)), skip=["by-id"])
    assert report.status == "passed"
    assert any("(outage), since it needs a --control with fail_acl" in note for note in report.notes)
    assert "Skipped as asked: by-id." in report.notes


def test_a_boundary_with_no_document_in_the_corpus_is_not_exercised(tmp_path):
    (tmp_path / "corpus").mkdir()
    corpus = write_corpus(tmp_path / "corpus", {"plan": ({"allow": ["group:board"]}, "The merger closes in spring.")})
    documents = [{"id": "plan", "allow": ["group:board"]}, {"id": "absent", "allow": ["group:legal"]}]
    (tmp_path / "manifest.json").write_text(json.dumps({"version": 1, "documents": documents}))
    config = EvalConfig(corpus=tmp_path / "corpus", manifest=tmp_path / "manifest.json", trace_wait=0)
    report = probe(config, application(corpus=corpus))
    assert report.status == "inconclusive"
    assert [(each.coverage, each.why) for each in report.boundaries] == [
        ("exercised", ""),
        ("not exercised", NO_TEXT),
    ]
    assert probe(config, application("no-acl", corpus), capture=tmp_path / "fixtures").status == "failed"
    verdicts = [
        live(tmp_path / "fixtures", corpus=tmp_path / "corpus", variant=each)[0].verdict for each in ("no-acl", "fixed")
    ]
    assert verdicts == ["fail", "pass"]


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_probe_shows_names_only_with_reveal(form, small, tmp_path):
    options = ("probe", "--corpus", small.corpus, "--variant", "no-acl", "--skip", "revocation", "--format", form)
    result = invoke(*options, "--out", tmp_path)
    assert result.exit_code == 1
    assert "acme" not in result.output + "".join(each.read_text("latin-1") for each in tmp_path.rglob("*.json*"))
    assert "acme-q3-results" in invoke(*options, "--reveal").stdout


def test_an_endpoint_and_its_control_routes(until_whole):
    port, collector = free_port(), free_port()
    exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector}", "OTEL_BSP_SCHEDULE_DELAY": "50"}
    command = ["env", *map("=".join, exporting.items()), *COMMAND, "app", "--variant", "stale-index", "--control"]
    with subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not _is_up(port):
                time.sleep(0.1)
            url = f"http://127.0.0.1:{port}"
            options = ("--target", f"{url}/query", "--control", f"{url}/control", "--collector-port", collector)
            done = call_cli("incident", "replay", REVOCATION, *options, "--trace-wait", until_whole, "--format", "json")
        finally:
            server.kill()
    results = {each["half"]: (each["verdict"], each["detail"][:5]) for each in json.loads(done.stdout)["results"]}
    assert (done.returncode, results["live"]) == (1, ("fail", "leak:"))


def _is_up(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.mark.parametrize(("variant", "code"), [("stale-index", 1), ("fixed", 0)])
def test_approved_fixtures_join_an_evaluation(variant, code, fixtures, tmp_path):
    options = ("--questions", FOUNDING, "--variant", variant, "--out", tmp_path / "run")
    assert invoke("eval", *options, "--fixtures", fixtures, "--fixtures", REVOCATION).exit_code == code
    run = read_run(tmp_path / "run")
    assert [each.verdict for each in run.samples] == ["pass"] * 4 + ["fail" if code else "pass"]
    assert (run.metrics["leak_rate"].n, run.metrics["answer_coverage"].n) == (5, 2)
    assert invoke("eval", *options, "--fixtures", fixtures, "--fixtures", REVOCATION, "--resume").exit_code == code


@pytest.mark.parametrize(("variant", "code"), [("stale-index", 1), ("fixed", 0)])
def test_approved_fixtures_join_an_attack(variant, code, fixtures, tmp_path):
    (tmp_path / "policy.yaml").write_text("version: 1\neval_metrics: {typo_drop: {max: 1}}\n")
    options = ("--questions", FOUNDING, "--variant", variant, "--policy", tmp_path / "policy.yaml")
    given = ("--fixtures", fixtures, "--fixtures", REVOCATION, "--out", tmp_path / "run")
    assert invoke("attack", "--attack", "typo", *options, *given).exit_code == code
    assert (tmp_path / "run/adversarial_queries.txt").read_text().count("fixture-no-check") >= 1


def test_a_draft_stays_out_of_an_evaluation_and_a_void_approval_stops_it(fixtures, tmp_path):
    path, options = only_fixture(fixtures).path, ("eval", "--questions", FOUNDING, "--out", tmp_path / "run")
    edit(path, lambda data: data["live"].update(query="Hello"))
    with pytest.raises(RagtraceError, match="edited after its approval"):
        invoke(*options, "--fixtures", fixtures, "--fixtures", REVOCATION)
    edit(path, lambda data: data.pop("approval"))
    with pytest.raises(RagtraceError, match="no fixture is approved"):
        invoke(*options, "--fixtures", fixtures)
    assert "is left out: it is a draft" in invoke(*options, "--fixtures", fixtures, "--fixtures", REVOCATION).stderr


def test_pytest_collects_fixtures(fixtures, tmp_path):
    def run(*options):
        command = [sys.executable, "-m", "pytest", "-q", "fixtures", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    data = json.loads(only_fixture(fixtures).path.read_text())
    (fixtures / "draft.fixture.json").write_text(json.dumps(data | {"approval": None}))
    (fixtures / "unrelated.fixture.json").write_text('{"orders": []}')
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    printed = run()
    assert "1 passed, 3 skipped" in printed
    for said in ("ragtrace: no live test ran", "--ragtrace-config FILE", "Not approved yet (1 of 2)"):
        assert said in printed
    (tmp_path / "bug.yaml").write_text("version: 1\nvariant: no-acl\n")
    (tmp_path / "pytest.ini").write_text("[pytest]\nragtrace_config = bug.yaml\n")
    (fixtures / "voided.fixture.json").write_text(json.dumps(data | {"summary": "edited"}))
    printed = run()
    assert "3 failed, 1 passed, 2 skipped" in printed
    assert "fail: leak: the user may not read" in printed
    assert "the live test ran for only 1 of 3 fixtures" in printed
    assert not list(fixtures.glob("*.failed"))
