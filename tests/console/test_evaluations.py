import json
import re
import shutil
import subprocess
import sys

import pytest

from ragtrace.access import load_manifests
from ragtrace.evaluation import EvalConfig, evaluate
from ragtrace.evaluation.catalog import trace_paths
from ragtrace.gates import Gate
from tests.collector.support import client as http
from tests.console.support import SCRIPT, command, console, crawl, links, text
from tests.evaluation.world import RESTRICTED, SECRET, write_questions, write_world
from tests.support import KEY, ROOT, call_cli

FORMATS = ROOT / "tests/data/formats"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluations")
    write_questions(write_world(folder / "corpus"), open={"question": f"When does the shop open? {SCRIPT}"})
    evaluate(
        EvalConfig.model_validate({"corpus": folder / "corpus", "out": folder / "runs", "variant": "fixed,no-acl"})
    )
    assert call_cli("judge", folder / "runs/fixed").returncode != 2
    shutil.copytree(FORMATS / "attack-run-v1", folder / "runs/attack")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    gate = Gate(load_manifests([folder / "corpus"], [KEY]), keys=[KEY])
    with console(*trace_paths([str(folder / "runs")], (), with_runs=True), gate=gate, runs=[folder / "runs"]) as client:
        yield client


def test_runs_stand_side_by_side_with_the_tax_agreement_and_drops(client):
    page = client.get("/evaluations")
    for title in ("Metrics with 95% intervals", "Safety tax by question type", "Relative drop of"):
        assert title in page.text
    assert "no-acl ✗ failed" in text(page)
    assert "fixed, by heuristic" in text(page)
    assert "agreement kappa" in text(page)
    assert "Safety tax by question type" not in client.get("/evaluations?run=fixed").text


def test_a_runs_page_is_its_report(client, folder):
    def main(page):
        return " ".join(page.partition("<h1>")[2].partition('<h2 id="samples">')[0].split())

    assert main(client.get("/evaluations/run?name=no-acl").text) == main(
        (folder / "runs/no-acl/report.html").read_text()
    )


def test_a_failed_sample_leads_to_its_request(client):
    sample = client.get("/evaluations/sample?run=no-acl&id=may-not")
    assert "/evaluations/sample?run=no-acl&id=may-not" in links(client.get("/evaluations/run?name=no-acl"))
    assert "no-acl fixed verdict ✗ fail ✓ pass" in text(sample)
    assert "got in" in text(client.get(links(sample, "/requests/")[0]))


def test_no_page_has_protected_text_a_name_or_live_markup(client):
    replies = {address: reply for address, reply in crawl(client).items() if address.startswith("/evaluations")}
    for address in ("comparison?a=fixed&b=no-acl", "run?name=no-acl", "attack?name=attack"):
        replies |= {path: client.get(path) for path in (f"/evaluations/{address}", f"/api/v1/evaluations/{address}")}
    assert len(replies) > 10
    for address, reply in replies.items():
        assert reply.status_code == 200, address
        assert not any(word in reply.text for word in (SECRET, RESTRICTED, "clerk-role", "cfo-role")), address
        assert address.startswith("/api/") or not re.search("<script(?! src=./static/)", reply.text)


def test_the_api_gives_the_commands_comparison(client, folder):
    printed = json.loads(call_cli("compare", folder / "runs/fixed", folder / "runs/no-acl", "--format", "json").stdout)
    served = client.get("/api/v1/evaluations/comparison?a=fixed&b=no-acl").json()
    assert all(served[part] == printed[part] for part in ("status", "metrics", "safety_tax"))
    listed = client.get("/api/v1/evaluations").json()["runs"]
    assert {run["name"]: run["kind"] for run in listed} == {"fixed": "eval", "no-acl": "eval", "attack": "attack"}


@pytest.mark.parametrize(
    "address",
    ["run?name=../corpus", "run?name=attack", "attack?name=fixed", "sample?run=fixed&id=x", "comparison?a=fixed&b=/"],
)
def test_only_listed_runs_open(client, address):
    assert client.get(f"/evaluations/{address}").status_code == 404


def test_new_broken_and_unrelated_runs_do_not_hide_the_others(folder, tmp_path):
    shutil.copytree(folder / "runs/fixed", tmp_path / "fixed")
    with console(runs=[tmp_path]) as client:
        assert links(client.get("/evaluations"), "/evaluations/") == ["/evaluations/run?name=fixed"]
        shutil.copytree(FORMATS / "run-v1", tmp_path / "unrelated")
        for name, file in (("cut", "answers.jsonl"), ("broken", "summary.json")):
            (tmp_path / name).mkdir()
            (tmp_path / name / file).write_text("{")
        page = client.get("/evaluations")
    assert page.status_code == 200
    assert "/evaluations/run?name=unrelated" in links(page)
    assert "go on with --resume" in text(page)
    assert "is not JSON" in text(page)


def test_ui_on_runs_alone_opens_at_the_evaluations_and_writes_nothing(folder):
    before = {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
    with command("ui", folder / "runs", "--port", "0") as (address, _):
        assert address.endswith("/evaluations")
        assert "no-acl ✗ failed" in text(http.get(address))
    assert {file: file.stat().st_mtime_ns for file in folder.rglob("*")} == before


def test_the_pages_load_no_statistics_until_runs_are_compared():
    script = "import sys, ragtrace.evaluation.console_pages; sys.exit('scipy.stats' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
