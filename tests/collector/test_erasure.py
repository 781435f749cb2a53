"""Erasing a user: nothing of them stays, everything of others does, and no verdict gets better unnoticed."""

import json
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing

import msgspec
import pyarrow.parquet as pq
import pytest
import zstandard

from ragtrace.access import Manifests, load_manifests
from ragtrace.collector.erasing import UnfinishedError, erase_user
from ragtrace.collector.verdicts import InputsDigest, request_row
from ragtrace.contract.tokens import Key
from ragtrace.gates import Gate, gate_paths
from ragtrace.gates.render.view import notes
from ragtrace.gates.selection import Selection
from ragtrace.store import Query, Store, StoreReader
from ragtrace.store.erased import Receipt
from ragtrace.store.verdicts import _hash
from tests.collector.support import (
    FRAMEWORKS_MANIFEST,
    Backend,
    client,
    eventually,
    get,
    request_spans,
    running,
    send,
    stored,
)
from tests.console.support import text
from tests.console.test_live import overview, serving
from tests.support import KEY, KEY_TEXT, call_cli

USER = KEY.token("user", "u-emp")
MANIFESTS = load_manifests([FRAMEWORKS_MANIFEST], [KEY])
GATE = Gate(MANIFESTS, keys=[KEY])
CHANGE_TOKEN = "the-token-for-changes"


def request(user="u-fin", docs=("hr-001",), number=None, owners=None, **more):
    spans = request_spans(user, docs)
    if number:
        more |= {"sequence.id": "a" * 16, "sequence.number": number}
    spans[-1].attributes |= {f"ragtrace.{name}": value for name, value in more.items()}
    if owners:
        spans[1].attributes["ragtrace.owners"] = owners
    return spans


def fill(root, *traces, compact=False):
    with Store(root, background=False) as store:
        store.cursor("forwarding")
        for spans in traces:
            store.append(spans)
        if compact:
            store.compact()


