"""A collector goes on beside a damaged segment, says so, and neither passes nor forgets what it lost."""

import pytest

from ragtrace.store import Store
from tests.collector.support import eventually, get, metric, request_spans, send
from tests.collector.test_live import counts, gating, indexed, write_manifest


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[-20] ^= 1
    file.write_bytes(content)


def segment_of(collector):
    collector.store.compact()
    (segment,) = (collector.store.path / "segments").glob("*.parquet")
    return segment


@pytest.mark.parametrize("damage", [flip_a_bit, lambda file: file.unlink()], ids=["flipped", "missing"])
def test_it_starts_and_goes_on_beside_a_damaged_segment(tmp_path, damage):
    with Store(tmp_path / "store") as store:
        store.append(request_spans())
        store.compact()
    damage(*(tmp_path / "store/segments").glob("*.parquet"))
    with gating(tmp_path) as collector:
        spans = send(collector, request_spans("u-emp") + request_spans("u-fin"))
        eventually(lambda: counts(collector) == (2, 1, 0, 1, 1))
        eventually(lambda: get(collector, "/healthz").json() == {"status": "degraded", "failing": ["damage"]})
        assert metric(collector, "store_damaged_parts") == 1
        collector.store.compact(merge=True)
        eventually(lambda: metric(collector, "store_inbox_spans") == 0)
        (found,) = get(collector, "/api/v1/traces?verdict=fail").json()["traces"]
        assert found["trace_id"] == spans[0].trace_id


def test_a_sound_store_shows_no_damage(tmp_path):
    with gating(tmp_path) as collector:
        send(collector, request_spans())
        segment_of(collector)
        assert counts(collector) == (1, 1, 0, 0, 0)
        assert metric(collector, "store_damaged_parts") == metric(collector, "task_failures_total", task="damage") == 0


def test_lost_spans_neither_pass_a_request_nor_withdraw_its_failure(tmp_path):
    manifest = write_manifest(tmp_path / "manifest.json", ["user:u-fin"])
    clean, leaking = request_spans("u-fin"), request_spans("u-emp")
    with gating(tmp_path, manifest=manifest, pending_time=0.05) as collector:
        send(collector, clean + leaking)
        eventually(lambda: indexed(collector) == ["fail", "pass"] and not collector.coverage.is_behind())
        flip_a_bit(segment_of(collector))
        send(collector, [clean[-1], leaking[-1]])
        eventually(lambda: metric(collector, "verdicts_total", verdict="inconclusive"))
        eventually(lambda: metric(collector, "pending_traces") == 0)
        assert [row.verdict for row in collector.store.verdicts.of_traces([leaking[0].trace_id])] == ["fail"]
        assert [row.verdict for row in collector.store.verdicts.of_traces([clean[0].trace_id])] == ["inconclusive"]
