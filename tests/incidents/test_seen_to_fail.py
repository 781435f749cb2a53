"""The record that a fixture failed on a target, and the warning of `incident approve` without one."""

import json
import shutil

import pytest

from ragtrace.evaluation.config import load_eval_config
from ragtrace.incidents.failures import was_seen_to_fail
from ragtrace.probes.probe import as_data, probe
from tests.incidents.support import edit, only_fixture
from tests.incidents.wiki import Wiki
from tests.support import ROOT, call_cli

WARNING = "never seen to fail"


@pytest.fixture
def wiki(tmp_path):
    return Wiki(tmp_path, "stale")


def probed(wiki):
    return probe(load_eval_config(wiki.config()), skip=["by-id", "anonymous"], capture=wiki.folder / "fixtures")


@pytest.fixture
def draft(wiki):
    ((path, _),) = probed(wiki).fixtures
    record_of(path).unlink()
    return path


def record_of(path):
    return path.with_name(f"{path.name}.failed")


def replay(wiki, path, ci=None):
    return call_cli("incident", "replay", path, "--config", wiki.config(), env={"CI": ci})


def approve(path):
    done = call_cli("incident", "approve", path, "--by", "on-call")
    assert (done.returncode, only_fixture(path).state) == (0, "approved")
    return done.stderr


def test_a_probe_tries_its_draft(wiki):
    (fixture,) = as_data(probed(wiki), reveal=False)["fixtures"]
    assert (fixture["seen_to_fail"], approve(wiki.folder / "fixtures")) == (True, "")


def test_a_probe_says_if_its_draft_misses_the_fault(wiki, draft):
    edit(draft, lambda data: data["live"].update(setup=[step for step in data["live"]["setup"] if step["do"] != "ask"]))
    report = probed(wiki)
    assert (report.seen_to_fail, "does not reproduce the fault" in report.notes[-1]) == (frozenset(), True)


def test_a_replay_records_the_failure_and_leaves_the_fixture_as_it_is(wiki, draft):
    before, done = draft.read_bytes(), replay(wiki, draft)
    assert (done.returncode, draft.read_bytes(), f"Wrote {record_of(draft)}" in done.stderr) == (1, before, True)
    draft.write_text(json.dumps(json.loads(before), indent=8))
    assert approve(draft) == ""


@pytest.mark.parametrize("fault", [None, "refuses"])
def test_neither_a_pass_nor_refusing_everyone_shows_the_fault(fault, wiki, draft):
    wiki.fault = fault
    assert replay(wiki, draft).returncode == bool(fault)
    assert WARNING in approve(draft)


def test_an_edited_fixture_has_to_fail_again(wiki, draft):
    replay(wiki, draft)
    edit(draft, lambda data: data["live"].update(query="Hello"))
    assert WARNING in approve(draft)
    edit(draft, lambda data: data["live"].update(query="Good morning"))
    replay(wiki, draft)
    assert approve(draft) == ""


def test_nothing_is_written_in_ci_or_for_an_approved_fixture(wiki, draft):
    assert "not recorded" in replay(wiki, draft, ci="true").stderr
    approve(draft)
    assert (replay(wiki, draft).returncode, list(draft.parent.iterdir())) == (1, [draft])


@pytest.mark.parametrize("obstacle", ["folder", "link"])
def test_a_record_that_cannot_be_written_does_not_cost_the_result(obstacle, wiki, draft, tmp_path):
    record_of(draft).mkdir() if obstacle == "folder" else record_of(draft).symlink_to(tmp_path / "other")
    done = replay(wiki, draft)
    assert (done.returncode, "not recorded" in done.stderr, (tmp_path / "other").exists()) == (1, True, False)
    assert WARNING in approve(draft)


def test_a_fixture_with_no_live_half_can_never_fail(draft):
    edit(draft, lambda data: data.pop("live"))
    assert "it has no live half" in approve(draft)


def test_version_1_of_the_record_counts_and_a_damaged_one_does_not(tmp_path):
    for name in ("fixture-v1.json", "fixture-v1.json.failed"):
        record = shutil.copy(ROOT / "tests/data/formats" / name, tmp_path / name)
    file, text = only_fixture(tmp_path / "fixture-v1.json"), record.read_text()
    assert was_seen_to_fail(file)
    for damaged in ("", "[]", text[:30], text.replace('"version": 1', '"version": 2')):
        record.write_text(damaged)
        assert not was_seen_to_fail(file)
