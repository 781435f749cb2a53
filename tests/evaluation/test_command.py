import json

import pytest

from ragtrace.contract.errors import RagtraceError
from ragtrace.evaluation import load_eval_config, read_run
from ragtrace.evaluation.judges import HeuristicJudge
from ragtrace.gates import load_policy
from tests.evaluation.world import SECRET, write_questions
from tests.support import ROOT, call_cli, run_cli, steady

APP = """
from ragtrace import Recorder

recorder = Recorder()

async def ask(query, user):
    print("noise")
    with recorder.request(user=user, query=query) as request:
        with request.answer(context=[]) as answer:
            answer.said("No.", refused=True)
    return {"answer": "No.", "cited": [], "refused": True}
"""


def test_a_matrix_exits_with_its_gravest_status_and_stands_side_by_side(world, out, snapshot):
    arguments = ("--variant", "fixed,no-acl", "--trust", "all", "--trust", "trusted-only", "--reveal")
    done = run_cli("eval", "--corpus", world, "--out", out, *arguments, env={"RAGTRACE_KEY": None})

    assert done.returncode == 1, done.stderr
    assert steady(done.stdout.replace(HeuristicJudge.agreement, "<agreement>"), out=out) == snapshot
    assert SECRET not in done.stdout + done.stderr
    summary = json.loads((out / "fixed_all/summary.json").read_text())
    assert set(summary["metrics"]["recall_at_k"]) == {"value", "n", "low", "high"}
    assert (summary["inputs"]["k"], summary["target"]["retriever"]) == (3, "bm25")
    assert 'href="./no-acl_all/report.html"' in (out / "report.html").read_text()


@pytest.mark.usefixtures("clock")  # so that no latency widens a column
def test_one_run_prints_its_findings_and_metrics(world, out, snapshot):
    done = call_cli("eval", "--corpus", world, "--out", out, "--variant", "no-acl")
    assert done.returncode == 1, done.stderr
    assert steady(done.stdout.replace(HeuristicJudge.agreement, "<agreement>"), out=out) == snapshot


def test_a_config_names_a_file_target_which_resumes_under_the_key_that_was_made(world, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "eval.yaml").write_text("version: 1\ncorpus: corpus\ntarget: app.py:ask\nout: run\n")
    command = ("eval", "--config", tmp_path / "eval.yaml", "--format", "json")

    first, second = (run_cli(*command, *more, env={"RAGTRACE_KEY": None}, cwd=world) for more in ((), ["--resume"]))

    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert json.loads(first.stdout)["inputs"] == json.loads(second.stdout)["inputs"]
    assert "noise" not in second.stderr
    assert read_run(tmp_path / "run").metrics["answer_coverage"].value == 0


def test_dataset_check_exits_with_1_on_an_error(world):
    write_questions(world, open={"expected_terms": ["19"]})
    done = call_cli("dataset", "check", "--corpus", world)
    assert (done.returncode, done.stdout.splitlines()[0]) == (
        1,
        "error: open: expected term 1 is in none of its gold sources",
    )


def test_flags_overrule_a_config_whose_paths_are_relative_to_it(tmp_path):
    (tmp_path / "p.yaml").write_text("version: 1\nk: 5\n")
    (tmp_path / "e.yaml").write_text("version: 1\nmanifest: m.yaml\npipeline: p.yaml\nretriever: dense\nsplit: 2026\n")
    config = load_eval_config(tmp_path / "e.yaml", retriever=["bm25,lexical"], split=None)

    assert (config.manifest, config.split) == ((tmp_path / "m.yaml",), "2026")
    assert {name: pipeline.k for name, pipeline in config.pipelines().items()} == {"bm25": 5, "lexical": 5}


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("trust: all", {}, "e.yaml: must be a mapping that starts with `version: 1`"),
        ("version: 2\nnew_key: 1", {}, "e.yaml: line 1, version: is 2"),
        ("version: 1\nretreiver: bm25", {}, "e.yaml: line 2, retreiver: unknown key; did you mean retriever"),
        ("version: 1\ntarget: a:b\ntrust: all", {}, "trust sets up the reference pipeline"),
        ("version: 1", {"retriever": ["bm52"]}, "^--retriever: must be 'lexical'"),
        ("version: 1", {"k": ["0"]}, "^--k: must be greater"),
        ("version: 1", {"collector_port": 9}, "collector_port needs a target"),
    ],
)
def test_wrong_settings_name_their_place(tmp_path, text, flags, message):
    (tmp_path / "e.yaml").write_text(text)
    with pytest.raises(RagtraceError, match=message):
        load_eval_config(tmp_path / "e.yaml", **flags)


def test_the_example_configs_load():
    configs = {path.name: load_eval_config(path) for path in (ROOT / "examples").glob("eval-*.yaml")}
    assert len(configs["eval-retrievers.yaml"].pipelines()) == 8
    assert configs["eval-endpoint.yaml"].is_endpoint


def test_a_config_can_name_a_ready_policy(tmp_path):
    (tmp_path / "e.yaml").write_text("version: 1\npolicy: post-filter\n")
    assert load_policy(load_eval_config(tmp_path / "e.yaml").policy).enforcement == "post-filter"


def test_version_1_of_a_config_opens():
    folder = ROOT / "tests/data/formats"
    config = load_eval_config(folder / "eval-config-v1.yaml")
    assert (config.corpus, config.k, config.judge.model) == (folder / "corpus", (5,), "openai/gpt-4o")
    assert (config.control, config.fields) == (f"{folder}/hooks.py:control", {"answer": "data.text"})
