"""Large inputs take other paths than small ones. With the thresholds lowered, each must give the same report."""

import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time

import pytest

from benchmarks.workload import KEY, KEY_TEXT, Workload
from ragtrace.access import load_manifests
from ragtrace.contract.errors import InputError
from ragtrace.gates import Policy, Status, findings, gate_paths, gate_spans, header, render_report
from ragtrace.gates.batch import buckets
from ragtrace.gates.render import FORMATS
from ragtrace.store import Store, codec
from ragtrace.traces import reader
from ragtrace.traces.formats import otlp_json
from tests.store.harms import flip_page
from tests.store.workload import segment_files
from tests.support import COMMAND, run_cli

WORKLOAD = Workload(1000, documents=1000, users=200)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workload")
    WORKLOAD.write_manifest(folder / "manifest.json")
    WORKLOAD.write_lines(folder / "traces.jsonl")
    return folder


@pytest.fixture(scope="module")
def gate(folder):
    manifests = load_manifests([folder / "manifest.json"], [KEY])
    return lambda *paths, **options: gate_paths(paths, manifests, keys=[KEY], **options)


@pytest.fixture(scope="module")
def expected(folder):
    spans = [span for batch in WORKLOAD.batches() for span in batch]
    return gate_spans(spans, load_manifests([folder / "manifest.json"], [KEY]), Policy(), [KEY])


@pytest.fixture
def small_thresholds(expected, monkeypatch, tmp_path):
    monkeypatch.setattr(reader, "PART_BYTES", 500_000)
    monkeypatch.setattr(buckets, "RUN_BYTES", 200_000)
    monkeypatch.setattr(codec, "SPANS_PER_BUCKET", 500)
    monkeypatch.setattr(findings, "MOST_IN_MEMORY", 2)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    yield
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize("jobs", [1, 2])
def test_parts_runs_buckets_and_findings_on_disk_change_nothing(folder, gate, expected, small_thresholds, jobs):
    phases = []
    report = gate(folder / "traces.jsonl", jobs=jobs, progress=lambda *step: phases.append(step))
    assert report.counts["leaks"] == WORKLOAD.planted_leaks
    assert [render_report(report, name) for name in FORMATS] == [render_report(expected, name) for name in FORMATS]
    assert (report.findings[-1], report.findings[2:5]) == (expected.findings[-1], expected.findings[2:5])
    assert {phase for phase, done, total in phases if done == total > 1} == {"reading", "judging"}


@pytest.mark.parametrize("size", [2**16 - 1, 2**16, 200_000])
def test_a_large_index_of_fingerprints_is_digested_in_pieces_to_the_same_value(size):
    pair = b"head", random.Random(0).randbytes(size)
    assert header._digest(header._in_pieces(*pair)) == header._digest([pair])


def test_a_request_spread_over_stores_and_files_is_judged_whole(gate, expected, small_thresholds, tmp_path):
    batches = list(WORKLOAD.batches())
    for number in range(2):
        with Store(tmp_path / f"store-{number}") as store:
            for batch in batches[number::3]:
                store.append(batch)
            if number:
                store.compact()
    (tmp_path / "rest.gz").write_bytes(gzip.compress(b"\n".join(map(otlp_json.encode, batches[2::3]))))
    assert gate(tmp_path / "store-0", tmp_path / "store-1", tmp_path / "rest.gz", jobs=2) == expected


@pytest.mark.parametrize("jobs", [1, 2])
def test_what_is_whole_of_a_damaged_store_is_judged_and_never_passes(gate, expected, small_thresholds, tmp_path, jobs):
    leaking = {finding.trace_id for finding in expected.findings}
    spans = [span for batch in WORKLOAD.batches() for span in batch]
    with Store(tmp_path / "store", background=False) as store:
        store.append([span for span in spans if span.trace_id not in leaking])
        store.compact()
    assert gate(tmp_path / "store").status is Status.PASSED
    shutil.copytree(tmp_path / "store", tmp_path / "leaking")
    with Store(tmp_path / "leaking", background=False) as store:
        store.append([span for span in spans if span.trace_id in leaking])
    for name in ("store", "leaking"):
        flip_page(*segment_files(tmp_path / name))  # of a row group, which has 512 traces
    with pytest.raises(InputError, match="is damaged"):
        gate(tmp_path / "store", jobs=jobs)
    report = gate(tmp_path / "store", jobs=jobs, skip_bad=True)
    assert (report.status, report.counts["pass"]) == (Status.INCONCLUSIVE, WORKLOAD.requests - len(leaking) - 512)
    report = gate(tmp_path / "leaking", jobs=jobs, skip_bad=True)
    assert (report.status, report.counts["leaks"], len(report.skipped)) == (Status.FAILED, WORKLOAD.planted_leaks, 1)


def test_a_fault_deep_in_a_split_file_has_its_true_line(folder, gate, small_thresholds, tmp_path):
    lines = (folder / "traces.jsonl").read_bytes().splitlines()
    lines[5] = lines[5][:-9]
    (tmp_path / "cut.jsonl").write_bytes(b"\n".join(lines))
    with pytest.raises(InputError, match=r"cut\.jsonl: line 6"):
        gate(tmp_path / "cut.jsonl", jobs=2)
    report = gate(tmp_path / "cut.jsonl", jobs=2, skip_bad=True)
    assert (report.counts["spans"], len(report.skipped)) == (WORKLOAD.spans - 512, 1)
    assert report.status is not Status.PASSED


def test_a_value_of_many_lines_across_a_cut_is_read_whole(folder, gate, expected, small_thresholds, tmp_path):
    lines = (folder / "traces.jsonl").read_text().splitlines()
    lines[1] = json.dumps(json.loads(lines[1]), indent=1)
    (tmp_path / "mixed.jsonl").write_text("\n".join(lines))
    assert gate(tmp_path / "mixed.jsonl", jobs=2) == expected


def test_the_command_forks_its_workers_and_can_read_a_pipe_beside_a_file(folder, tmp_path):
    first, *rest = (folder / "traces.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "large.jsonl").write_text("".join(rest) * 20)
    options = ["-m", folder / "manifest.json", "-f", "json", "--jobs", "2"]
    done = run_cli("gate", tmp_path / "large.jsonl", "-", *options, input=first, env={"RAGTRACE_KEY": KEY_TEXT})
    counts = json.loads(done.stdout)["counts"]
    assert (counts["leaks"], counts["inconclusive"], done.stderr) == (WORKLOAD.planted_leaks, 0, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_leaves_no_temporary_file(folder, tmp_path, number):
    environment = os.environ | {"TMPDIR": str(tmp_path), "RAGTRACE_KEY": KEY_TEXT}
    with subprocess.Popen(
        [*COMMAND, "gate", "-"],
        stdin=subprocess.PIPE,
        env=environment,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # the tests may run under nohup
    ) as gate:
        while not any(tmp_path.glob("ragtrace-*")):
            assert gate.poll() is None
            time.sleep(0.02)
        gate.stdin.write((folder / "traces.jsonl").read_bytes())  # more than a pipe holds, so the gate is reading
        gate.send_signal(number)
        gate.communicate()
        assert gate.returncode == 128 + number
    assert list(tmp_path.iterdir()) == []
