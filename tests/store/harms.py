"""Ways to damage a store."""

import os
from pathlib import Path

import pyarrow.parquet as pq


def flip(file, place, bit=0):
    with open(file, "r+b") as opened:
        opened.seek(place, os.SEEK_SET if place >= 0 else os.SEEK_END)
        (byte,) = opened.read(1)
        opened.seek(-1, os.SEEK_CUR)
        opened.write(bytes([byte ^ 1 << bit]))


def flip_in(file, content, offset=0):
    """In the middle of each place where the file has these bytes."""
    whole, places = file.read_bytes(), []
    while (place := whole.find(content, places[-1] + 1 if places else 0)) >= 0:
        places.append(place)
    assert places
    for place in places:
        flip(file, place + (offset or len(content) // 2))


def flip_page(file, group=0, column=-1):
    columns = pq.ParquetFile(file).metadata.row_group(group)
    chunk = columns.column(column % columns.num_columns)
    flip(file, (chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size - 2)


SEGMENT_HARMS = {
    "page": flip_page,
    "slots": lambda file: flip_page(file, column=0),
    "footer": lambda file: flip(file, -40),
    "cut": lambda file: os.truncate(file, 100),
    "missing": Path.unlink,
}
