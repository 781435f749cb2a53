"""Two collectors, a Dask scheduler, two workers and the gate, each on a host of its own. They share only a disk."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from benchmarks.workload import KEY_TEXT, Workload
from ragtrace.store import StoreReader
from tests.integration.hosts import Network
from tests.store.workload import wait_until
from tests.support import COMMAND, run_cli

WORKLOAD = Workload(17_000, documents=2000, users=400)  # eight buckets
TOKENS = {"RAGTRACE_INGEST_TOKEN": "the-token-for-sending", "RAGTRACE_READ_TOKEN": "the-token-for-reading"}
KEYED = {"RAGTRACE_KEY": KEY_TEXT}
# How long Dask waits for a silent host. By default it is 30 s, and this is the least.
IMPATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s", "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "10s"}
GATE = ["gate", "a", "b", "--manifest", "manifest.json", "--format", "json"]
PATIENCE = 300

# As a load balancer would: each batch goes to the next collector, whichever traces its spans are of.
SEND_IN_TURNS = """
import itertools, os, sys
from http.client import HTTPConnection
headers = {"Content-Type": "application/json", "Authorization": "Bearer " + os.environ["RAGTRACE_INGEST_TOKEN"]}
for line, address in zip(open("traces.jsonl", "rb"), itertools.cycle(sys.argv[1:])):
    connection = HTTPConnection(address, 4318)
    connection.request("POST", "/v1/traces", line, headers)
    assert connection.getresponse().status == 200
"""

# The first worker that is given a third bucket, of its share of four, stands still until the test has dealt with it.
STOP_HALFWAY = """
import os, signal
from distributed import WorkerPlugin

class Stop(WorkerPlugin):
    begun = 0

    def transition(self, key, start, finish, **_):
        self.begun += finish == "executing" and "bucket" in str(key)
        if self.begun == 3:
            try:
                os.symlink(str(os.getpid()), "stopped")
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGSTOP)

async def dask_setup(worker):
    await worker.plugin_add(Stop(), name="stop")
"""


def start(running, host, folder, command, variables, **options):
    keyless = {name: value for name, value in os.environ.items() if not name.startswith("RAGTRACE_")}
    process = subprocess.Popen(host.command(*command), cwd=folder, env=keyless | variables, text=True, **options)
    running.enter_context(process)
    running.callback(process.kill)
    return process


def start_server(running, host, folder, command, variables, ready):
    log = folder / f"{host.namespace}.log"
    with log.open("w") as output:
        process = start(running, host, folder, command, variables, stdout=output, stderr=output)

    def wait():
        wait_until(lambda: ready in log.read_text() or process.poll() is not None, PATIENCE)
        assert process.poll() is None, log.read_text()

    return process, wait


def dask(*arguments, on):
    return [sys.executable, "-m", "dask", *arguments, "--host", on.address, "--no-dashboard"]


@pytest.fixture(scope="module")
def network():
    with ExitStack() as made:
        yield Network(made)


@pytest.fixture(scope="module")
def folder(network, tmp_path_factory):
    """With the stores of two collectors, which go on running."""
    folder = tmp_path_factory.mktemp("hosts")
    WORKLOAD.write_manifest(folder / "manifest.json")
    WORKLOAD.write_lines(folder / "traces.jsonl")
    hosts = {store: network.host() for store in "ab"}
    with ExitStack() as running:
        commands = {
            host.address: [*COMMAND, "serve", "--store", it, "--host", host.address] for it, host in hosts.items()
        }
        servers = [
            start_server(running, host, folder, commands[host.address], KEYED | TOKENS, "OTLP/HTTP")
            for host in hosts.values()
        ]
        for _, wait in servers:
            wait()
        application = start(running, network.host(), folder, [sys.executable, "-c", SEND_IN_TURNS, *commands], TOKENS)
        assert application.wait(PATIENCE) == 0
        yield folder


@pytest.fixture(scope="module")
def expected(folder):
    """The report of one process."""
    with StoreReader(folder / "a") as one, StoreReader(folder / "b") as other:
        first, second = ({span.trace_id for span in each.bucket(0, 8)} for each in (one, other))
    assert len(first & second) > 0.8 * len(first | second)
    done = run_cli(*GATE, "--jobs", "1", "--no-cache", cwd=folder, env=KEYED)
    counts = json.loads(done.stdout)["counts"]
    leaks = WORKLOAD.planted_leaks
    assert (counts["spans"], counts["leaks"], counts["pass"]) == (WORKLOAD.spans, leaks, WORKLOAD.requests - leaks)
    return done.stdout


@pytest.mark.parametrize("loses_power", [False, True])
def test_the_report_is_that_of_one_process_when_a_worker_dies_halfway(network, folder, expected, tmp_path, loses_power):
    (tmp_path / "stop_halfway.py").write_text(STOP_HALFWAY)
    scheduler, client, *hosts = (network.host() for _ in range(4))
    address = f"tcp://{scheduler.address}:8786"
    worker = ["worker", address, "--no-nanny", "--nthreads", "1", "--preload", "stop_halfway.py"]
    with ExitStack() as running:
        start_server(running, scheduler, tmp_path, dask("scheduler", on=scheduler), IMPATIENT, "Scheduler at")[1]()
        servers = [
            start_server(running, it, tmp_path, dask(*worker, on=it), IMPATIENT, "Registered to") for it in hosts
        ]
        for _, wait in servers:
            wait()
        workers = {process.pid: (process, host) for (process, _), host in zip(servers, hosts, strict=True)}
        with (tmp_path / "report.json").open("w") as report:
            command = [*COMMAND, *GATE, "--scheduler", address]
            gate = start(running, client, folder, command, KEYED | IMPATIENT, stdout=report)
        wait_until(lambda: (tmp_path / "stopped").is_symlink() or gate.poll(), PATIENCE)
        assert gate.poll() is None
        victim, host = workers[int(os.readlink(tmp_path / "stopped"))]
        if loses_power:
            host.unplug()
        victim.kill()
        assert (victim.wait(), gate.wait(PATIENCE)) == (-signal.SIGKILL, 1)
    assert (tmp_path / "report.json").read_text() == expected
