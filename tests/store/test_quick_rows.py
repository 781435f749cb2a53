import random

import msgspec
import pytest

from ragtrace.contract import attributes as attr
from ragtrace.store.quick_rows import as_array, quick_rows
from ragtrace.store.segment_writer import rows_of
from ragtrace.traces import Span

RECEIVED = {f"{number:032x}": number for number in range(20)}
TEXTS = (attr.USER, attr.FOREIGN_USER, attr.ACTOR, attr.TENANT, attr.STAGE)


def spans_from(seed):
    """With every list of the contract, so that one which the store comes to index cannot be forgotten."""
    rng = random.Random(seed)

    def span(number):
        attributes = {name: rng.choice(["", "é", f"u{rng.random()}"]) for name in rng.sample(TEXTS, 2)}
        for name in rng.sample(sorted(attr.LIST_ATTRIBUTES), 6):
            attributes[name] = [f"d{rng.randrange(500)}" for _ in range(rng.randrange(4))]
        start_ns = rng.choice([rng.randrange(1000), 2**63 + 1])
        return Span(rng.choice(list(RECEIVED)), f"{number:016x}", "", "step", start_ns, 0, attributes)

    return [span(number) for number in range(80)]


def comparable(rows):
    return [row | {"terms": sorted(row["terms"])} for row in rows.to_pylist()]


@pytest.mark.parametrize("seed", range(5))
def test_they_are_the_rows_of_the_decoded_spans(seed):
    spans = spans_from(seed)
    expected = rows_of(spans, RECEIVED)
    for arrays in (map(msgspec.msgpack.encode, (spans[:30], spans[30:])), [as_array(expected)]):
        rows, last_start_ns = quick_rows(arrays, RECEIVED)
        assert comparable(rows) == comparable(expected)
        assert last_start_ns == max(span.start_ns for span in spans)


@pytest.mark.parametrize(
    "change", [{"span_id": "0" * 16}, {"attributes": {attr.DOCS: ["a", 1]}}, {"attributes": {attr.USER: ["a"]}}]
)
def test_copies_and_malformed_values_are_left_to_the_plain_way(change):
    *spans, last = spans_from(0)
    assert quick_rows([msgspec.msgpack.encode([*spans, msgspec.structs.replace(last, **change)])], RECEIVED) is None
