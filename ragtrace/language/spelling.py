"""One spelling for what can be written in several ways: accents, numbers, amounts and dates."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from ragtrace._util.words import terms

# Thai, Japanese, Chinese and Korean have no word ends to respect: particles and endings attach directly.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0002fa1f"
is_unspaced = re.compile(f"[{UNSPACED}]").search

_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_THOUSANDS_SPACE = re.compile("(?<=\\d)[\u00a0\u2009\u202f](?=\\d{3}(?!\\d))")
_PLAIN = str.maketrans(
    dict.fromkeys("‐‑‒–—−", "-")
    | dict.fromkeys("‘’ʼ", "'")
    | dict.fromkeys("“”«»", '"')
    | dict.fromkeys("*`", "")
    | {"ё": "е", "Ё": "Е"}
)
_LATIN_ACCENT = re.compile("(?<=[A-Za-z])[\u0300-\u036f]+")
_LATIN_LETTERS = str.maketrans({"ß": "ss", "æ": "ae", "œ": "oe"} | dict(zip("øØłŁđĐı", "oOlLdDi", strict=True)))


def _numbered(names: str, start: int, step: int = 1) -> dict[str, int]:
    return {name: start + step * at for at, forms in enumerate(names.split()) for name in forms.split("/")}


_NUMBERS = {
    **_numbered(
        """zero one/first two/second three/third four/fourth five/fifth six/sixth seven/seventh eight/eighth nine/ninth
        ten/tenth eleven/eleventh twelve/twelfth thirteen/thirteenth fourteen/fourteenth fifteen/fifteenth
        sixteen/sixteenth seventeen/seventeenth eighteen/eighteenth nineteen/nineteenth""",
        0,
    ),
    **_numbered("twenty/twentieth thirty/thirtieth forty fifty sixty seventy eighty ninety", 20, 10),
    **_numbered(
        """один/одна/одно/одного/одной два/две/двух три/трех четыре/четырех пять/пяти шесть/шести семь/семи
        восемь/восьми девять/девяти десять/десяти одиннадцать/одиннадцати двенадцать/двенадцати тринадцать/тринадцати
        четырнадцать/четырнадцати пятнадцать/пятнадцати шестнадцать/шестнадцати семнадцать/семнадцати
        восемнадцать/восемнадцати девятнадцать/девятнадцати""",
        1,
    ),
    **_numbered(
        """двадцать/двадцати тридцать/тридцати сорок/сорока пятьдесят/пятидесяти шестьдесят/шестидесяти
        семьдесят/семидесяти восемьдесят/восьмидесяти девяносто/девяноста сто/ста""",
        20,
        10,
    ),
    **_numbered("零 一 二/两 三 四 五 六 七 八 九", 0),
}
_FACTORS = {"hundred": 100, "thousand": 1000, "十": 10, "百": 100, "千": 1000}
_NUMBER_WORD = "|".join(word for word in (*_NUMBERS, *_FACTORS) if not is_unspaced(word))

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_MONTH_NUMBERS = {
    **_numbered(" ".join(f"{month}/{month[:3]}" for month in MONTHS).lower(), 0),
    **_numbered("января февраля марта апреля мая июня июля августа сентября октября ноября декабря", 0),
    "sept": 8,
}
_MONTH = "|".join(_MONTH_NUMBERS)
_DAY = r"(?:[12]\d|3[01]|0?[1-9])"
_CURRENCIES = {"$": "dollars", "€": "euros", "£": "pounds", "usd": "dollars", "eur": "euros", "gbp": "pounds"}
_SCALES = {"m": " million", "b": " billion"}
_UNITS = {"kilometer": "km", "kilometre": "km", "kilogram": "kg", "centimeter": "cm", "centimetre": "cm"}
_UNITS |= {"millimeter": "mm", "millimetre": "mm", "milligram": "mg", "metre": "meters", "meter": "meters"}


def plain(text: str) -> str:
    """Without typographic forms, Markdown's emphasis, invisible characters and separators of thousands."""
    text = unicodedata.normalize("NFKC", _THOUSANDS_SPACE.sub("", text))
    if not text.isascii():
        text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return _THOUSANDS_COMMA.sub("", text.translate(_PLAIN))


def _spelled_number(match: re.Match[str]) -> str:
    """Words that make no single number, as in "nineteen eighty", stay separate numbers."""
    parts = list(match[0]) if is_unspaced(match[0]) else re.findall(r"\w+", match[0].casefold())
    found, room = [0], 10_000
    for part in parts:
        if factor := _FACTORS.get(part):
            small = found[-1] % (1000 if factor == 1000 else factor)
            found[-1] += (small or 1) * factor - small
            room = factor
        elif (value := _NUMBERS.get(part)) is not None:
            if value >= room:
                found.append(0)
            found[-1] += value
            room = 100 if value == 100 else 10 if value >= 20 or part == "零" else 0
    return " ".join(map(str, found))


def _date(day: str, month: str, year: str = "") -> str:
    return (
        f"{int(day)} {MONTHS[int(month) - 1 if month.isdigit() else _MONTH_NUMBERS[month.casefold()]]} {year}".strip()
    )


def _numeric_date(match: re.Match[str]) -> str:
    """With dots the day comes first. With slashes, a date that can be read both ways is left as it is."""
    first, mark, second, year = match.groups()
    if int(second) <= 12 and (mark == "." or int(first) > 12 or first == second):
        return _date(first, second, year)
    return _date(second, first, year) if int(first) <= 12 < int(second) else match[0]


