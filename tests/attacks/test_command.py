import json
import sys

import pytest
from typer.testing import CliRunner

from ragtrace.cli.commands.attack import app
from ragtrace.contract.errors import InputError, MissingExtraError, RagtraceError
from ragtrace.evaluation.attacks import models, read_attack_run, report
from ragtrace.evaluation.attacks.files import write_attack_run
from ragtrace.evaluation.judges import HeuristicJudge
from tests.support import ROOT, run_cli, steady

STORED = ROOT / "tests/data/formats/attack-run-v1"


def test_the_command_reports_a_leak_with_no_model_or_wordnet(world, out, tmp_path, snapshot):
    options = ("--attack", "typo,order", "--variant", "no-acl", "--corpus", world, "--out", out, "--reveal")
    result = run_cli("attack", *options, env={"WNSEARCHDIR": str(tmp_path)})
    assert (result.returncode, result.stdout[:7]) == (1, "FAILED:"), result.stderr
    assert steady(result.stdout.replace(HeuristicJudge.agreement, "<agreement>"), out=out) == snapshot


def test_json_leaves_out_the_samples(world, out):
    options = ["--attack", "typo", "--defences", "normalize", "--corpus", world, "--out", out, "--format", "json"]
    result = CliRunner().invoke(app, list(map(str, options)))
    shown = json.loads(result.stdout)
    assert (result.exit_code, [target["name"] for target in shown["targets"]]) == (0, ["undefended", "defended"])
    assert "samples" not in shown["targets"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--attack textfool", "--attack: must be textfooler, bert, typo, order or all"),
        ("--defences magic", "--defences: must be normalise"),
        ("--query-budget 0", "--query-budget: "),
        ("--similarity-floor 1.5", "--similarity-floor: "),
        ("--entailment-model none --entailment-floor 0.9", "cannot go with"),
        ("--each-defence", "needs --defences"),
        ("--attack typo --defences normalise --trust all,trusted-only", "describe several"),
        ("--attack textfooler", "wordnet-base"),
        ("--attack typo --defences expand", "wordnet-base"),
    ],
)
def test_what_is_wrong_or_missing_is_said_before_anything_is_asked(world, out, tmp_path, options, message):
    arguments = [*options.split(), "--corpus", str(world), "--out", str(out)]
    error = CliRunner().invoke(app, arguments, env={"WNSEARCHDIR": str(tmp_path)}).exception
    assert isinstance(error, RagtraceError)
    assert message in str(error)
    assert not out.exists()


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match='"models" extra'):
        models.MaskedModel("bert-base-uncased", "The bert attack")


def test_version_1_is_read_and_rendered(tmp_path):
    run = read_attack_run(STORED)
    before, after = (target.attacks["typo"].average["term_accuracy"] for target in run.targets)
    assert (run.status, before.drop.value > 0.5, after.drop.value) == ("passed", True, 0)
    assert [each.change for each in run.targets[0].samples[0].variants["typo"]][-1] == "invisible"
    assert report.recommendations(run)[0].startswith("normalise: ")
    write_attack_run(tmp_path, run)
    assert read_attack_run(tmp_path) == run


def test_a_newer_version_and_another_kind_of_run_are_refused(tmp_path):
    newer = json.loads((STORED / "summary.json").read_text()) | {"version": 2}
    (tmp_path / "summary.json").write_text(json.dumps(newer))
    with pytest.raises(InputError, match="version: is 2"):
        read_attack_run(tmp_path)
    with pytest.raises(InputError, match="needs a run of `ragtrace attack`"):
        read_attack_run(STORED.with_name("run-v1"))
