"""A real Dask scheduler and two worker processes, on loopback. test_hosts.py has them on hosts of their own."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import distributed
import pytest
from msgspec.structs import replace

from benchmarks.workload import KEY, KEY_TEXT, Workload
from ragtrace.access import load_manifests
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.gates import Gate, gate_paths, load_policy
from ragtrace.gates.batch.buckets import open_buckets
from ragtrace.gates.batch.cluster import _judge, seal_job
from ragtrace.gates.batch.job import BucketJob
from ragtrace.gates.selection import EVERYTHING
from ragtrace.store import Store
from tests.store.harms import flip_page
from tests.store.workload import segment_files
from tests.support import ROOT, run_cli

WORKLOAD = Workload(20_000, documents=2000, users=400)
SECRET = "code word 0000010"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two collectors' stores, with the spans of most requests in both."""
    folder = tmp_path_factory.mktemp("cluster")
    WORKLOAD.write_manifest(folder / "manifest.json")
    with Store(folder / "a") as one, Store(folder / "b") as other:
        for number, batch in enumerate(WORKLOAD.batches()):
            batch[0] = replace(batch[0], name=SECRET) if number == 7 else batch[0]
            (one if number % 2 else other).append(batch)
        one.compact()
    waivers = [
        {"rule": "leak", "user": f"user-{n}", "reason": "ask user-0", "expires": "2999-01-01"} for n in range(100)
    ]
    rules = {"custom_rules": [str(ROOT / "gates/trusted_citations.py")], "rules": {"trusted-citations": "warn"}}
    (folder / "policy.json").write_text(json.dumps({"version": 1, "waivers": waivers} | rules))
    return folder


@pytest.fixture
def cluster(tmp_path):
    keyless = {name: value for name, value in os.environ.items() if not name.startswith("RAGTRACE_")}
    file = tmp_path / "scheduler.json"
    with ExitStack() as running:

        def start(*arguments):
            loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *arguments, *loopback, "--scheduler-file", file]
            process = running.enter_context(subprocess.Popen(command, env=keyless, cwd=tmp_path))
            running.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        deadline = time.monotonic() + 120
        while not file.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        with distributed.Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, workers


def inputs(folder):
    manifests = load_manifests([folder / "manifest.json"], [KEY])
    return [folder / "a", folder / "b"], manifests, load_policy(folder / "policy.json"), [KEY]


def test_the_command_prints_the_local_report(folder, cluster):
    command = ["gate", "a", "b", "-m", "manifest.json", "-p", "policy.json", "-f", "json"]
    local, remote = (
        run_cli(*command, *extra, cwd=folder, env={"RAGTRACE_KEY": KEY_TEXT, "XDG_CACHE_HOME": str(folder)})
        for extra in ([], ["--scheduler", cluster[0]])
    )
    assert (remote.returncode, remote.stdout) == (1, local.stdout), remote.stderr
    report = json.loads(remote.stdout)
    assert (report["counts"]["leaks"], report["counts"]["inconclusive"]) == (WORKLOAD.planted_leaks, 0)
    assert report["counts"]["waived"] > 0
    assert {finding["rule"] for finding in report["findings"]} == {"leak", "plaintext", "trusted-citations"}


def test_the_gate_gives_up_when_the_last_worker_dies_with_a_result(folder, cluster, monkeypatch):
    address, workers = cluster
    wait = distributed.wait

    def wait_and_kill(*futures, **options):
        done = wait(*futures, **options)
        for worker in workers:
            worker.kill()
            worker.wait()
        return done

    monkeypatch.setattr(distributed, "wait", wait_and_kill)
    monkeypatch.setattr("ragtrace.gates.batch.cluster._PATIENCE_SECONDS", 2)
    with pytest.raises(RagtraceError, match="has had no worker for 2 s"):
        gate_paths(*inputs(folder), scheduler=address)


def test_a_damaged_store_gives_the_local_report_or_the_local_error(folder, cluster, tmp_path):
    paths, *settings = inputs(folder)
    copies = [shutil.copytree(path, tmp_path / path.name) for path in paths]
    for segment in segment_files(copies[0]):
        flip_page(segment)
    with pytest.raises(InputError, match=r"\.parquet.* is damaged"):
        gate_paths(copies, *settings, scheduler=cluster[0])
    report = gate_paths(copies, *settings, skip_bad=True, scheduler=cluster[0])
    assert report == gate_paths(copies, *settings, skip_bad=True)
    assert report.skipped
    assert report.counts["leaks"] > WORKLOAD.planted_leaks / 2


def test_workers_are_sent_no_key_name_or_secret(folder):
    paths, *settings = inputs(folder)
    with open_buckets([str(paths[0])]) as opened:
        job = seal_job(BucketJob(Gate(*settings), opened, EVERYTHING))
    sent = pickle.dumps(job)
    assert KEY.token("doc", "doc-10").encode() in sent
    assert [word for word in (KEY_TEXT, "user-", "doc-1", "team-", "acme", "code word") if word.encode() in sent] == []


def test_a_job_can_be_sent_on_while_a_worker_judges_with_it(folder, monkeypatch):
    paths, *settings = inputs(folder)
    copies = []
    with open_buckets([str(paths[0])]) as opened:
        job = seal_job(BucketJob(Gate(*settings), opened, EVERYTHING))
        monkeypatch.setattr("ragtrace.gates.batch.job.tally_traces", lambda *_: copies.append(len(pickle.dumps(job))))
        _judge(0, job)
    assert len(copies) == opened.parts + 1  # the last for what retention has removed


def test_a_trace_file_is_refused(folder):
    with pytest.raises(InputError, match="is not a store"):
        gate_paths([folder / "policy.json"], *inputs(folder)[1:], scheduler="tcp://127.0.0.1:1")
