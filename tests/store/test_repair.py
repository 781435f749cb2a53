"""A damaged store: what is still judged, how upkeep goes on, and what verify and repair make of it."""

import json
import os
import random
import shutil
import sqlite3
import time
from contextlib import closing
from itertools import count, starmap

import pytest
from msgspec.structs import replace

from ragtrace.access import Manifests, load_manifests
from ragtrace.collector.erasing import erase_user
from ragtrace.contract.errors import InputError
from ragtrace.contract.times import exact_time
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates import Policy, Selection, gate_paths, load_policy
from ragtrace.gates.coverage import LOST_TO_DAMAGE
from ragtrace.store import Query, RequestRow, Retention, Store, StoreReader, VerdictIndex
from ragtrace.store.codec import pack_batch
from ragtrace.store.incidents import Failure, IncidentBook
from ragtrace.store.orders import Order, place_order
from ragtrace.store.repair import repair
from ragtrace.store.verification import verify
from tests.collector.support import FRAMEWORKS_MANIFEST, read, request_spans
from tests.gates import build
from tests.store.harms import SEGMENT_HARMS, flip, flip_in, flip_page
from tests.store.workload import canonical, request, requests, segment_files, stored
from tests.support import FRAMEWORKS, KEY, ROOT, call_cli

MANIFESTS = load_manifests([FRAMEWORKS_MANIFEST], [KEY])
FORMATS = ROOT / "tests/data/formats"


def gate(path, since=None, until=None, **options):
    return gate_paths([path], MANIFESTS, keys=[KEY], selection=Selection(since, until), **options)


def whole(path):
    with StoreReader(path, lambda error: None) as reader:
        return canonical(span for batch in reader.batches() for span in batch)


def compacted(store, spans):
    before = set(segment_files(store.path))
    store.append(spans)
    store.compact()
    (file,) = set(segment_files(store.path)) - before
    return file


@pytest.mark.parametrize(("user", "status", "code"), [("u-emp", "failed", 1), ("u-fin", "inconclusive", 3)])
@pytest.mark.parametrize("harm", SEGMENT_HARMS)
def test_what_is_whole_is_judged_and_exported_and_never_passes(store, tmp_path, harm, user, status, code):
    file = compacted(store, request_spans())
    compacted(store, request_spans())
    store.append(request_spans(user))
    SEGMENT_HARMS[harm](file)
    with pytest.raises(InputError, match="store repair"):
        gate(store.path)
    report = gate(store.path, skip_bad=True)
    assert (report.status, report.counts["requests"], len(report.skipped)) == (status, 2, 1)
    out = tmp_path / "out.jsonl"
    assert call_cli("export", store.path, "-o", out).returncode == 2
    for options in ([], ["--scrub"]):
        done = call_cli("export", store.path, "-o", out, "--skip-bad", *options)
        assert (done.returncode, file.name in done.stderr) == (3, True)
        assert (gate(out).status.exit_code, gate(out).counts["requests"]) == (code, 2)


def test_only_the_damaged_row_group_is_lost(store):
    file = compacted(store, [request(number)[-1] for number in range(1100)])
    flip_page(file, group=1)
    left = whole(store.path)
    assert len(left) == 1100 - 512
    store.close()
    assert "512 traces" in "".join(repair(store.path))
    assert stored(store.path) == left


@pytest.mark.parametrize("harm", SEGMENT_HARMS)
def test_after_a_repair_only_the_period_of_the_loss_cannot_pass(store, tmp_path, harm):
    compacted(store, request_spans())
    began = time.time_ns()
    file = compacted(store, request_spans())
    ended = time.time_ns()
    store.append(request_spans())
    assert call_cli("store", "verify", store.path).returncode == 0
    SEGMENT_HARMS[harm](file)
    done = call_cli("store", "verify", store.path, "--format", "json")
    assert (done.returncode, [each["file"] for each in json.loads(done.stdout)["damage"]]) == (1, [str(file)])
    done = call_cli("store", "repair", store.path)
    assert (done.returncode, "Stop it" in done.stderr) == (2, True)
    store.close()
    assert call_cli("store", "repair", store.path).returncode == 0
    done = call_cli("store", "verify", store.path)
    assert (done.returncode, f"earlier loss: segments/{file.name}" in done.stdout) == (0, True)
    Store(store.path, background=False).close()
    assert json.loads((store.path / "store.json").read_text())["version"] == 2
    assert call_cli("export", store.path, "-o", tmp_path / "out").returncode == 0
    for source in (store.path, tmp_path / "out"):
        assert [gate(source, *period).status for period in [(), (began,), (ended,), (None, began)]] == [
            *("inconclusive", "inconclusive", "passed", "passed")
        ]
    done = call_cli("gate", store.path, "-m", FRAMEWORKS_MANIFEST, "--since", exact_time(ended))
    assert done.returncode == 0


