"""Finds protected facts in text, whatever their case, spacing or escaping, in any script."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_plus

# These two bound the number of readings, so the cost is linear whatever the text. Eight layers of JSON put 255
# backslashes before a quote.
_MAX_LAYERS = 8
_MAX_READINGS_OF_A_LAYER = 8
_CACHED_ESCAPES = 16_384

_CONTROLS = dict(zip("abfnrtv0", "\a\b\f\n\r\t\v\0", strict=True))
_HEX = "[0-9a-fA-F]"
_BACKSLASHED = (
    rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|\\u{_HEX}{{4}}|\\x{_HEX}{{2}}"
    rf"|\\U00(?:0{_HEX}|10){_HEX}{{4}}|\\u\{{(?:{_HEX}{{1,5}}|10{_HEX}{{4}})\}}|\\(?s:.)"
)

# Besides spacing and format characters, these are not seen by a reader either: Markdown's emphasis, the grapheme
# joiner, Hangul fillers, variation selectors and the blank Braille cell. The dot above is what is left of Turkish İ.
_UNSEEN = re.compile("[*`\u0307\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_UNSEEN_CATEGORIES = frozenset({"Cc", "Cf", "Zl", "Zp", "Zs"})
_LOOK_ALIKES = {"ı": "i", "−": "-", "‘": "'", "’": "'", "“": '"', "”": '"'}
_MAX_CACHED_CHARACTERS = 65_536

_NUMBER = re.compile(r"\d{1,3}(,\d{2,3})*,\d{3}(\.\d+)?|\d{1,3}(\.\d{3})+(,\d+)?|\d+([.,]\d+)?")
_DIGITS_BEFORE = re.compile(r"\d[\d.,]*\Z")
_DIGITS_AFTER = re.compile(r"[\d.,]*\d")
_ZERO_FRACTION = re.compile(r"\.0+|,00?")
_NUMBER_REACH = 32

# A match this long, whose outer word is this long, is no coincidence even if more letters follow: an inflection, or
# text without spaces.
_DISTINCTIVE_LENGTH = 10
_DISTINCTIVE_WORD = 4


def _utf8(prefix: str) -> str:
    """The pattern of one character beyond ASCII, with each of its bytes as `prefix` and two hex digits."""
    more = f"(?:{prefix}[89abAB]{_HEX})"
    return f"{prefix}(?:[cdCD]{_HEX}{more}|[eE]{_HEX}{more}{{2}}|[fF][0-4]{more}{{3}})"


# Python writes bytes in hex; C, git and protobuf write them in octal.
_BYTES = _utf8(r"\\x") + r"|\\3[0-6][0-7](?:\\2[0-7]{2}){1,3}"


def _from_str(escape: str) -> str:
    if len(escape) == 2:
        return _CONTROLS.get(escape[1], escape[1])
    if escape.count("\\") == 2:
        return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be")
    return chr(int(escape[2:].strip("{}"), 16))


def _from_bytes(escape: str) -> str:
    if escape.count("\\") < 2 or escape[1] in "u\\":
        return _from_str(escape)
    return escape.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


class _Escaping(NamedTuple):
    """`mark` is in every escape, and is quick to look for. A text without `sign` needs no reading of this kind.

    `escape` is one group, so that splitting by it keeps the escapes.
    """

    mark: str
    sign: re.Pattern[str]
    escape: re.Pattern[str]
    meaning: Callable[[str], str]

    def undo(self, text: str) -> str:
        parts = self.escape.split(text)
        parts[1::2] = map(self.meaning, parts[1::2])
        return "".join(parts)


@cache
def escapings() -> tuple[_Escaping, ...]:
    """Made on first use, since most programs that load this module never meet an escape."""
    import html

    def escaping(mark: str, escape: str, meaning: Callable[[str], str], sign: str = "") -> _Escaping:
        pattern = re.compile(f"({escape})")
        return _Escaping(mark, re.compile(sign) if sign else pattern, pattern, lru_cache(_CACHED_ESCAPES)(meaning))

    in_html = rf"&(?:#[0-9]{{1,32}}|#[xX]{_HEX}{{1,32}}|[A-Za-z][A-Za-z0-9]{{1,31}});?"
    in_url = f"{_utf8('%')}|%[0-7]{_HEX}"
    return (
        escaping("\\", _BACKSLASHED, _from_str),
        # `\xc3\xa9` is two characters in a str and one in bytes.
        escaping("\\", f"{_BYTES}|{_BACKSLASHED}", _from_bytes, sign=_BYTES),
        escaping("&", in_html, html.unescape),
        escaping("%", in_url, unquote),
        # Only in a form or a query is a plus a space.
        escaping("+", rf"{in_url}|\+", unquote_plus, sign=rf"%{_HEX}{{2}}|\w=[^\s&=+]*\+"),
    )


class Reading:
    """What a text says with some layers of escaping taken off."""

    __slots__ = ("_changes", "_source", "text")

    def __init__(self, text: str, source: "tuple[Reading, _Escaping] | None" = None) -> None:
        self.text = text
        self._source = source
        # Each undone escape: where it starts and ends here, and in the source. Worked out only when a place is asked.
        self._changes: list[tuple[int, int, int, int]] = []

    def place(self, start: int, end: int) -> tuple[int, int]:
        """Where a stretch of this reading stands in the text as it was given."""
        if self._source is None:
            return start, end
        source, escaping = self._source
        self._changes = self._changes or _changes(source.text, escaping)
        return source.place(self._written_as(start)[0], self._written_as(end - 1)[1])

    def _written_as(self, position: int) -> tuple[int, int]:
        number = bisect_right(self._changes, position, key=lambda change: change[0])
        _, end, source_start, source_end = self._changes[number - 1] if number else (0, 0, 0, 0)
        if position < end:
            return source_start, source_end
        return source_end + position - end, source_end + position - end + 1


def _changes(text: str, escaping: _Escaping) -> list[tuple[int, int, int, int]]:
    changes, saved = [], 0
    for match in escaping.escape.finditer(text):
        if (meaning := escaping.meaning(match[0])) != match[0]:
            start = match.start() - saved
            changes.append((start, start + len(meaning), *match.span()))
            saved += len(match[0]) - len(meaning)
    return changes


def _may_be_escaped(text: str) -> bool:
    return "\\" in text or "&" in text or "%" in text or "+" in text


def readings(text: str) -> list[Reading]:
    """`text`, and what it says under each layer of escaping, in any order. Which is meant is unknown, so all count."""
    found = [Reading(text)]
    if not _may_be_escaped(text):
        return found
    layer, seen = found, {text}
    for _ in range(_MAX_LAYERS):
        below = []
        for reading in layer:
            for escaping in escapings():
                if escaping.mark not in reading.text or not escaping.sign.search(reading.text):
                    continue
                if (plainer := escaping.undo(reading.text)) not in seen:
                    seen.add(plainer)
                    below.append(Reading(plainer, (reading, escaping)))
        if not below:
            break
        layer = sorted(below, key=lambda reading: len(reading.text))[:_MAX_READINGS_OF_A_LAYER]
        found += layer
    return found


def unescaped(text: str) -> str:
    """The one reading with every layer of backslash, HTML and percent escapes taken off."""
    for _layer in range(_MAX_LAYERS):
        before = text
        if "\\" in text or "&" in text or "%" in text:
            backslashes, _, references, percents, _ = escapings()
            for escaping in (backslashes, references, percents):
                text = escaping.undo(text) if escaping.mark in text else text
        if text == before:
            break
    return text


class _Folding(dict[int, str]):
    """A `str.translate` table. Each character is folded alone, so that a match can be traced back to its place."""

    def __missing__(self, code: int) -> str:
        folded = plain_characters(chr(code))
        if len(self) < _MAX_CACHED_CHARACTERS:
            self[code] = folded
        return folded


def plain_characters(character: str) -> str:
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(map(_plain_form, decomposed))


def _plain_form(character: str) -> str:
    category = unicodedata.category(character)
    if category in _UNSEEN_CATEGORIES or _UNSEEN.match(character):
        return ""
    if category == "Nd":
        return str(unicodedata.decimal(character))
    return "-" if category == "Pd" else _LOOK_ALIKES.get(character, character)


_FOLDING = _Folding()
_ASCII_UNSEEN = bytes(code for code in range(128) if not _FOLDING[code])
_ASCII_LENGTHS = bytes(code not in _ASCII_UNSEEN for code in range(256))


def fold(text: str) -> str:
    """The form in which texts are compared: no case, spacing, invisible characters or compatibility variants."""
    return unicodedata.normalize("NFC", text.translate(_FOLDING))


def _fold_decomposed(text: str) -> str:
    if text.isascii():
        return text.lower().encode().translate(None, _ASCII_UNSEEN).decode()
    # NFD only reorders accents here, so each character of the text keeps its share of the result.
    return unicodedata.normalize("NFD", text.translate(_FOLDING))


def _folded_ends(text: str) -> list[int]:
    """Where each character's share of the folded text ends."""
    if text.isascii():
        return list(accumulate(text.encode().translate(_ASCII_LENGTHS)))
    return list(accumulate(map(len, map(_FOLDING.__getitem__, map(ord, text)))))