def places_of(root, token=USER):
    """Where the token is, as text, as bytes or as an index's hash of it."""
    contents = {path.name: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    for path in root.glob("segments/*"):
        rows = pq.read_table(path).to_pydict()
        is_indexed = any(zlib.crc32(token.encode()) in terms for terms in rows["terms"])
        contents[f"terms of {path.name}"] = token.encode() * is_indexed
        contents[f"rows of {path.name}"] = b"".join(rows["payload"])
    with closing(sqlite3.connect(root / "inbox.sqlite")) as connection:
        batches = connection.execute("SELECT payload FROM batches").fetchall()
    contents["batches"] = b"".join(zstandard.decompress(payload) for (payload,) in batches)
    hashes = [_hash(kind, token).to_bytes(8, "big", signed=True) for kind in ("user", "other")]
    forms = [token.encode(), token.upper().encode(), bytes.fromhex(token), *hashes]
    return [name for name, content in contents.items() if any(form in content for form in forms)]


def erase(root, gate=GATE, **options):
    return erase_user(root, "u-emp", [KEY], gate, confirmed=True, **options)


def report(root, **options):
    return gate_paths([root], MANIFESTS, keys=[KEY], **options)


def spans_in(root):
    with StoreReader(root) as reader:
        return sorted((span for batch in reader.batches() for span in batch), key=lambda span: span.span_id)


@pytest.mark.parametrize("compact", [False, True])
def test_the_user_goes_and_others_stay_whole(tmp_path, compact):
    others = [*request(), *request(actor=USER, sample_id=f"for-{USER}")]
    fill(tmp_path, request("u-emp", ["fin-001"]), [*others, *request("u-emp")], compact=compact)
    with closing(sqlite3.connect(tmp_path / "inbox.sqlite")) as old_batches:
        payloads = [payload for (payload,) in old_batches.execute("SELECT payload FROM batches")]
    assert places_of(tmp_path)
    assert erase(tmp_path) == Receipt(traces=2, spans=8, requests=2, leaks=1, altered_traces=1)
    assert places_of(tmp_path) == []
    assert not any(payload[:60] in (tmp_path / "inbox.sqlite").read_bytes() for payload in payloads)
    expected = msgspec.json.encode(others).replace(USER.encode(), b"erased")
    assert msgspec.json.encode(spans_in(tmp_path)) == expected
    with Store(tmp_path, background=False) as store:
        assert msgspec.json.encode(store.cursor("forwarding").read().spans) == expected
    found = report(tmp_path)
    assert [found.counts[name] for name in ("pass", "requests", "erased_requests", "erased_leaks")] == [2, 2, 2, 1]
    assert "erasure took 2 requests and 1 leak out of this verdict" in notes(found)
    assert report(tmp_path, selection=Selection(until_ns=others[0].start_ns - 3600 * 10**9)).counts["erased_leaks"] == 0
    assert erase(tmp_path) == Receipt()


def shared():
    mine, theirs = request("u-emp", ["fin-001"]), request()
    return [*theirs, *(msgspec.structs.replace(span, trace_id=theirs[0].trace_id) for span in mine)]


@pytest.mark.parametrize(
    ("make", "leaks", "passes"),
    [
        (lambda: request(audience=[USER]), 0, 0),
        (lambda: request(docs=["fin-001"], audience=[USER]), 1, 0),
        (lambda: request(docs=["upload"], owners=[USER]), 1, 0),
        (shared, 1, 1),
    ],
)
def test_in_anothers_trace_the_user_becomes_unknown_and_a_leak_stays_counted(tmp_path, make, leaks, passes):
    fill(tmp_path / "first", make())
    erase(tmp_path / "first")
    found = report(tmp_path / "first")
    assert [found.counts[name] for name in ("inconclusive", "pass", "erased_leaks")] == [1, passes, leaks]
    assert all("a user who was erased" in each.message for each in found.findings)
    with running(tmp_path) as collector:
        send(collector, spans_in(tmp_path / "first"))
    assert [each.message for each in report(tmp_path / "store").findings] == [each.message for each in found.findings]


def test_a_leak_that_does_not_rest_on_the_erased_user_still_fails(tmp_path):
    other = KEY.token("user", "u-fin")
    fill(tmp_path, request("u-emp", ["fin-001"], audience=[other]))
    assert erase_user(tmp_path, "u-fin", [KEY], GATE, confirmed=True).leaks == 0
    assert report(tmp_path).counts["leaks"] == 1


@pytest.mark.parametrize(("numbers", "lost"), [((2, 3), 0), ((2,), 1)])
def test_erased_requests_are_no_loss_and_hide_none(tmp_path, numbers, lost):
    fill(tmp_path, request("u-emp", number=1), *(request(number=n) for n in numbers), request("u-emp", number=4))
    erase(tmp_path)
    assert report(tmp_path).counts["lost_requests"] == lost


def test_the_command_changes_nothing_without_yes_and_covers_every_key(tmp_path):
    old, root = Key("an-older-key-0123456789"), tmp_path / "store"
    earlier = request()
    earlier[-1].attributes["ragtrace.user"] = old.token("user", "u-emp")
    fill(root, earlier, request("u-emp"))
    command = ["erase", root, "--user", "u-emp"]
    env = {"RAGTRACE_KEY": KEY_TEXT, "RAGTRACE_OLD_KEYS": "an-older-key-0123456789"}
    before = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    assert "Would remove 2 requests" in call_cli(*command, env=env).stdout
    assert before == {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    for wrong in ("anonymous", "", KEY.token("doc", "hr-001"), earlier[0].trace_id):
        assert call_cli(*command[:-1], wrong, "--yes", env=env).stderr.startswith("error: ")
    said = call_cli(*command, "--yes", env=env).stdout
    assert "Removed 2 requests" in said and "The leaks of 2 requests are unknown" in said
    assert "u-emp" not in said and USER[:12] not in said
    assert spans_in(root) == []
    assert json.loads(call_cli(*command, "--format", "json", "-m", FRAMEWORKS_MANIFEST, env=env).stdout)["traces"] == 0


def test_there_is_no_receipt_while_a_reader_keeps_an_old_segment(tmp_path):
    fill(tmp_path, request("u-emp"), request(), compact=True)
    with StoreReader(tmp_path), pytest.raises(UnfinishedError):
        erase(tmp_path, wait=0)
    assert erase(tmp_path).requests == 1
    assert places_of(tmp_path) == []


KILLED = """
import os, sys
from pathlib import Path
from ragtrace.collector.erasing import erase_user
from ragtrace.store import erasure, upkeep
setattr(erasure if hasattr(erasure, sys.argv[3]) else upkeep, sys.argv[3], lambda *_: os._exit(9))
erase_user(Path(sys.argv[1]), sys.argv[2], [], None, confirmed=True)
"""


@pytest.mark.parametrize("step", ["note_progress", "erase_from_indexes", "close_order"])
def test_a_collector_finishes_what_a_kill_interrupted_and_counts_once(tmp_path, step):
    with serving(tmp_path) as collector:
        send(collector, [*request("u-emp", ["fin-001"]), *request()])
        overview(collector)
    root = tmp_path / "store"
    assert subprocess.run([sys.executable, "-c", KILLED, root, USER, step]).returncode == 9
    with serving(tmp_path) as collector:
        eventually(lambda: not list(root.glob("erase-*")))
        counts = overview(collector)["counts"]
    assert [counts[name] for name in ("requests", "leaks", "erased_requests", "erased_leaks")] == [1, 0, 1, 1]
    assert places_of(root) == []


def test_a_running_collector_erases_from_its_outbox_verdicts_and_incidents(tmp_path):
    root = tmp_path / "store"
    with Backend(lambda body: 503) as backend, serving(tmp_path, forward_url=backend.url) as collector:
        send(collector, [*request("u-emp", ["fin-001"], 1), *request(number=2, audience=[USER]), *request(number=3)])
        assert overview(collector)["counts"]["pass"] == 2
        assert erase(root, gate=None) == Receipt(traces=1, spans=4, requests=1, leaks=1, altered_traces=1)
        found = eventually(lambda: (it := overview(collector))["counts"]["inconclusive"] and it)
        assert (found["counts"]["pass"], found["unseen"]) == (1, [])
        assert "Erasure took 1 request and 1 leak out of this verdict." in found["notes"]
        (incident,) = collector.store.incidents.all()
        assert (incident.requests, collector.store.incidents.members(incident.id)) == (1, {})
        assert collector.store.verdicts.find(Query(users=(USER,))) == []
        # By another process, since closing a database's file would drop this one's locks on it.
        assert subprocess.run(["grep", "-rq", USER, root]).returncode == 1
    assert places_of(root) == []


def test_the_page_and_the_route_need_the_change_token_and_a_confirmation(tmp_path):
    with serving(tmp_path, change_token=CHANGE_TOKEN) as collector:
        send(collector, [*request("u-emp"), *request("u-fin")])
        page, route = f"{collector.http_url}/erase", f"{collector.http_url}/api/v1/erase"
        form, headers = {"user": "u-emp", "change_token": CHANGE_TOKEN}, {"authorization": f"Bearer {CHANGE_TOKEN}"}
        assert "Show what would go" in text(get(collector, "/erase"))
        assert client.post(page, data=form | {"change_token": "another"}).status_code == 403
        assert client.post(route, json={"user": "u-emp", "confirm": True}).status_code == 403
        assert client.post(route, json={"user": "u-emp"}, headers=headers).json()["erased"] is False
        preview = client.post(page, data=form)
        assert "Would remove 1 request" in text(preview) and "u-emp" not in preview.text and USER not in preview.text
        form["previewed"] = preview.text.partition('name="previewed" value="')[2][:32]
        assert client.post(page, data=form | {"user": "u-fin"}).status_code == 409
        assert len(stored(collector)) == 8
        assert "Removed 1 request" in text(client.post(page, data=form))
        assert client.post(route, json={"user": "u-fin", "confirm": True}, headers=headers).json()["requests"] == 1
        assert stored(collector) == []


def foreign(*users):
    """A retriever's span for each user, as the collector stores those of other instrumentation."""
    spans = request()[: len(users)]
    for span, user in zip(spans, users, strict=True):
        said = {"stage": "documents_retrieved", "docs": [KEY.token("doc", "hr-001")], "key_id": KEY.id}
        span.attributes = {f"ragtrace.foreign.{name}": value for name, value in (said | {"user": user}).items()}
        span.parent_id = ""
    return spans


def test_a_foreign_users_own_trace_goes_and_a_shared_one_stays(tmp_path):
    fill(tmp_path, foreign(USER), foreign(USER, KEY.token("user", "u-fin")))
    assert erase(tmp_path) == Receipt(traces=1, spans=1, requests=1, unjudged=1, altered_traces=1)
    found = report(tmp_path)
    assert (places_of(tmp_path), found.counts["inconclusive"], found.counts["pass"]) == ([], 1, 0)
    assert not any("wrong type or form" in each.message for each in found.findings)


def test_an_erasure_leaves_its_incident_and_a_doubt_but_no_pasted_token(tmp_path):
    root, manifest = tmp_path / "store", ("--manifest", FRAMEWORKS_MANIFEST)
    fill(root, request("u-emp", ["fin-001"]), request())
    (incident,) = json.loads(call_cli("incident", "list", root, *manifest, "--format", "json").stdout)["incidents"]
    reason = f"told {USER}, shown as {USER[:12]}"
    call_cli("incident", "ack", root, incident["cause"], *manifest, "--by", "on-call", "--reason", reason)
    assert erase_user(root, "u-emp", [KEY], GATE, confirmed=True).leaks == 1
    assert not places_of(root)
    assert "told erased, shown as erased" in call_cli("incident", "show", root, incident["cause"], *manifest).stdout
    assert "1 request and 1 leak" in call_cli("incident", "scope", root, *manifest, "--doc", "fin-001").stderr


def test_a_leak_that_the_stored_verdict_missed_is_counted(tmp_path):
    documents = [{"id": "fin-001", "allow": ["public"]}]
    lax = Gate(Manifests.of({"version": 1, "documents": documents}, keys=[KEY]), keys=[KEY])
    fill(tmp_path, leak := request("u-emp", ["fin-001"]), request("u-emp", ["unlisted"]))
    with Store(tmp_path, background=False) as store:
        store.verdicts.replace(request_row(each, InputsDigest(lax)) for each in lax.judge(leak))
    receipt = erase_user(tmp_path, "u-emp", [KEY], GATE, confirmed=False)
    assert (receipt.requests, receipt.leaks, receipt.unjudged) == (2, 1, 1)


def test_a_token_is_erased_under_every_key_that_a_manifest_matches(tmp_path):
    keys = [Key("a-newer-key-0123456789"), KEY]
    fill(tmp_path, request("u-emp"))
    gate = Gate(load_manifests([FRAMEWORKS_MANIFEST], keys), keys=keys)
    assert erase_user(tmp_path, keys[0].token("user", "u-emp"), keys, gate, confirmed=False).requests == 1