def test_nothing_excuses_a_recorded_loss(store, tmp_path):
    file = compacted(store, request_spans())
    store.append(request_spans())
    store.close()
    SEGMENT_HARMS["page"](file)
    list(repair(store.path))
    policy = tmp_path / "policy.json"
    policy.write_text('{"version": 1, "sampled": true, "max_inconclusive_rate": 1, "rules": {"coverage": "off"}}')
    for options in ([], ["--service", "app"], ["--partial"], ["--policy", policy]):
        done = call_cli("gate", store.path, "-m", FRAMEWORKS_MANIFEST, *options)
        assert (done.returncode, LOST_TO_DAMAGE in done.stdout) == (3, True)


def test_a_trace_that_may_have_lost_spans_does_not_pass(store):
    spans = read(FRAMEWORKS / "langchain_openinference.otlp.jsonl")
    policy = load_policy(FRAMEWORKS / "policy.json")
    parents = {span.parent_id for span in spans}
    leaves = {span.trace_id: span for span in spans if span.span_id not in parents and span.parent_id}
    file = compacted(store, list(leaves.values()))
    store.append([span for span in spans if span not in leaves.values()])
    before = gate(store.path, policy=policy).counts
    file.unlink()
    after = gate(store.path, policy=policy, skip_bad=True).counts
    assert before["pass"] and not after["pass"]
    assert after["leaks"] <= before["leaks"]


@pytest.mark.parametrize("is_ours", [False, True])
@pytest.mark.parametrize(("user", "failing"), [("eve", set()), ("ada", {"leak"})])
def test_a_request_that_lost_its_check_is_not_blamed_for_that(store, tmp_path, is_ours, user, failing):
    listed = {"version": 1, "documents": [{"id": "plan", "allow": ["user:eve"]}], "users": [{"id": user}]}
    manifests = Manifests.of(listed, keys=[KEY])
    policy = Policy(acl_spans=["authorize"], rules={"acl-missing": "fail", "coverage": "off"})
    root = build.span(build.ROOT_ID, 0, 500, {}, "")
    ours = build.request(build.retrieval(2, "plan"), build.answer(3, "plan"), user=user)
    file = compacted(store, [build.span(build.sid(1), 20, 30, {}, name="authorize")])
    store.append(ours if is_ours else [root, build.retriever(2, "plan", user=user)])

    def judged(source):
        report = gate_paths([source], manifests, policy, [KEY])
        return {each.rule for each in report.findings if each.verdict is Verdict.FAIL}, report.counts["pass"]

    assert judged(store.path) == (failing, not failing)
    store.close()
    file.unlink()
    list(repair(store.path))
    assert call_cli("export", store.path, "--scrub", "-o", tmp_path / "out").returncode == 0
    assert judged(store.path) == judged(tmp_path / "out") == (failing, 0)


def test_search_and_show_tell_of_a_loss(store):
    lost, kept = request_spans("u-emp"), request_spans()
    file = compacted(store, lost)
    later = exact_time(time.time_ns())
    store.append(kept)
    store.close()
    commands = [("search", store.path), *(("show", spans[0].trace_id, store.path) for spans in (lost, kept))]
    assert not any("lost spans" in call_cli(*command).stderr for command in commands)
    file.unlink()
    list(repair(store.path))
    told = [("lost spans" in done.stderr, done.returncode) for done in starmap(call_cli, commands)]
    assert told == [(True, 0), (True, 2), (False, 0)]
    assert "lost spans" not in call_cli("search", store.path, "--since", later).stderr


@pytest.mark.parametrize("lost", range(4))
def test_a_clean_request_that_lost_any_one_span_is_inconclusive(store, lost):
    spans = request_spans()
    file = compacted(store, [spans.pop(lost)])
    store.append(spans)
    file.unlink()
    counts = gate(store.path, skip_bad=True).counts
    assert (counts["inconclusive"], counts["pass"], counts["fail"]) == (1, 0, 0)


@pytest.mark.parametrize("harm", SEGMENT_HARMS)
def test_merging_passes_over_damage_until_the_file_is_put_back(store, harm):
    file = compacted(store, request(0))
    sound = file.read_bytes()
    SEGMENT_HARMS[harm](file)
    for number in range(1, 9):
        store.append(request(number))
        store.compact()
    assert store.stats().segments == 2
    assert [file.name in message for message in store.stats().damage] == [True]
    assert len(store.traces(request(number)[0].trace_id for number in range(9))) == 8
    file.write_bytes(sound)
    assert (store.stats().damage, stored(store.path)) == ((), canonical(requests(range(9))))


