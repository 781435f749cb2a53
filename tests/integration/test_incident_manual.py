import os
import re
import subprocess
import sys
from pathlib import Path

from tests.incidents.support import invoke
from tests.support import ROOT

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/incidents.md").read_text(), re.DOTALL)


def blocks(language):
    return [text for kind, text in BLOCKS if kind == language]


def test_the_walk_through_runs_and_prints_what_it_shows(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", "-eo", "pipefail", "-c", "".join(blocks("sh"))]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": path, "CI": ""}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for line in blocks("text")[0].splitlines():
        assert line in done.stdout
    assert "never seen to fail" not in done.stderr
    outcomes = re.findall(r"^(FAILED|PASSED): \d of 2 checks|(2 passed) in", done.stdout, re.MULTILINE)
    assert list(map("".join, outcomes)) == ["FAILED", "PASSED", "2 passed"]


def test_the_probe_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command, shown = blocks("console")[0].splitlines()
    assert invoke(*command.split()[2:]).stdout.startswith(shown)
    assert list(tmp_path.glob("tests/incidents/cache-*.fixture.json"))