class SecretScanner:
    """Searches for any number of secrets in one pass. Falsy if it has none. A blank secret matches nothing."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = tuple(dict.fromkeys(secrets))
        spellings: dict[str, list[str]] = {}
        for secret in self._secrets:
            if folded := _fold_decomposed(secret):
                spellings.setdefault(folded, []).append(secret)
        self._automaton = _build_automaton(spellings) if spellings else None

    def find(self, text: str) -> set[str]:
        """The secrets that `text` holds, as they were listed."""
        if self._automaton is None:
            return set()
        # Most texts hold neither an escape nor anything like a secret.
        if not _may_be_escaped(text) and next(self._automaton.iter(_fold_decomposed(text)), None) is None:
            return set()
        return {secret for each in readings(text) for _, _, secrets in self._matches(each.text) for secret in secrets}

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where in `text` each secret starts and ends, in order."""
        if self._automaton is None:
            return []
        return sorted({each.place(start, end) for each in readings(text) for start, end, _ in self._matches(each.text)})

    def mask(self, text: str, replacement: str = "[protected]") -> str:
        """`text` with each secret replaced. Secrets that overlap are replaced as one."""
        parts: list[str] = []
        position = 0
        for start, end in self.spans(text):
            if start >= position:
                parts += text[position:start], replacement
            position = max(position, end)
        return "".join(parts) + text[position:]

    def _matches(self, text: str) -> Iterator[tuple[int, int, list[str]]]:
        if self._automaton is None:
            return
        folded = _fold_decomposed(text)
        ends: list[int] = []
        for last, (length, secrets) in self._automaton.iter(folded):
            if _continues_letter(folded[last + 1 : last + 2]):
                continue
            ends = ends or _folded_ends(text)
            start, end = bisect_right(ends, last + 1 - length), bisect_right(ends, last) + 1
            if not _inside_number(text, start, end) and not _inside_word(text, start, end, length):
                yield start, end, secrets

    def __bool__(self) -> bool:
        return self._automaton is not None

    def __reduce__(self) -> tuple[type["SecretScanner"], tuple[tuple[str, ...]]]:
        return SecretScanner, (self._secrets,)


