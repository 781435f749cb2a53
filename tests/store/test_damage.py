import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.store import Store, StoreReader, VerdictIndex, is_store
from ragtrace.store.segments import SegmentFile
from tests.store.workload import canonical, request, requests, segment_files, stored

EVERYTHING = canonical(requests(range(6)))


@pytest.fixture
def path(store):
    store.append(requests(range(3)))
    store.compact()
    for number in range(3, 6):
        store.append(request(number))
    store.close()
    return store.path


def run_sql(file, statement):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize("open_it", [Store, StoreReader])
def test_a_newer_format_is_refused_by_name_and_left_alone(path, open_it):
    (path / "store.json").write_text(json.dumps({"format": "ragtrace-store", "version": 3}))
    before = {file: file.read_bytes() for file in path.rglob("*.*")}
    with pytest.raises(InputError, match=r"store\.json: store format version 3 is newer than version 2"):
        open_it(path)
    assert {file: file.read_bytes() for file in path.rglob("*.*")} == before


def test_a_newer_verdict_index_is_refused_by_name(tmp_path):
    run_sql(tmp_path / "index", "PRAGMA user_version = 2")
    with pytest.raises(InputError, match="verdict index format version 2 is newer"):
        VerdictIndex(tmp_path / "index")


@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(b""), lambda file: os.truncate(file, 30)])
@pytest.mark.parametrize("pattern", ["store.json", "inbox.sqlite", "segments/*"])
def test_a_missing_or_cut_file_is_an_error_that_names_it(path, pattern, harm):
    (file,) = path.glob(pattern)
    harm(file)
    segments = segment_files(path)
    assert is_store(path)
    for open_it in (stored, Store):
        with pytest.raises(InputError) as raised:
            open_it(path)
        assert raised.value.file == str(file)
    assert segment_files(path) == segments


def test_no_flipped_byte_of_a_segment_changes_what_is_read(path):
    (file,) = segment_files(path)
    whole = file.read_bytes()
    with StoreReader(path) as reader:
        snapshot = reader.snapshot
    with SegmentFile(path, snapshot.segments[0]) as segment:
        rows = segment.rows()
    errors = 0
    for place in range(0, len(whole), 3):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            with SegmentFile(path, snapshot.segments[0]) as segment:
                assert segment.is_unchanged() is False
                assert segment.rows() == rows
            assert stored(snapshot) == EVERYTHING
        except InputError as error:
            assert error.file == str(file)
            errors += 1
    assert errors > len(whole) / 6


def test_a_page_header_that_cuts_a_list_short_is_damage(path):
    (file,) = segment_files(path)
    whole, column = file.read_bytes(), pq.read_schema(file).names.index("terms")
    terms = pq.read_metadata(file).row_group(0).column(column)
    # Thrift writes the count as a field header and twice the number.
    place = whole.index(bytes([0x15, 2 * terms.num_values, 0x15]), terms.data_page_offset + 6) + 1
    file.write_bytes(whole[:place] + bytes([whole[place] - 2]) + whole[place + 1 :])
    with StoreReader(path) as reader, SegmentFile(path, reader.snapshot.segments[0]) as segment:
        assert segment.damaged_groups() == (0,)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("DELETE FROM batches WHERE position = 3", "batch 3: is missing"),
        ("DELETE FROM batches WHERE position = 4", "batch 4: is missing"),
        ("UPDATE batches SET payload = substr(payload, 1, 99) WHERE position = 2", "batch 2: is damaged"),
        ("UPDATE segments SET description = '{}'", "list of segments: is damaged"),
    ],
)
def test_a_damaged_inbox_is_an_error(path, statement, message):
    run_sql(path / "inbox.sqlite", statement)
    with pytest.raises(InputError, match=message):
        stored(path)


def test_only_one_writer_at_a_time(store):
    with pytest.raises(RagtraceError, match="another collector is writing"):
        Store(store.path)
    store.append(request(1))
    store.close()
    Store(store.path, background=False).close()
    assert stored(store.path) == canonical(request(1))


def test_a_folder_of_other_files_does_not_become_a_store(tmp_path):
    (tmp_path / "traces.jsonl").write_text("{}")
    with pytest.raises(InputError, match="holds other files"):
        Store(tmp_path)
    with pytest.raises(InputError, match="is a file"):
        Store(tmp_path / "traces.jsonl")
    with pytest.raises(InputError, match="is not a store"):
        StoreReader(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["traces.jsonl"]


def test_any_folder_name_works(tmp_path):
    with Store(tmp_path / "a b?mode=memory#50% 저장", background=False) as store:
        store.append(request(1))
    assert stored(store.path) == canonical(request(1))


def test_leftovers_of_a_crash_are_ignored_and_then_removed(path):
    (segment,) = segment_files(path)
    shutil.copy(segment, segment.with_name("never-listed.parquet"))
    segment.with_name("half-written.parquet").write_bytes(b"PAR1")
    assert stored(path) == EVERYTHING
    with Store(path, background=False):
        assert segment_files(path) == [segment]


@contextmanager
def read_only_copy(path, leave_out):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(path, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*leave_out))
        for entry in [Path(folder), *Path(folder).rglob("*")]:
            entry.chmod(0o555 if entry.is_dir() else 0o444)
        user = os.geteuid()
        # Root may write anywhere.
        os.seteuid(user or 65534)
        try:
            yield Path(folder)
        finally:
            os.seteuid(user)


def test_a_read_only_copy_of_a_stopped_store_reads(path):
    assert stored(path) == EVERYTHING
    assert {file.name for file in path.iterdir()} == {"store.json", "inbox.sqlite", "segments", "writer.lock"}
    with read_only_copy(path, ["writer.lock"]) as copy:
        assert stored(copy) == EVERYTHING


@pytest.mark.parametrize("leave_out", [[], ["*-shm"]])
def test_a_read_only_copy_with_a_log_reads_and_has_nothing_pending(path, leave_out):
    with Store(path, pending_seconds=3600, background=False) as store:
        store.append(request(6))
        expected = stored(path)
        with read_only_copy(path, leave_out) as copy, StoreReader(copy) as reader:
            assert canonical(reader.bucket(0)) == expected == canonical(requests(range(7)))
            assert reader.arriving() == set()
