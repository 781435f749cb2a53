"""Kills a repair with SIGKILL before each change that it makes on disk, and runs it again."""

import shutil
import subprocess
import sys

import pytest

from ragtrace.contract.verdicts import Verdict
from ragtrace.store import RequestRow, Store
from ragtrace.store.codec import pack_batch
from ragtrace.store.incidents import Failure, IncidentBook
from ragtrace.store.repair import repair
from ragtrace.store.verification import verify
from tests.store.harms import flip_in, flip_page
from tests.store.test_repair import compacted
from tests.store.workload import canonical, request, requests, stored

# Leaves a copy of the store for each kill. It forks, so that it has to import only once.
KILLING = """
import itertools, os, shutil, signal, sys
from pathlib import Path
import ragtrace.store.segment_writer
from ragtrace.store import database
from ragtrace.store.repair import repair

def die_before_change(fatal):
    changes = itertools.count()

    def note(is_change):
        if is_change and next(changes) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect(file, mode, *pragmas, connect=database._connect):
        connection = connect(file, mode, *pragmas)
        if mode != "ro":
            connection.set_trace_callback(lambda sql: note(sql in ("COMMIT", "PRAGMA journal_mode = DELETE")))
        return connection

    database._connect = connect
    sys.addaudithook(lambda event, of: note(event in ("os.rename", "os.remove", "os.link") and os.path.exists(of[0])))
    sys.addaudithook(lambda event, of: note(event == "open" and "x" in (of[1] or "")))

for fatal in itertools.count():
    copy = shutil.copytree(sys.argv[1], Path(sys.argv[2], str(fatal)))
    if not os.fork():
        die_before_change(fatal)
        list(repair(copy))
        os._exit(0)
    if (code := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        shutil.rmtree(copy)
        sys.exit(code)
"""


@pytest.mark.parametrize("is_inbox_damaged", [False, True])
def test_a_repair_that_is_killed_anywhere_hides_no_loss_and_can_be_run_again(tmp_path, is_inbox_damaged):
    path, trace_id = tmp_path / "crashed", "ab" * 16
    with Store(tmp_path / "store", background=False) as store:
        compacted(store, request(0))
        name = compacted(store, request(1)).name
        store.append(request(2))
        store.verdicts.replace([RequestRow(trace_id, "cd" * 8, 5, Verdict.FAIL)])
        store.incidents.note([Failure("one", "cause", "app", trace_id, 5, 1)])
        store.incidents.handle("one", "ack", "ada", "looking into it")
    flip_page(store.path / "segments" / name)
    flip_in(store.path / "inbox.sqlite", pack_batch(request(2)))
    with Store(store.path, background=False, despite_damage=True) as store:
        store.append(request(3))
        shutil.copytree(store.path, path)  # as a crash leaves it: this batch is only in the log
    if is_inbox_damaged:
        flip_in(path / "inbox.sqlite", b"footer_crc")
        flip_in(path / "verdicts.sqlite", trace_id.encode())
        flip_in(path / "incidents.sqlite", trace_id.encode())

    subprocess.run([sys.executable, "-c", KILLING, path, tmp_path / "killed"], check=True)
    copies = list((tmp_path / "killed").iterdir())
    assert len(copies) > 5
    for copy in copies:
        found = verify(copy)
        assert found.errors or len(found.losses) == 2
        list(repair(copy))
        found = verify(copy)
        assert (found.errors, len(found.losses), stored(copy)) == ([], 2, canonical(requests([0, 3])))
        with IncidentBook(copy / "incidents.sqlite") as book:
            assert book.get("one").status == "acknowledged"
        assert {file.name for file in copy.iterdir() if ".draft" in file.name or ".rebuilt" in file.name} == set()
