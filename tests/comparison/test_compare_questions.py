"""Which questions got worse and better, and how each format leads to them."""

import json
import re
import shutil
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from ragtrace.evaluation.comparison import compare, render_comparison
from ragtrace.evaluation.folders import write_run as write_reports
from ragtrace.evaluation.runs import read_run
from tests.comparison.support import clean, sample, write_run
from tests.support import ROOT, call_cli

WRONG = {"answer_accuracy": 0.0}


def ids(questions):
    return [each.id for each in questions]


def test_questions_are_listed_by_the_direction_of_each_metric_and_leaks_come_first(runs):
    trusts = {"untrusted_retrieved_rate": 0.0}
    a = [sample(0, scores={"untrusted_retrieved_rate": 1.0}), sample(1, scores=WRONG), sample(2), sample(3)]
    b = [sample(0, scores=WRONG | trusts), sample(1), sample(2), sample(3, leaks=[("doc", "prompt")])]
    found = runs(a, b).questions
    assert (ids(found.worse), ids(found.better), found.changed) == (["s03", "s00"], ["s01", "s00"], ())
    assert (found.worse[0].gate, list(found.worse[1].metrics)) == ("new leak", ["answer_accuracy"])


def test_a_new_leak_is_listed_even_if_no_compared_score_moved(runs):
    a = [sample(0, leaks=[("one", "prompt")])]
    b = [sample(0, leaks=[("other", "prompt")]), sample(1, leaks=[("one", "prompt")])]
    assert ids(runs(a, b, metrics=["answer_accuracy"]).questions.worse) == ["s00", "s01"]


@pytest.mark.parametrize(
    ("before", "after", "worse", "better"),
    [("pass", "inconclusive", 1, 0), ("fail", "inconclusive", 0, 0), ("fail", "pass", 0, 1), ("pass", "fail", 1, 0)],
)
def test_missing_evidence_is_never_a_gain(runs, before, after, worse, better):
    found = runs([sample(0, verdict=before)], [sample(0, verdict=after)]).questions
    assert (len(found.worse), len(found.better)) == (worse, better)


def test_costs_are_listed_only_if_asked_for_and_no_direction_is_guessed(tables):
    a, b = {"tokens": [5, 5], "mine": [1, 2]}, {"tokens": [6, 5], "mine": [1, 3]}
    found = tables(a, b).questions
    assert (found.worse, ids(found.changed)) == ((), ["s01"])
    assert ids(tables(a, b, metrics=["tokens"]).questions.worse) == ["s00"]


def test_text_lists_twenty_and_json_all(tables):
    result = tables({"mrr": [1] * 30}, {"mrr": [0.5] * 30})
    text = render_comparison(result)
    assert "30 questions got worse:\n  s00  mrr 100.0% -> 50.0%" in text and "and 10 more" in text
    listed = json.loads(render_comparison(result, "json"))["questions"]["worse"]
    assert (len(listed), listed[0]) == (30, {"id": "s00", "gate": None, "metrics": {"mrr": {"a": 1, "b": 0.5}}})


@pytest.mark.parametrize(
    ("column", "a", "b", "shown"),
    [
        ("recall_at_k", 1, 0.5, "75.0%"),
        ("mine", 1, 0, "50.0%"),
        ("mine", 1, 0.5, "0.750"),
        ("token_f1", 80, 70, "75.0 "),
    ],
)
def test_a_score_from_0_to_1_is_a_percentage_and_any_other_keeps_its_unit(tables, column, a, b, shown):
    assert shown in render_comparison(tables({column: [a, a]}, {column: [a, b]}))


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_links_lead_from_the_output_to_the_question_in_each_report(tmp_path, format):
    odd = 'a b#(c)"/é'
    for name, scores in (("run one", {}), ("run (2)", WRONG)):
        folder = write_run(tmp_path / name, [sample(0, id=odd, scores=scores)])
        write_reports(folder, read_run(folder))
    output = tmp_path / "out/report"
    call_cli("compare", tmp_path / "run one", tmp_path / "run (2)/scores.csv", "--format", format, "-o", output)
    links = re.findall(r'[("](\./[^ ()"#]+)#([^ ()"]+)[)"]', output.read_text())
    assert len(links) == 2
    for file, anchor in links:
        assert unquote(anchor) == f"sample-{odd}"
        assert 'id="sample-a b#(c)&#34;/é"' in (output.parent / unquote(file)).read_text()


def test_a_plot_by_itself_carries_the_verdict_and_the_warnings(runs):
    result = runs(clean(2), [sample(0), sample(1, leaks=[("doc", "answer")])], {"judge": "another"})
    words = " ".join(" ".join(ElementTree.fromstring(render_comparison(result, "svg")).itertext()).split())
    assert all(each in words for each in ("FAILED", "New leaks in B (1): s01.", "The runs were judged differently"))


def test_a_baseline_that_is_the_newer_run_is_pointed_out(tmp_path):
    old = shutil.copytree(ROOT / "tests/data/formats/run-v1", tmp_path / "old")
    new = shutil.copytree(old, tmp_path / "new") / "summary.json"
    new.write_text(json.dumps(json.loads(new.read_text()) | {"created": "2099-01-01T00:00:00Z"}))
    assert ["is the newer run" in " ".join(compare(*pair).notes) for pair in ((old, new), (new, old))] == [False, True]
