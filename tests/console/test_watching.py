"""`ragtrace ui` while it is judging, and when its files change."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from fastapi.testclient import TestClient
from pydantic import SecretStr

from ragtrace.console.routes import Console
from ragtrace.console.servers import console_app
from ragtrace.console.watching import WatchedFiles
from ragtrace.contract.errors import InputError
from ragtrace.evaluation.catalog import trace_paths
from ragtrace.evaluation.console_pages import Evaluations
from ragtrace.gates import Gate
from ragtrace.gates.render.view import View
from ragtrace.incidents.audit import Origin
from tests.collector.support import client as http
from tests.collector.support import eventually
from tests.console.support import LOOPBACK, as_trace, command, links, text, write_spans
from tests.console.test_overview import LEAKING, PASSING
from tests.gates.build import MANIFEST, manifests
from tests.support import KEY

PAGES = ("/", "/requests", "/requests?verdict=pass", "/incidents", "/audit", f"/users/{KEY.token('user', 'eve')}")


class HeldGate(Gate):
    """Stops before its third trace until it is released, and then raises `fault` if there is one."""

    def __init__(self):
        super().__init__(manifests("manifest.json"), keys=[KEY])
        self.held, self.released, self.fault, self.batches = threading.Event(), threading.Event(), None, 0

    def judge_batch(self, *arguments):
        self.batches += 1
        if self.batches == 3:
            self.held.set()
            assert self.released.wait(60)
            if self.fault:
                raise self.fault
        return super().judge_batch(*arguments)


@contextmanager
def watching(folder, gate, token=None):
    with WatchedFiles(lambda: trace_paths([str(folder)], (), False), lambda: gate, Origin([])) as files:
        app = console_app(Console(files, [Evaluations([folder])], View(files.names)), LOOPBACK, token)
        with TestClient(app, base_url="http://127.0.0.1") as client:
            yield files, client


@contextmanager
def halfway(folder, spans):
    """Two of three traces are judged."""
    write_spans(folder, [span for number in (1, 2, 3) for span in as_trace(number, spans)])
    gate = HeldGate()
    with watching(folder, gate) as (files, client), ThreadPoolExecutor() as pool:
        pool.submit(files.judge)
        try:
            assert gate.held.wait(60)
            yield gate, files, client, pool
        finally:
            gate.released.set()


def test_no_page_passes_before_all_is_judged_and_a_program_waits(tmp_path):
    with halfway(tmp_path, PASSING) as (gate, _, client, pool):
        overview = pool.submit(client.get, "/api/v1/overview")
        table = pool.submit(client.get, f"{PAGES[-1]}/csv")
        for address in PAGES:
            page = text(client.get(address))
            assert "Still judging" in page and "2 requests judged so far" in page and "pass" not in page
        assert "No runs were found" in text(client.get("/evaluations"))
        assert not overview.done() and not table.done()
        gate.released.set()
        assert (overview.result().json()["status"], overview.result().json()["counts"]["pass"]) == ("passed", 3)
        assert table.result().headers["content-disposition"].endswith('.csv"')
        assert "Gate passed" in text(client.get("/"))


def test_leaks_found_so_far_show_and_open(tmp_path):
    with halfway(tmp_path, LEAKING) as (_, _, client, _):
        page = client.get("/")
        assert "2 failed, 2 of them with a leak" in text(page)
        assert ["got in" in text(client.get(link)) for link in links(page, "/requests/")] == [True, True]


def test_an_error_is_shown_beside_the_leaks_and_ends_the_waiting(tmp_path):
    with halfway(tmp_path, LEAKING) as (gate, _, client, pool):
        overview = pool.submit(client.get, "/api/v1/overview")
        gate.fault = InputError("segment-7", "", "is damaged")
        gate.released.set()
        assert (overview.result().status_code, overview.result().json()) == (409, {"detail": "segment-7: is damaged"})
        page = client.get("/")
        assert "Judging stopped segment-7: is damaged" in text(page)
        assert "got in" in text(client.get(links(page, "/requests/")[0]))


def test_a_stop_ends_the_waiting(tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    with watching(tmp_path, HeldGate()) as (files, client):
        with suppress(KeyboardInterrupt):
            files.follow(interrupt)
        assert client.get("/api/v1/overview").status_code == 503


def test_unreadable_input_is_raised_if_there_is_nothing_to_show(tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"resourceSpans": [')
    with watching(tmp_path, HeldGate()) as (files, _), pytest.raises(InputError, match=r"bad\.jsonl"):
        files.follow(print)


def test_the_progress_is_behind_the_read_token(tmp_path):
    with watching(tmp_path, HeldGate(), SecretStr("the-read-token")) as (_, client):
        assert [client.get(address).status_code for address in ("/", "/api/v1/overview")] == [401, 401]
        assert "Loading the manifest" in text(client.get("/", headers={"authorization": "Bearer the-read-token"}))


def test_a_judging_waits_for_those_who_are_reading(tmp_path):
    with watching(tmp_path, HeldGate()) as (files, _), ThreadPoolExecutor() as pool:
        files.judge()
        with files.reading():
            index, again = files.index, pool.submit(files.judge)
            with pytest.raises(TimeoutError):
                again.result(0.05)
            assert files.index is index and index.time_range() is None
        assert again.result() == 0


def test_ui_starts_on_an_empty_folder_and_follows_its_traces(tmp_path):
    with command("ui", tmp_path, "-m", MANIFEST, "--port", "0") as (address, _):

        def shows(words):
            eventually(lambda: words in text(http.get(address)))

        shows("There are no requests to show")
        (tmp_path / "traces.jsonl").write_text('{"resourceSpans": [')
        shows("Judging stopped")
        write_spans(tmp_path, LEAKING)
        shows("Gate failed")