@pytest.mark.parametrize("harm", SEGMENT_HARMS)
def test_retention_goes_on_and_in_the_end_removes_the_damage_too(store, harm):
    compacted(store, request(0))
    time.sleep(0.01)
    between = time.time()
    file = compacted(store, request(1))
    store.verdicts.replace([RequestRow(request(1)[0].trace_id, "", request(1)[-1].start_ns, Verdict.PASS)])
    SEGMENT_HARMS[harm](file)
    store.apply_retention(Retention((time.time() - between) + 0.001))
    assert whole(store.path) == []
    store.apply_retention(Retention(1e-6))
    found = verify(store.path)
    assert (found.errors, found.losses, found.set_aside, found.segments) == ([], (), [], 0)
    assert store.verdicts.find(Query()) == []
    store.close()
    Store(store.path, background=False).close()
    assert json.loads((store.path / "store.json").read_text())["version"] == 1


@pytest.mark.parametrize("lost", [True, False])
def test_compaction_and_cursors_go_on_past_a_damaged_batch(store, caplog, lost):
    store.cursor("reader")
    for number in range(3):
        store.append(request(number))
    store.close()
    flip_in(store.path / "inbox.sqlite", *([pack_batch(request(1))] if lost else [listed(store.path, 2), 30]))
    with pytest.raises(InputError, match="batch 2: is damaged"):
        stored(store.path)
    left = canonical(requests([0, 2] if lost else range(3)))
    assert whole(store.path) == left
    with Store(store.path, background=False, despite_damage=True) as reopened:
        assert canonical(reopened.cursor("reader").read().spans) == left
        reopened.compact()
        assert "set aside" in reopened.stats().damage[0] and "batch 2" in caplog.text
    assert (stored(store.path), len(verify(store.path).losses)) == (left, lost)


def listed(path, position):
    """The bytes of a row of `arrivals`."""
    with closing(sqlite3.connect(path / "inbox.sqlite")) as connection:
        query = "SELECT received_ns, trace_ids FROM arrivals WHERE position = ?"
        received_ns, trace_ids = connection.execute(query, (position,)).fetchone()
    return received_ns.to_bytes(8) + trace_ids.encode()


def test_erasure_claims_nothing_while_damage_may_hold_the_user(store):
    flip_page(compacted(store, request_spans("u-emp")))
    store.append(request_spans("u-emp"))
    store.close()

    def erase():
        return erase_user(store.path, "u-emp", [KEY], None, confirmed=True, wait=5)

    with pytest.raises(InputError, match="is damaged"):
        erase()
    list(repair(store.path))
    with pytest.raises(InputError, match="delete that folder"):
        erase()
    shutil.rmtree(store.path / "damaged")
    assert erase().requests == 1
    assert (verify(store.path).errors, len(verify(store.path).losses)) == ([], 1)


def test_an_altered_order_erases_nobody(store):
    token = KEY.token("user", "u-emp")
    (order,) = place_order(store.path, Order(frozenset([token])))
    order.write_text(order.read_text().replace(token, token[::-1]))
    assert [error.file for error in verify(store.path).errors] == [str(order)]


@pytest.fixture
def full(store):
    """With something in every table."""
    store.cursor("reader")
    numbered = {"ragtrace.sequence.id": "ab" * 8, "ragtrace.sequence.number": 7}
    store.append([replace(span, attributes=span.attributes | numbered) for span in request(9)])
    store.apply_retention(Retention(1e-6))
    compacted(store, requests(range(2)))
    store.append(request(2))
    store.append(request(3))
    row = RequestRow("ab" * 16, "cd" * 8, 5, Verdict.FAIL, "app", "ef" * 16, ("12" * 16,), ("leak",), profile=b"why")
    store.verdicts.replace([row])
    store.incidents.note([Failure("one", "cause", "app", row.trace_id, 5, 1)])
    store.incidents.handle("one", "ack", "ada", "looking into it")
    store.close()
    return store.path


def said_by(path, name):
    if name == "incidents.sqlite":
        with IncidentBook(path / name, read_only=True) as book:
            return book.all(), book.events(), book.members("one")
    with StoreReader(path) as reader:
        if name == "verdicts.sqlite":
            return reader.verdicts.find(Query(rule="leak")), reader.verdicts.counts(Query())
        found = reader.traces(request(number)[0].trace_id for number in range(4))
        return stored(path), sorted(found), reader.snapshot.removed, reader.snapshot.first_received_ns()


