"""The lists of a run's samples and of a comparison's questions, and the names on them."""

import json
import re
import shutil

import pytest

from ragtrace.access import load_manifests
from ragtrace.evaluation import EvalConfig, evaluate
from ragtrace.evaluation.catalog import trace_paths
from ragtrace.gates import Gate
from tests.comparison.support import clean, sample, write_run
from tests.console.support import console, crawl, links, text
from tests.console.test_privacy import holding
from tests.evaluation.world import write_questions, write_world
from tests.support import KEY, KEY_TEXT, ROOT

FORMATS = ROOT / "tests/data/formats"
UNNAMED = "cannot be named"
SAMPLES = [
    sample(0, question="Fine?", scores={"mrr": 1.0, "tokens": 30.0}),
    sample(1, question="Wrong?", scores={"answer_accuracy": 0.0, "answer_coverage": 1.0, "mrr": 1 / 3, "tokens": 10.0}),
    sample(2, scores={"answer_accuracy": 0.0, "answer_coverage": 0.0, "mrr": 0.5}, refused_in_words=True),
    sample(3, evaluation_type="unauthorized", scores={"answer_accuracy": None, "abstention_accuracy": 0.0}),
    sample(4, leaks=[("doc", "prompt")], scores={"tokens": 20.0}),
]


def change(folder, **fields):
    file = folder / "summary.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    runs = tmp_path_factory.mktemp("samples")
    change(write_run(runs / "after", SAMPLES, judge="another"), created="2026-12-02T00:00:00Z")
    write_run(runs / "before", clean(5))
    write_run(runs / "long", clean(101))
    for name in ("run-v1", "attack-run-v1"):
        shutil.copytree(FORMATS / name, runs / name)
    with console(runs=[runs]) as client:
        yield client


def listed(page):
    return [int(number) for number in re.findall(r'<tr id="sample-s(\d+)"', page.text)]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("", [4, 3, 1, 2, 0]),
        ("mark=any", [4, 3, 1, 2]),
        ("mark=wrong", [1]),
        ("mark=no-answer", [2]),
        ("mark=missed-refusal", [3]),
        ("mark=refused-in-words", [2]),
        ("type=unauthorized", [3]),
        ("text=wRONG", [1]),
        ("metric=mrr&max=33.3", [1]),
        ("metric=mrr&min=50%25&sort=mrr", [2, 0]),
        ("metric=tokens&min=15&max=25", [4]),
        ("sort=mrr", [1, 2, 0, 4, 3]),
        ("sort=mrr&order=best", [0, 2, 1, 4, 3]),
        ("sort=tokens", [0, 4, 1, 3, 2]),
    ],
)
def test_samples_are_filtered_and_sorted_by_their_address(client, filters, expected):
    assert listed(client.get(f"/evaluations/samples?name=after&{filters}")) == expected


@pytest.mark.parametrize(
    "filters", ["mark=x", "sort=ndcg_at_k", "min=1", "metric=mrr&min=nan", "metric=mrr&min=2&max=1", "order=up"]
)
def test_a_filter_that_cannot_work_says_so(client, filters):
    page = client.get(f"/evaluations/samples?name=after&{filters}")
    assert (page.status_code, 'role="alert"' in page.text, listed(page)) == (400, True, [])


def test_a_forms_address_is_tidied_and_pages_keep_their_filters(client):
    page = client.get("/evaluations/samples?name=long&mark=&sort=leak_rate&page=9")
    assert (page.url.query, listed(page)) == (b"name=long&sort=leak_rate&page=2", [100])
    assert "/evaluations/samples?name=long&sort=leak_rate&order=best" in links(page)


def test_a_stored_attack_runs_queries_are_marked_too(client):
    wrong = text(client.get("/evaluations/samples?name=attack-run-v1&mark=any&sort=term_accuracy"))
    assert "gave no answer" in wrong and "typo · undefended" in wrong and "by the heuristic judge" in wrong
    unchanged = client.get("/evaluations/samples?name=attack-run-v1&mark=any&attack=unchanged")
    assert "None of the queries matches" in text(unchanged)


def test_the_older_run_is_the_baseline_and_the_verdict_stands_by_the_plot(client):
    page = client.get("/evaluations?run=after&run=before")
    words = text(page).partition("Safety tax by question type")[0]
    assert "after (B) against before (A) ✗ failed New leaks in B (1): s04." in words
    assert "The runs were judged differently" in words
    assert "/evaluations/comparison?a=before&b=after#worse" in links(page)


def test_a_comparison_leads_to_its_questions(client):
    page = client.get("/evaluations/comparison?a=before&b=after")
    assert "3 questions got worse" in text(page) and "Wrong? s01 Right answer: yes → no" in text(page)
    narrowed = client.get(links(page, "/evaluations/comparison?a=before&b=after&metric=leak_rate")[0])
    assert links(narrowed, "/evaluations/sample") == ["/evaluations/sample?run=after&id=s04"]


def test_a_stored_run_shows_and_compares(client):
    for address in ("run?name=run-v1", "samples?name=run-v1&sort=mrr", "comparison?a=run-v1&b=after"):
        assert client.get(f"/evaluations/{address}").status_code == 200
    assert "No sample has a value for Ranking quality (nDCG@k)" in text(client.get("/evaluations/run?name=run-v1"))


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    """The same run under the console's key, and under another."""
    folder = tmp_path_factory.mktemp("names")
    write_questions(write_world(folder / "corpus"), open={"family": "old-returns"})
    for name, key in (("own", KEY_TEXT), ("other", "another-key-0123456789abc")):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAGTRACE_KEY", key)
            evaluate(
                EvalConfig.model_validate({"corpus": folder / "corpus", "out": folder / name, "variant": "no-acl"})
            )
    return folder


def serving_run(folder, name, reveal, with_traces=True):
    gate = Gate(load_manifests([folder / "corpus"], [KEY]), keys=[KEY])
    traces = trace_paths([str(folder / name)], (), with_runs=with_traces)
    return console(*traces, gate=gate, runs=[folder / name], reveal=reveal)


def test_reveal_names_everything_in_a_run_and_without_it_nothing_is_named(leaky):
    with serving_run(leaky, "own", reveal=True) as client:
        pages = {address: text(page) for address, page in crawl(client).items() if address.startswith("/evaluations")}
    assert "Documents: results" in pages["/evaluations/run?name=own"]
    assert "User in its trace clerk-role" in pages["/evaluations/sample?run=own&id=may-not"]
    tokens = (KEY.token("doc", "results")[:8], "user-1", UNNAMED)
    assert [address for address, page in pages.items() if any(each in page for each in tokens)] == []
    with serving_run(leaky, "own", reveal=False) as client:
        assert holding(crawl(client), ["clerk-role", "cfo-role", "old-returns", "Documents:</b> <code>results"]) == {}


def test_what_reveal_cannot_name_is_explained(leaky):
    with serving_run(leaky, "other", reveal=True) as client:
        for address in ("/evaluations/run?name=other", "/evaluations/sample?run=other&id=open", "/requests"):
            assert "recorded under another key" in text(client.get(address))
    with serving_run(leaky, "own", reveal=True, with_traces=False) as client:
        assert f"This user {UNNAMED}" in text(client.get("/evaluations/sample?run=own&id=open"))
