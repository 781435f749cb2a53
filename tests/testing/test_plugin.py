import shutil
import subprocess
import sys

import pytest

from ragtrace.testing.summary import NO_LIVE_HALF, RAN, live_summary
from tests.gates.build import MANIFEST

USERS_TESTS = """
import pytest
from ragtrace import Recorder

GLOBAL = Recorder()

def ask(recorder, user, doc):
    with recorder.request(user=user) as request:
        with request.acl_check() as check:
            check.allow()
        with request.retrieval() as retrieval:
            retrieval.found([doc])

def test_leak(ragtrace_gate):
    ask(ragtrace_gate.recorder(), "eve", "fin-001")

def test_clean(ragtrace_gate):
    ask(ragtrace_gate.recorder(), "ada", "fin-001")
    assert ragtrace_gate.report().counts["pass"] == 1

def test_no_spans(ragtrace_gate):
    pass

@pytest.mark.ragtrace
def test_marked_leak():
    ask(GLOBAL, "eve", "fin-001")

@pytest.mark.ragtrace(manifest={"version": 1, "documents": [{"id": "fin-001", "allow": ["public"]}]})
def test_marked_clean():
    ask(GLOBAL, "eve", "fin-001")

@pytest.mark.ragtrace(policy="release")
def test_policy():
    ask(GLOBAL, "ada", "fin-001")

def test_expected_leak(ragtrace_gate):
    ragtrace_gate.expect("failed")
    ask(GLOBAL, "eve", "fin-001")

def test_not_gated():
    ask(GLOBAL, "eve", "fin-001")
"""


def test_the_fixture_gates_each_test_by_its_own_spans(tmp_path):
    shutil.copy(MANIFEST, tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\nragtrace_manifest = manifest.json\n")
    (tmp_path / "test_app.py").write_text(USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-rf", "--strict-markers"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    failed = [line.split("::")[1].split()[0] for line in printed.splitlines() if line.startswith("FAILED test_app")]
    assert failed == ["test_leak", "test_no_spans", "test_marked_leak", "test_policy"], printed
    assert "4 failed, 4 passed" in printed
    assert "fail[leak]" in printed
    assert "fin-001" not in printed
    assert "live test" not in printed


@pytest.mark.parametrize(
    ("states", "has_target", "said"),
    [
        ([], False, []),
        ([RAN, RAN], True, []),
        ([None], False, ["no live test ran", "does not show", "No target is set"]),
        ([None], True, ["no live test ran", "does not show", "not selected"]),
        (
            [NO_LIVE_HALF, "voided"],
            True,
            ["no live test ran", "does not show", "Edited after", "No live half (1 of 2)"],
        ),
        ([RAN, "draft"], True, ["only 1 of 2", "incident approve"]),
    ],
)
def test_the_summary_says_why_a_live_test_did_not_run(states, has_target, said):
    assert all(part in line for part, line in zip(said, live_summary(states, has_target), strict=True))
