"""The benchmarks still run. Their figures mean nothing at this scale, and none is asserted."""

import json
import os
import random
import re
import shutil
import string
import subprocess
import sys

import pytest

from benchmarks import __main__ as runner
from benchmarks import processes
from benchmarks.__main__ import ROWS
from benchmarks.bench import Bench
from benchmarks.gate import gate
from benchmarks.processes import ROOT, run
from benchmarks.results import Result, Target, compared
from benchmarks.sizing import sizing
from benchmarks.texts import LANGUAGES, paragraphs
from benchmarks.workload import Workload
from ragtrace.contract.errors import RagtraceError


def benchmarks(work, *arguments):
    command = [sys.executable, "-m", "benchmarks", "--work", work, "--scale", "0.002", "--repeats", "1", "--no-peers"]
    done = subprocess.run([*command, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def make_up_texts(work):
    """So that no package is fetched."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=5)) for _ in range(1000)]
    made_up = json.dumps([" ".join(chance.choices(words, k=100)) for _ in range(80)])
    (work / "texts").mkdir()
    for language in LANGUAGES:
        (work / "texts" / f"{language}.json").write_text(made_up)


def test_every_row_is_measured_saved_and_printed(tmp_path):
    make_up_texts(tmp_path)
    assert not benchmarks(tmp_path, "--prepare").stdout
    done = benchmarks(tmp_path)

    assert "making" not in done.stderr
    assert ", ".join(f"`{row}`" for row in ROWS) + ": median of 1" in done.stdout
    assert done.stdout.count("| not measured |") == 4  # the ratios to the peers
    assert "Estimate for a billion spans a day" in done.stdout
    assert benchmarks(tmp_path, "--saved").stdout == done.stdout


def test_a_long_row_is_repeated_only_if_it_is_named(tmp_path, monkeypatch):
    rounds = []

    def row(bench):
        return lambda: rounds.append(bench.repeats) or Result([])

    monkeypatch.setattr(runner, "ROWS", {"gate": row, "memory": row})
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)
    for rows in (None, ["memory"]):
        runner.benchmarks(rows, tmp_path, repeats=3)
    assert rounds == [3, 1, 3]


def test_the_profile_names_phases(tmp_path):
    assert re.search(r"^\| Imports \| [\d.]+ s \(\d+%\) \|", benchmarks(tmp_path, "--profile").stdout, re.MULTILINE)


def test_a_run_that_misses_a_planted_leak_is_no_result(tmp_path):
    bench, load = Bench(tmp_path), Workload(300, 1000, 100)
    lines = bench.lines(load)
    load.planted_leaks += 1

    with pytest.raises(RagtraceError, match="'leaks': 3"):
        gate(bench, lines, load)


def test_text_that_cannot_be_fetched_may_be_unpacked_by_hand(tmp_path, monkeypatch):
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    monkeypatch.setenv("PATH", str(tmp_path))
    package, inside, _ = LANGUAGES["Russian"]
    folder = tmp_path / "texts" / package

    with pytest.raises(RagtraceError, match=f"unpack its files into {re.escape(str(folder))}"):
        paragraphs(Bench(tmp_path), "Russian")

    (folder / inside).mkdir(parents=True)
    (folder / inside / "page.html").write_text("<p>Not translated.</p><p>Диски\n &amp; <b>файлы</b></p>", "utf-8")
    assert paragraphs(Bench(tmp_path), "Russian") == ["Диски & файлы"]


def test_memory_is_summed_over_child_processes(tmp_path, monkeypatch):
    full, measure = tmp_path / "full", processes._resident_bytes

    def measure_and_release(pid):
        was_full, size = full.exists(), measure(pid)
        if was_full:
            full.unlink()
        return size

    monkeypatch.setattr(processes, "_resident_bytes", measure_and_release)
    hold = f"""
import pathlib, time
held, full = b'x' * 100_000_000, pathlib.Path({str(full)!r})
full.touch()
while full.exists():
    time.sleep(0.01)
"""
    parent = f"import subprocess, sys; held = b'x' * 100_000_000; subprocess.run([sys.executable, '-c', {hold!r}])"

    assert run([sys.executable, "-c", parent]).peak_bytes > 200_000_000


@pytest.mark.parametrize(
    ("target", "outcome"), [(Target(2), "met"), (Target(1.9), "**missed**"), (Target(3, at_least=True), "**missed**")]
)
def test_the_ratio_is_that_of_the_medians(target, outcome):
    cells = compared("ours", [4, 90, 3], "theirs", [2, 1, 2], "s", target).cells()

    assert cells[1:] == ["4 s (3 to 90)", "theirs: 2 s (1 to 2)", "2x", str(target), outcome]


def test_the_estimate_follows_from_the_figures():
    estimate = sizing({"sustained_spans_per_second": 20_000, "bytes_per_span": 100, "gate_spans_per_second": 100_000})

    results = [line.split(" | ")[-1].rstrip(" |") for line in estimate.splitlines()[2:]]
    assert results == ["34,700 spans/s", "3 machines", "100 GB", "3 TB", "2.78 h on one machine", "3 machines"]