def _amount(match: re.Match[str]) -> str:
    return f"{match[2]}{_SCALES.get((match[3] or ' ')[0].lower(), '')} {_CURRENCIES[match[1].lower()]}"


def _millions(match: re.Match[str]) -> str:
    digits, name = (9, "billion") if len(match[0]) > 9 else (6, "million")
    return f"{Decimal(match[0]).scaleb(-digits).normalize():f} {name}"


_Rewrite = str | Callable[[re.Match[str]], str]
_RULES: tuple[tuple[str, _Rewrite], ...] = (
    (r"(?<=\d),? (?=0\d\d\b(?![ -]?\d))", ""),
    (r"(?:(?<=\d[ -])|(?<=\bper )|(?<=\bone ))second\b", "seconds"),
    (
        rf"\b(?:{_NUMBER_WORD})(?:(?:(?:(?<=hundred)|(?<=thousand)) and)?[ -](?:{_NUMBER_WORD})){{0,9}}\b",
        _spelled_number,
    ),
    (r"(?<!\d)[零一二两三四五六七八九十百千]{1,9}(?=[天年月日周个次点元名人位层万亿]|小时|分钟)", _spelled_number),
    (r"(?<=\d)(?:st|nd|rd|th)\b", ""),
    (r"(?<![\d.])[1-9]\d{2,8}0000\b(?![.,]\d)", _millions),
    (r"([$€£]|\b(?:usd|eur|gbp)) ?(\d+(?:\.\d+)?)(?: ?(million|billion|bn|m|b)\b)?(?: (?:dollar|euro)s\b)?", _amount),
    (r"(?<=\d) ?([$€£]|(?:usd|eur|gbp)\b)", lambda match: f" {_CURRENCIES[match[1].lower()]}"),
    (r" ?%|(?<=\d) per cent\b|(?<=\d) процент\w*", " percent "),
    (rf"(?<=\d)[ -]({'|'.join(_UNITS)})s?\b", lambda match: f" {_UNITS[match[1].casefold()]}"),
    (r"(?<=\d)(?::00)? ?([ap])\.?m\b", r" \1m"),
    (r"(?<=\d)\.0+\b(?![.,]\d)", ""),
    (rf"\b(\d{{4}})[-/](1[0-2]|0?[1-9])[-/]({_DAY})\b", lambda match: _date(match[3], match[2], match[1])),
    (rf"\b({_DAY})([./])({_DAY})\2(\d{{4}})\b", _numeric_date),
    (
        rf"(?<![\d.,:])\b(?P<day>{_DAY}) (?:of )?(?P<month>{_MONTH})\b(?:\.? ?,? (?P<year>\d{{4}})\b)?",
        lambda match: _date(**match.groupdict("")),
    ),
    (
        rf"\b(?P<month>{_MONTH})\.? (?:the )?(?P<day>{_DAY})\b(?![.,:]\d\d?\b)(?: ?,? ?(?P<year>\d{{4}})\b)?",
        lambda match: _date(**match.groupdict("")),
    ),
    (rf"\b({_MONTH})\.?,?(?: of)?(?= \d{{4}}\b)", lambda match: MONTHS[_MONTH_NUMBERS[match[1].casefold()]]),
    (r"\b(?:[a-z]\.){2,}", lambda match: match[0].replace(".", "")),
    (r" & ", " and "),
)
_REWRITES = [(re.compile(pattern, re.IGNORECASE), rewrite) for pattern, rewrite in _RULES]


@lru_cache(maxsize=4096)
def respelled(text: str) -> str:
    """`Twenty-five €, on Jan. 2nd` becomes `25 euros, on 2 January`. Capitals stay, because they mark names."""
    letters = _LATIN_ACCENT.sub("", unicodedata.normalize("NFD", plain(text.replace("—", " - "))))
    text = " ".join(unicodedata.normalize("NFC", letters).translate(_LATIN_LETTERS).split())
    for pattern, rewrite in _REWRITES:
        text = pattern.sub(rewrite, text)
    return text


@dataclass(frozen=True, slots=True)
class Word:
    """A word that carries meaning, and its place in the text. In Chinese and Korean, a pair of characters."""

    term: str
    text: str
    start: int
    end: int

    @property
    def is_number(self) -> bool:
        return self.term[0].isdigit()

    @property
    def is_capitalised(self) -> bool:
        return self.text[0].isupper()


_WORD = re.compile(rf"\d+(?:[.,:]\d+)*|[{UNSPACED}]+|[^\W\d_{UNSPACED}](?:[^\W_{UNSPACED}]|[\u0300-\u0dff]|'(?=\w))*")
_CONTRACTION = re.compile(r"'(?:s|d|ll|m|re|ve)$", re.IGNORECASE)


def content_words(text: str) -> list[Word]:
    """Of a respelled text. `US` and `May` count, though `us` and `may` do not."""
    found, shouts = [], text.isupper() and " " in text
    for match in _WORD.finditer(text):
        word = _CONTRACTION.sub("", match[0])
        is_name = word == "May" or (len(word) > 1 and word.isupper() and not shouts)
        for term in terms(word) or ([word.lower()] if is_name else []):
            found.append(Word(term, word, *match.span()))
    return found


def term_set(text: str) -> frozenset[str]:
    return frozenset(word.term for word in content_words(respelled(text)))