def _build_automaton(spellings: dict[str, list[str]]) -> Any:
    import ahocorasick

    automaton = ahocorasick.Automaton()
    for folded, secrets in spellings.items():
        automaton.add_word(folded, (len(folded), secrets))
    automaton.make_automaton()
    return automaton


def _continues_letter(following: str) -> bool:
    """An accent or a final Hangul consonant makes the match's last letter another one."""
    return bool(following) and (unicodedata.combining(following) == 230 or "\u11a8" <= following <= "\u11ff")


def _inside_number(text: str, start: int, end: int) -> bool:
    """The secret "25 days" is not in "125 days" or "1.25 days", but "900" is in "900.00"."""
    if text[start].isdecimal():
        before, after = _digits_around(text, start)
        if before and (before[-1].isdecimal() or _NUMBER.fullmatch(before + after)):
            return True
    if text[end - 1].isdecimal():
        before, after = _digits_around(text, end)
        if after and not _ZERO_FRACTION.fullmatch(after):
            return after[0].isdecimal() or _NUMBER.fullmatch(before + after) is not None
    return False


def _digits_around(text: str, position: int) -> tuple[str, str]:
    before = _DIGITS_BEFORE.search(text, max(0, position - _NUMBER_REACH), position)
    after = _DIGITS_AFTER.match(text, position, position + _NUMBER_REACH)
    return before[0] if before else "", after[0] if after else ""


def _inside_word(text: str, start: int, end: int, length: int) -> bool:
    """The secret "Atlas" is not in "at last". Only scripts with letter case reliably set their words apart."""
    match = text[start:end]
    edges = (
        (text[start - 1 : start] if start else "", match[0], match[:_DISTINCTIVE_WORD]),
        (text[end : end + 1], match[-1], match[-_DISTINCTIVE_WORD:]),
    )
    return any(
        _has_case(outer) and _has_case(inner) and not (length >= _DISTINCTIVE_LENGTH and word.isalpha())
        for outer, inner, word in edges
    )


def _has_case(character: str) -> bool:
    return character.lower() != character.upper()
