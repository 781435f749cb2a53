"""Keyed fingerprints, by which a passage is known without its text. docs/content.md fixes the method."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from typing import Any
from zlib import crc32

from ragtrace.contract.attributes import LENGTH_SUFFIX
from ragtrace.contract.secrets import plain_characters, unescaped
from ragtrace.contract.tokens import Key, signed_runs

DIGITS = 16
# Enough for 700,000 English characters. A longer list is cut, and so is missing evidence.
_MOST_IN_A_LIST = 32_768
# A token, and a sample of fingerprints: 256 digits at the most.
PASSAGE_PATTERN = "[0-9a-f]{32}(?:[0-9a-f]{16}){0,14}"

_SAMPLE = 14
_RUN_WEIGHT = 48
# For a kind of word: what it adds to a run, and one in how many of the runs that begin with it are kept.
_SPACED, _IDEOGRAPH, _LETTER = (6, 4), (4, 8), (1, 16)
# Scripts without spaces, in which each character is a word: Han and kana; then Thai, Lao, Tibetan, Myanmar and Khmer.
_IDEOGRAPHS = re.compile("[\u3040-\u30ff\u3400-\u9fff\U00020000-\U000323af]")
_LETTERS = re.compile("[\u0e00-\u109f\u1780-\u17ff]")
_MAX_CACHED_CHARACTERS = 65_536

_KINDS: dict[str, tuple[int, int]] = {}


class _Splitting(dict[int, str]):
    """A `str.translate` table that folds each character, and leaves spaces between words."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        split = " " if character.isspace() else "".join(map(_in_word, plain_characters(character)))
        if len(self) < _MAX_CACHED_CHARACTERS:
            self[code] = split
        return split


def _in_word(character: str) -> str:
    if unicodedata.category(character)[0] not in "LMN":
        return " "
    if kind := _IDEOGRAPH if _IDEOGRAPHS.match(character) else _LETTER if _LETTERS.match(character) else None:
        _KINDS[character] = kind
        return f" {character} "
    return character


_SPLITTING = _Splitting()
# The same for bytes, which are translated many times faster.
_ASCII_SPLITTING = bytes(ord(_SPLITTING[code] or " ") for code in range(128)).ljust(256)
_ASCII_UNSEEN = bytes(code for code in range(128) if not _SPLITTING[code])


def kept_runs(text: str) -> set[bytes]:
    """Whether a run is kept depends on that run alone, so text that two documents share is known to be shared."""
    text = unescaped(text)
    if text.isascii():
        return _spaced_runs(text.encode().translate(_ASCII_SPLITTING, _ASCII_UNSEEN).split())
    words = unicodedata.normalize("NFD", text.translate(_SPLITTING)).split()
    joined = " ".join(words).encode()
    if _KINDS.keys().isdisjoint(words):
        return _spaced_runs(joined.split())
    starts = [0, *accumulate([len(word) + 1 for word in joined.split()])]
    kinds = [_KINDS.get(word, _SPACED) for word in words]
    weights = [0, *accumulate([weight for weight, _ in kinds])]
    kept = set()
    for first, (_, one_in) in enumerate(kinds):
        end = bisect_left(weights, weights[first] + _RUN_WEIGHT, first)
        if end == len(weights):
            break
        if not crc32(run := joined[starts[first] : starts[end] - 1]) % one_in:
            kept.add(run)
    return kept


def _spaced_runs(words: list[bytes]) -> set[bytes]:
    weight, one_in = _SPACED
    length = _RUN_WEIGHT // weight
    if len(words) < length:
        return set()
    runs = map(b" ".join, zip(*[words[first:] for first in range(length)], strict=False))
    return {run for run in runs if not crc32(run) % one_in}


def fingerprints(texts: Iterable[str], key: Key) -> list[str]:
    """Sorted, since the order of the runs would say something of the text."""
    return sorted(signed_runs(key, set().union(*map(kept_runs, texts))))


def passage(text: str, key: Key) -> str:
    """What stands for a passage that has no id: its digest, then its lowest fingerprints."""
    return Fingerprinter(key).passage(text)


class Fingerprinter:
    """For texts that repeat each other, as a prompt repeats what was retrieved. It holds them, so keep it briefly."""

    def __init__(self, key: Key) -> None:
        self._key = key
        self._of_text: dict[str, list[str]] = {}
        self._of_run: dict[bytes, str] = {}

    def fingerprints(self, texts: Iterable[str]) -> list[str]:
        return sorted(set().union(*map(self._of, texts)))

    def passage(self, text: str) -> str:
        return self._key.digest(text.strip()) + "".join(sorted(self._of(text))[:_SAMPLE])

    def _of(self, text: str) -> list[str]:
        if text not in self._of_text:
            runs = kept_runs(text)
            if new := runs.difference(self._of_run):
                self._of_run.update(zip(new, signed_runs(self._key, new), strict=True))
            self._of_text[text] = [self._of_run[run] for run in runs]
        return self._of_text[text]


def parts_of_passage(written: str) -> tuple[str, list[str]]:
    return written[:32], [written[start : start + DIGITS] for start in range(32, len(written), DIGITS)]


def put_bounded(attributes: dict[str, Any], name: str, values: list[str]) -> None:
    """With its whole length, so that a list which is cut here is seen to be."""
    attributes[name], attributes[name + LENGTH_SUFFIX] = values[:_MOST_IN_A_LIST], len(values)
