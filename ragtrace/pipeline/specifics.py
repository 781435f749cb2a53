"""The specifics of a question (its names, periods, ordinals and numbers), and whether a text is about the same ones.

A sentence on Globex's third quarter shares nearly every word with a question on Acme's second, so no score of
likeness can tell the two apart.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from ragtrace._util.words import sentences, terms, written_words
from ragtrace.language.english import FUNCTION_WORDS, is_english


def _numbered(patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.IGNORECASE) for pattern in patterns.split()]


_CARDINALS = _numbered("one two three four five six seven eight nine ten eleven twelve")
_ENDING = "(?:[ыо]й|ая|ое|ого|ому|[оы]м|ую)"
_ORDINALS = _numbered(
    f"""first|перв{_ENDING} second|втор{_ENDING} third|трет(?:ий|ь[яеюи]|ье[йм]|ьего|ьему) fourth|четв[её]рт{_ENDING}
    fifth sixth seventh eighth ninth tenth eleventh twelfth"""
)
_CALENDAR = {
    "month": _numbered(
        r"""jan(?:uary)?|январ\w{1,2} feb(?:ruary)?|феврал\w{1,2} march|(?-i:Mar)|март\w{0,2} apr(?:il)?|апрел\w{1,2}
        (?-i:May)|ма[йяе] june?|июн\w{1,2} july?|июл\w{1,2} aug(?:ust)?|август\w{0,2} sep(?:t|tember)?|сентябр\w{1,2}
        oct(?:ober)?|октябр\w{1,2} nov(?:ember)?|ноябр\w{1,2} dec(?:ember)?|декабр\w{1,2}"""
    ),
    "weekday": _numbered("mondays? tuesdays? wednesdays? thursdays? fridays? saturdays? sundays?"),
}
_YEAR = re.compile(r"(?:fy)?(19[5-9]\d|20(?!00)\d\d)", re.IGNORECASE)
_RELATIVE = {"last": "last", "previous": "last", "this": "this", "current": "this", "next": "next"}
# Each of these is counted by one word only, so the same number of anything else is not the same period.
_PERIODS = frozenset({*_CALENDAR, "calendar year", "quarter", "half", "квартал", "분", "월", "季", "月"})
_BEFORE_A_NAME = re.compile(r"|is|are|was|were|do|does|did|has|have|what's|about|of|for|in|on|at|to|me", re.IGNORECASE)
_OWN_WITHOUT_A_NAME = re.compile(
    r"let|today|tonight|tomorrow|yesterday|people|children|(?:wo)?men|staff|management", re.IGNORECASE
)
_RANGE_WORDS = frozenset({"to", "through", "until", "till", "по", "до"})

# Other ways to write the same thing, brought to the one that is read.
_SPELLINGS = [
    (re.compile(pattern, re.IGNORECASE), plain)
    for pattern, plain in (
        (r"(?<![a-z\d])q([1-4])(?![a-z\d])", r" \1 th quarter "),
        (r"(?<![a-z\d])h([12])(?![a-z\d])", r" \1 th half "),
        (r"(?<=\d)(?:st|nd|rd|-(?:й|м|го))\b", " th"),
        (r"\bbetween ((?:\w+ ){1,3})and\b", r"\1 to"),
        (r"(?<=day) ?- ?|(?<=\d{4})-(?=\d{4})|–", " to "),
    )
]
_WORDING = re.compile(r"[qh]?\d{1,2}|st|nd|rd|th|quarter|half")
_HAN_DIGITS = "一二三四五六七八九十"
_HAN_ORDINAL = re.compile(f"第([{_HAN_DIGITS}])(?![{_HAN_DIGITS}])|(?<![{_HAN_DIGITS}])([{_HAN_DIGITS}])(?=季度|月份)")
# What a text says in place of naming each day or month.
_SPANS = [
    (re.compile(pattern, re.IGNORECASE), kind, values)
    for pattern, kind, values in (
        (r"\b(?:weekdays?|working days?)\b", "weekday", range(1, 6)),
        (r"\bweekends?\b", "weekday", range(6, 8)),
        (r"\b(?:daily|(?:each|every) day|days a week)\b", "weekday", range(1, 8)),
        (r"\b(?:monthly|(?:each|every) month)\b", "month", range(1, 13)),
    )
]

# "Up to 180 dollars" answers a question about 200 dollars, and "26 days" answers "Do I get 30 days?".
_LIMIT = re.compile(
    r"\b(?:above|below|over|under|within|after|up to|at (?:least|most)|(?:more|less|fewer|longer) than"
    r"|maximum|minimum|limit)\b.{0,60}?\d",
    re.IGNORECASE,
)
_INSIDE_A_SENTENCE = re.compile(r"(?<=[\w,;] )[A-Za-zÀ-ԯ][A-Za-zÀ-ԯ\d]*")
_YES_OR_NO = re.compile(r"(?:^|[.:!] )(?:am|is|are|was|were|do|does|did|can|may|must|will|should)\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Detail:
    """A value and what it counts: ("quarter", "3") for "Q3" or "the third quarter", ("build", "4") for "Building 4".

    An `amount`, such as "200 dollars", tells how much. Any other detail tells which.
    """

    kind: str
    value: str
    amount: bool = False


@dataclass(frozen=True, slots=True)
class Specifics:
    """`names` are search terms. `owners` are those of them that are written as possessives.

    `wording` has the terms of details that a text may spell otherwise, as it may write "Q3" for "third quarter".
    """

    names: frozenset[str] = frozenset()
    owners: frozenset[str] = frozenset()
    details: frozenset[Detail] = frozenset()
    wording: frozenset[str] = frozenset()

    def are_met_by(self, *texts: str) -> bool:
        """`texts` widen from a sentence to its document, and the nearest one that speaks of a kind of detail decides.

        So a sentence on the second quarter does not pass for the third because its document has both.
        """
        if not (self.names or self.details):
            return True
        evidence = list(map(_evidence, texts))
        if not all(any(name in each.terms for each in evidence) for name in self.names):
            return False
        nearest = evidence[0]
        if self.owners and nearest.owners and self.owners.isdisjoint(nearest.terms):
            return False
        return all(_is_met(detail, evidence) for detail in self.details)

    def one_by_one(self) -> list[list["Specifics"]]:
        """Each name and detail alone, in groups of one kind: a comparison finds its sides in different passages."""
        groups = {"": [Specifics(frozenset({name}), self.owners & {name}) for name in self.names]}
        for detail in self.details:
            groups.setdefault(f"of {detail.kind}", []).append(Specifics(details=frozenset({detail})))
        return [group for group in groups.values() if group]


def read_specifics(question: str, known_names: Collection[str]) -> Specifics:
    """`known_names` tell a name where capitals cannot: at the start of a sentence, or in a question that has none."""
    names, details = set[str](), set[Detail]()
    owners = set(_owners(question))
    for sentence in _sentences_as_words(question):
        names.update(word for word in sentence if word.casefold().removesuffix("'s") in known_names)
        names.update(_capitalised(sentence))
        details.update(_details(sentence, asked=True))
    if _YES_OR_NO.search(question.strip()):
        details = {detail for detail in details if not detail.amount}
    names = {*terms(" ".join(names)), *owners}
    wording = filter(_is_wording, terms(question)) if any(not detail.amount for detail in details) else ()
    return Specifics(frozenset(names), frozenset(owners), frozenset(details), frozenset(wording))


def find_names(texts: Iterable[str]) -> frozenset[str]:
    """In lower case, the words that these texts treat as names."""
    capitalised, plain = Counter[str](), Counter[str]()
    for word, count in Counter(_INSIDE_A_SENTENCE.findall("\n".join(texts))).items():
        (plain if word.islower() else capitalised)[word.casefold()] += count
    # One "People Team" does not make a name of "people".
    return frozenset(
        word
        for word, count in capitalised.items()
        if _may_be_name(word.title()) and count > 3 * plain[word] and (count >= 3 or not is_english(word))
    )


def _is_wording(term: str) -> bool:
    return bool(_WORDING.fullmatch(term) or _place(term, _ORDINALS))


def _capitalised(sentence: Sequence[str]) -> list[str]:
    # In Korean or Chinese, a word that has a capital is a name wherever it stands.
    caseless = any(map(_is_caseless, sentence))
    found = [word for word in sentence[0 if caseless else 1 :] if _may_be_name(word)]
    if caseless or any(word.islower() and word not in FUNCTION_WORDS for word in sentence):
        return found
    # As in a headline, capitals tell little.
    return [word for word in found if word.isascii() and not is_english(word.casefold().removesuffix("'s"))]


def _owners(text: str) -> Iterator[str]:
    for before, written in pairwise(["", *written_words(text)]):
        word = written.removesuffix("'s")
        if word == written or word.casefold() in FUNCTION_WORDS or _OWN_WITHOUT_A_NAME.fullmatch(word):
            continue
        # A common noun has an article or the like: "the company's revenue", but "what was acme's revenue".
        is_bare = _BEFORE_A_NAME.fullmatch(before)
        if _may_be_name(word) or (word.islower() and not _calendar(word) and (is_bare or not is_english(word))):
            yield from terms(word)


def _may_be_name(word: str) -> bool:
    word = word.removesuffix("'s")
    is_common = word.casefold() in FUNCTION_WORDS or _calendar(word) or _place(word, _ORDINALS)
    return not word.islower() and word.lower() != word and not is_common


@dataclass(frozen=True, slots=True)
class _Evidence:
    terms: frozenset[str]
    owners: frozenset[str]
    details: frozenset[Detail]
    has_limit: bool


@lru_cache(maxsize=8192)
def _evidence(text: str) -> _Evidence:
    details = {
        detail
        for sentence in _sentences_as_words(text)
        for detail in (*_details(sentence, asked=False), *_ranges(sentence))
    }
    details |= {Detail(kind, str(value)) for says, kind, values in _SPANS if says.search(text) for value in values}
    return _Evidence(frozenset(terms(text)), frozenset(_owners(text)), frozenset(details), bool(_LIMIT.search(text)))


def _is_met(asked: Detail, evidence: Sequence[_Evidence]) -> bool:
    if asked.amount and evidence[0].has_limit:
        return True
    for each in evidence:
        if asked.kind and (values := {detail.value for detail in each.details if detail.kind == asked.kind}):
            return asked.value in values
    # No text knows today's date, so "last year" can be contradicted but not required.
    if asked.value in _RELATIVE:
        return True
    # The text may call the same thing by another word, as in "second floor" and "level 2".
    return asked.kind not in _PERIODS and any(
        detail.value == asked.value and detail.kind not in _CALENDAR and (asked.amount or not detail.amount)
        for each in evidence
        for detail in each.details
    )


def _sentences_as_words(text: str) -> Iterator[list[str]]:
    for sentence in sentences(text):
        sentence = _HAN_ORDINAL.sub(lambda found: f" {_HAN_DIGITS.index(found[1] or found[2]) + 1} th ", sentence)
        for spelling, plain in _SPELLINGS:
            sentence = spelling.sub(plain, sentence)
        yield written_words(sentence)


def _details(sentence: Sequence[str], asked: bool) -> Iterator[Detail]:
    """A question is read for what it surely means, and evidence for all that it can mean."""
    for place, word in enumerate(sentence):
        before, after = sentence[place - 1] if place else "", sentence[place + 1 : place + 6]
        if period := _calendar(word):
            # "May I" asks about no month.
            if place or word != "May":
                yield period
        elif word.casefold() in _RELATIVE:
            # "The next year" is counted from the text's subject, not from today.
            if before.casefold() != "the" and (kind := _kind(after)) in ("year", "quarter", "month", "week"):
                yield Detail(f"relative {kind}", _RELATIVE[word.casefold()])
        elif rank := _place(word, _ORDINALS):
            if (kind := _counted(after)) or not asked:
                yield Detail(kind, rank)
        elif number := _number(word, asked):
            is_ordinal, unit = "th" in after[:1], _counted(after)
            is_label = not is_ordinal and (not _kind(after) or (place > 1 and before.istitle()))
            # Korean and Chinese write "the third quarter" as they write "three quarters".
            is_amount = not (is_ordinal or is_label or _is_caseless(unit))
            if is_label or not asked:
                yield Detail(_kind([before]), number, is_amount)
            if not is_label or not asked:
                yield Detail(unit, number, is_amount)


def _ranges(sentence: Sequence[str]) -> Iterator[Detail]:
    """What lies inside "Monday to Friday" or "from 2021 until 2024"."""
    periods = [(place, period) for place, word in enumerate(sentence) if (period := _calendar(word))]
    for (start, first), (end, last) in pairwise(periods):
        if first.kind == last.kind and end - start <= 4 and not _RANGE_WORDS.isdisjoint(sentence[start:end]):
            low, high, cycle = int(first.value), int(last.value), len(_CALENDAR.get(first.kind, ()))
            inside = [*range(low, cycle + 1), *range(1, high)] if cycle and high < low else range(low, high)
            yield from (Detail(first.kind, str(value)) for value in inside)


@lru_cache(maxsize=50_000)
def _calendar(word: str) -> Detail | None:
    word = word.removesuffix("'s")
    if year := _YEAR.fullmatch(word):
        return Detail("calendar year", year[1])
    return next((Detail(kind, place) for kind, names in _CALENDAR.items() if (place := _place(word, names))), None)


def _place(word: str, patterns: Sequence[re.Pattern[str]]) -> str:
    return next((str(place) for place, pattern in enumerate(patterns, 1) if pattern.fullmatch(word)), "")


def _number(word: str, asked: bool) -> str:
    if word[0].isdigit():
        return terms(word)[0]
    # In a question, "one" is more often a pronoun.
    return "" if asked and word.casefold() == "one" else _place(word, _CARDINALS)


def _counted(after: Sequence[str]) -> str:
    """What an ordinal or a number counts. In "the second and third quarter", both count quarters."""
    joined = (word for word in after if word not in ("th", "and", "or", "fiscal", "financial"))
    return _kind([word for word in joined if not word.isdigit() and not _place(word, _ORDINALS)])


def _kind(following: Sequence[str]) -> str:
    word = following[0] if following else ""
    if not word[:1].isalpha() or word.casefold() in FUNCTION_WORDS or not (found := terms(word)):
        return ""
    # Korean and Chinese attach more to a word than what it counts.
    return word[0] if _is_caseless(word) else found[0]


def _is_caseless(word: str) -> bool:
    return word.isalpha() and word.upper() == word.lower()
