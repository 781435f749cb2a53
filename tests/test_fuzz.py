"""Every parser of users' files, on mutations of valid ones: no traceback, no hang, and no pass on a refused input.

FUZZ_ROUNDS=20 runs twenty times as many cases, and FUZZ_SEED=1 runs others. A failing input stays in `tmp_path`.
"""

import gzip
import os
import random
import shutil
import signal
from contextlib import contextmanager, suppress

import pytest

from ragtrace._util.tables import read_table
from ragtrace.access import load_manifests, log
from ragtrace.contract.errors import InputError
from ragtrace.gates import gate_paths, gate_spans
from tests.collector.support import FRAMEWORKS_MANIFEST, read, request_spans
from tests.mutations import mutated
from tests.support import CONTRACT, KEY, ROOT, UNSEEN
from tests.traces.exports import EXPORTS, TEXTS
from tests.traces.formats import FORMATS, framed, zstd

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
SAMPLES = ROOT / "tests/data/formats"
MANIFESTS = load_manifests([FRAMEWORKS_MANIFEST], [KEY])
SPANS = request_spans()
PERMISSIONS = {
    path.relative_to(ROOT / "tests/data").as_posix(): path
    for path in [
        *sorted(SAMPLES.glob("manifest-v1*")),
        *(SAMPLES / "tables-v1", SAMPLES / "access-log-v1.jsonl", CONTRACT / "manifest.json"),
        *(UNSEEN / "one-group-name-on-two-sites/access", UNSEEN / "parent-is-restricted/access"),
    ]
    if path.suffix != ".fingerprints"
}
# Of processor time, so that a busy machine does not look like a hang.
HANG_SECONDS = 10


def chances(name, cases):
    return (random.Random(f"{os.environ.get('FUZZ_SEED', '')} {name} {case}") for case in range(cases * ROUNDS))


@contextmanager
def in_time():
    earlier = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it hangs"))
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)


def packed(data, chance):
    """Mostly as it is. A mutation inside compression or a frame reaches the parser behind it."""
    pack = chance.choice([bytes] * 9 + [zstd, lambda data: gzip.compress(data, mtime=0), lambda data: framed([data])])
    return pack(data)


@pytest.mark.parametrize("name", [*FORMATS, *EXPORTS])
def test_traces(tmp_path, name):
    files = [FORMATS[name](SPANS)] if name in FORMATS else EXPORTS[name](list(TEXTS)[:2])
    samples = [each.encode() if isinstance(each, str) else each for each in files]
    clean, file = tmp_path / "clean", tmp_path / "mutated"
    clean.write_bytes(FORMATS["json-lines"](request_spans()))
    refused = 0
    for chance in chances(name, 60):
        file.write_bytes(packed(mutated(chance.choice(samples), chance), chance))
        with in_time():
            try:
                spans = read(file)
            except InputError as error:
                assert error.file == str(file)
                refused += 1
                # A whole run costs ten times as much. Scores are refused alone, and rightly passed over beside traces.
                if refused % 10 == 1 and "Langfuse's scores" not in error.cause:
                    assert gate_paths([clean, file], MANIFESTS, keys=[KEY], skip_bad=True).status != "passed"
            else:
                gate_spans(spans, MANIFESTS, keys=[KEY])
    assert refused


@pytest.mark.parametrize("name", PERMISSIONS)
def test_manifests_tables_and_logs(tmp_path, name):
    source = PERMISSIONS[name]
    originals = sorted(source.iterdir() if source.is_dir() else source.parent.glob(f"{source.name}*"))
    for original in originals:
        shutil.copy(original, tmp_path)
    refused = 0
    for chance in chances(name, 100):
        original = chance.choice(originals)
        (tmp_path / original.name).write_bytes(mutated(original.read_bytes(), chance))
        with in_time():
            try:
                manifests = load_manifests([tmp_path if source.is_dir() else tmp_path / source.name], [KEY])
            except InputError as error:
                assert str(tmp_path) in str(error)
                refused += 1
            else:
                gate_spans(SPANS, manifests, keys=[KEY])
            if original.suffix == ".csv":
                with suppress(InputError):
                    read_table(tmp_path / original.name, ["id"])
        shutil.copy(original, tmp_path)
    assert refused


def test_a_damaged_index_of_a_log_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "INDEXED_FROM_LINES", 1)
    monkeypatch.setattr(log, "MOST_UNINDEXED_LINES", 1)
    file = shutil.copy(SAMPLES / "access-log-v1.jsonl", tmp_path)

    def history():
        (loaded,) = load_manifests([file], [KEY]).logs
        return {kind + name: loaded.get(kind + name) for kind in log.KINDS.values() for name in loaded.names(kind)}

    expected = history()
    (index,) = tmp_path.glob(".*.index")
    whole = index.read_bytes()
    assert expected
    for chance in chances("index", 100):
        # Its header has no checksum, so half of the mutations go there.
        end = chance.choice([100, len(whole)])
        index.write_bytes(mutated(whole[:end], chance)[:end].ljust(end, b"\0") + whole[end:])
        with in_time():
            assert history() == expected
