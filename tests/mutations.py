"""Seeded mutations of valid files: of their bytes, and of their structure."""

import json
import re
from contextlib import suppress

_BYTES = [
    b"\0",
    b"\xff",
    b'"',
    b"\\",
    b"\n",
    b"\r",
    b",",
    b"{",
    b"[",
    b"}",
    b"\xef\xbb\xbf",
    b"\xed\xa0\x80",
    b"[" * 3000,
]
_TEXTS = [
    *("", " ", "0", "-1", "1e999", "nan", "9" * 5000, "²", "\0", "\ud800", "[", "{}", "[1]", '{"a":', "null", "true"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2026-02-30", "0x", "f" * 32, "a:b", "user:", "+", ";"),
    *("*a", "&a [*a]", "!!binary x", "!!int x", "<<", "? [a]", '"', "=", "group:a + ", "a." * 2000 + "0"),
]
_VALUES = [
    *_TEXTS,
    None,
    True,
    0,
    -1,
    1.5,
    2**63,
    2**64,
    -(2**70),
    1e308,
    float("nan"),
    float("inf"),
    [],
    {},
    [[]],
    [None],
]
_WORD = re.compile(rb'[^\s,;:"{}\[\]]+')


def mutated(data, chance):
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        data = chance.choice([_in_bytes, _in_words, _in_lines, _in_json, _in_json])(data or b" ", chance)
    return data


def _in_bytes(data, chance):
    place = chance.randrange(len(data))
    head, tail = data[:place], data[place:]
    flipped = head + bytes([tail[0] ^ 1 << chance.randrange(8)]) + tail[1:]
    inserted, repeated = head + chance.choice(_BYTES) + tail, head + tail[:40] + tail
    return chance.choice([flipped, flipped, head, tail, inserted, repeated, head + tail[chance.randint(1, 40) :]])


def _in_words(data, chance):
    """A cell, a key or a scalar becomes an awkward one, or another from the same file."""
    if not (words := list(_WORD.finditer(data))):
        return data
    word = chance.choice(words)
    other = chance.choice([chance.choice(words)[0], chance.choice(_TEXTS).encode(errors="surrogatepass")])
    return data[: word.start()] + other + data[word.end() :]


def _in_lines(data, chance):
    lines = data.splitlines(keepends=True)
    place = chance.randrange(len(lines))
    line = lines[place] if chance.random() < 0.5 else lines.pop(place)
    lines.insert(chance.randint(0, len(lines)), chance.choice([line, b""]))
    return b"".join(lines)


def _in_json(data, chance):
    """Of the whole file, or else of one of its lines."""
    for pieces in ([data], data.splitlines()):
        place = chance.randrange(len(pieces))
        with suppress(ValueError, RecursionError):
            pieces[place] = json.dumps(_changed(json.loads(pieces[place]), chance)).encode()
            return b"\n".join(pieces) + b"\n"
    return chance.choice([_in_bytes, _in_words])(data, chance)


def _changed(value, chance):
    holder = [value]
    places = list(_places(holder))
    (parent, key), (other, other_key) = chance.choice(places), chance.choice(places)
    kind = chance.randrange(8)
    if kind == 0 and parent is not holder:
        del parent[key]
    elif kind == 1:
        parent[key] = json.loads(json.dumps(other[other_key]))
    elif kind == 2:
        parent[key] = chance.choice([[parent[key]], json.dumps(parent[key])])
    elif kind == 3 and isinstance(parent, dict):
        parent[chance.choice([f"{key}.0", f"{key}.{'9' * 30}", str(other_key)])] = chance.choice(_VALUES)
    else:
        parent[key] = chance.choice(_VALUES)
    return holder[0]


def _places(parent):
    for key in parent if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key])