@pytest.mark.parametrize("name", ["store.json", "inbox.sqlite", "verdicts.sqlite", "incidents.sqlite"])
def test_a_flipped_bit_changes_nothing_or_is_found_and_repaired(full, tmp_path, name):
    chance, expected, found = random.Random(name), said_by(full, name), 0
    places = [place for place, byte in enumerate((full / name).read_bytes()) if byte]
    for attempt in range(int(os.environ.get("FUZZ_ROUNDS", "1")) * 20):
        path = shutil.copytree(full, tmp_path / str(attempt))
        flip(path / name, chance.choice(places), chance.randrange(8))
        try:
            errors = verify(path).errors
        except InputError as error:
            assert "is newer than" in str(error)
            continue
        if not errors or name != "verdicts.sqlite":  # only `verify` reads all postings
            try:
                assert said_by(path, name) == expected
            except InputError:
                assert errors
        found += bool(errors)
        assert bool(list(repair(path))) == bool(errors)
        after = verify(path)
        assert after.errors == []
        assert after.losses or stored(path) == canonical(requests(range(4)))
        with Store(path, background=False) as store:
            store.append(request(4))
            store.compact()
        shutil.rmtree(path)
    assert found


def test_a_damaged_book_keeps_its_handling_if_that_is_whole(full):
    flip_in(full / "incidents.sqlite", b"ab" * 16, 3)
    with pytest.raises(InputError, match="is damaged"):
        IncidentBook(full / "incidents.sqlite")
    assert "Lost: its members" in "".join(repair(full))
    with IncidentBook(full / "incidents.sqlite") as book:
        assert (book.get("one").status, book.events()[-1].reason) == ("acknowledged", "looking into it")


def test_an_emptied_book_is_damage(full):
    (full / "incidents.sqlite").write_bytes(b"")
    assert verify(full).is_damaged("incidents.sqlite")
    assert "Lost: its events" in "".join(repair(full))
    assert verify(full).errors == []


def test_what_an_earlier_release_writes_is_no_damage(full):
    with closing(sqlite3.connect(full / "inbox.sqlite")) as connection, connection:
        connection.execute("UPDATE removed SET number = 8")
    assert verify(full).errors == []
    Store(full, background=False).close()
    flip_in(full / "inbox.sqlite", b"ab" * 8, 3)
    assert verify(full).errors


@pytest.mark.parametrize("judged_next", [None, "the same", "another"])
def test_postings_that_an_earlier_release_left_behind_are_no_damage(full, judged_next):
    """When it drops a request, it drops only the kinds of posting that it knows."""
    with VerdictIndex(full / "verdicts.sqlite") as index:
        (row,) = index.find(Query())
        with closing(sqlite3.connect(full / "verdicts.sqlite")) as connection, connection:
            connection.execute("DELETE FROM requests")
        rows = {None: [], "the same": [row], "another": [replace(row, trace_id="ba" * 16, start_ns=6)]}[judged_next]
        index.replace(rows)
        assert verify(full).errors == []
        index.purge()
        assert sum(index.counts(Query(users=(row.user,))).values()) == len(rows)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("harm", ["inbox", "segment"])
def test_a_repair_that_is_cut_short_at_any_sync_can_be_run_again(full, tmp_path, monkeypatch, harm):
    (file,) = segment_files(full)
    flip_page(file) if harm == "segment" else flip_in(full / "inbox.sqlite", b"footer_crc")
    left = whole(full)
    for fatal in count():
        path, syncs = shutil.copytree(full, tmp_path / str(fatal)), count()

        def fsync(_, fatal=fatal, syncs=syncs):
            if next(syncs) == fatal:
                raise Killed

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                list(repair(path))
                break
            except Killed:
                pass
        found = verify(path)
        assert found.errors or found.losses
        list(repair(path))
        found = verify(path)
        assert (found.errors, len(found.losses), stored(path)) == ([], 1, left)
    assert fatal > 3


def test_a_lost_inbox_is_built_again_from_the_segments(full):
    (full / "inbox.sqlite").unlink()
    list(repair(full))
    assert (stored(full), len(verify(full).losses)) == (canonical(requests(range(2))), 1)


def test_the_samples_of_both_versions_are_whole(tmp_path):
    first, second = (verify(shutil.copytree(FORMATS / name, tmp_path / name)) for name in ("store-1", "store-2"))
    assert (first.errors, first.losses, second.errors) == ([], (), [])
    assert [loss.traces for loss in second.losses] == [1]
    assert stored(tmp_path / "store-2") == canonical(requests([1, 2]))


def test_what_is_no_store_is_an_error_and_left_alone(tmp_path):
    for command in (["verify", tmp_path], ["repair", tmp_path], ["backup", tmp_path, tmp_path / "copy"]):
        assert call_cli("store", *command).returncode == 2
    assert not any(tmp_path.iterdir())
