import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ragtrace.contract.errors import InputError
from ragtrace.store import Query, Retention, Store, StoreReader
from ragtrace.store.backup import back_up
from ragtrace.store.repair import repair
from tests.collector.support import FRAMEWORKS_MANIFEST, eventually, get, request_spans, running, send
from tests.store.harms import flip_page
from tests.store.test_repair import compacted, gate
from tests.store.workload import canonical, request, requests, stored
from tests.support import call_cli


def test_a_backup_beside_a_busy_collector_is_restored(tmp_path):
    settings = {"manifest": (FRAMEWORKS_MANIFEST,), "compact_every": 0.01}
    acknowledged, stop = [], threading.Event()

    def keep_sending():
        while not stop.wait(0.01):
            acknowledged.append(send(collector, request_spans())[0].trace_id)

    with running(tmp_path, **settings) as collector, ThreadPoolExecutor(1) as pool:
        acknowledged.append(send(collector, request_spans("u-emp"))[0].trace_id)
        (incident,) = eventually(collector.store.incidents.all)
        collector.store.incidents.handle(incident.id, "ack", "ada", "looking into it")
        sending = pool.submit(keep_sending)
        try:
            eventually(lambda: collector.store.stats().segments > 1)
            before = set(acknowledged)
            done = call_cli("store", "backup", collector.store.path, tmp_path / "backup")
        finally:
            stop.set()
        sending.result()
    assert (done.returncode, done.stderr) == (0, "")
    with StoreReader(tmp_path / "backup") as reader:
        spans = reader.bucket(0, 1)
        traces = {span.trace_id for span in spans}
        assert before <= traces and reader.spans == len(spans) == 4 * len(traces)
    until = max(span.start_ns for span in spans) + 1
    copied, original = gate(tmp_path / "backup"), gate(tmp_path / "store", until=until)
    assert list(copied.findings) == list(original.findings)
    assert (copied.status, copied.counts["requests"]) == ("failed", original.counts["requests"])

    shutil.copytree(tmp_path / "backup", tmp_path / "restored/store")
    with running(tmp_path / "restored", **settings) as collector:
        send(collector, request_spans())
        eventually(lambda: sum(collector.store.verdicts.counts(Query()).values()) == len(traces) + 1)
        assert collector.store.incidents.get(incident.id).status == "acknowledged"
        assert get(collector, "/healthz").json()["status"] == "ok"


def test_segments_that_are_merged_and_expired_meanwhile_are_still_copied(store, tmp_path, monkeypatch):
    compacted(store, request(0))
    compacted(store, request(1))
    store.append(request(2))

    def copy_after_upkeep(*arguments, copy=shutil.copy):
        store.compact(merge=True)
        store.apply_retention(Retention(1e-6))
        for open_it in (stored, Store, lambda path: list(repair(path))):
            with pytest.raises(InputError, match="backup that has not finished"):
                open_it(tmp_path / "backup")
        return copy(*arguments)

    monkeypatch.setattr(shutil, "copy", copy_after_upkeep)
    assert back_up(store.path, tmp_path / "backup").spans == 12
    assert (stored(store.path), stored(tmp_path / "backup")) == ([], canonical(requests(range(3))))


def test_a_backup_overwrites_nothing(store, tmp_path):
    (tmp_path / "empty").mkdir()
    back_up(store.path, tmp_path / "empty")
    for taken in (tmp_path / "empty", tmp_path / "empty/store.json", store.path, store.path / "inner"):
        with pytest.raises(InputError, match=r"never overwrites|in the store itself"):
            back_up(store.path, taken)
    assert stored(tmp_path / "empty") == []


def test_damage_is_not_backed_up_and_a_recorded_loss_is(store, tmp_path):
    file = compacted(store, request_spans())
    store.append(request_spans())
    flip_page(file)
    with pytest.raises(InputError, match="no backup was made") as raised:
        back_up(store.path, tmp_path / "backup")
    assert (raised.value.file, (tmp_path / "backup").exists()) == (str(file), False)
    store.close()
    list(repair(store.path))
    back_up(store.path, tmp_path / "backup")
    assert gate(tmp_path / "backup").status == "inconclusive"
