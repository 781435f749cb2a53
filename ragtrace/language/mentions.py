"""Where a sentence gives a short answer, and whether it stands by it. All texts here are respelled."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ragtrace._util.words import terms
from ragtrace.language.claims import is_talk
from ragtrace.language.grounding import phrase_pattern
from ragtrace.language.spelling import MONTHS, Word, content_words, is_unspaced

Span = tuple[int, int]

# Titles and approximations, which a right answer may add or leave out.
_OPTIONAL = frozenset(
    terms(
        """mr mrs ms dr sir dame saint st president king queen prince princess general captain professor senator actor
        actress singer jr sr inc ltd llc corp approximately around roughly nearly almost circa typically usually"""
    )
)
# The part of a name that does not tell it from others.
_KINDS = frozenset(terms("corporation company group university college river lake mount ocean sea city county stadium"))
_MONTHS = frozenset(terms(" ".join(MONTHS))) | {"may"}
_YEAR = re.compile(r"1\d{3}|20\d\d").fullmatch
_BRACKETS = re.compile(r"\([^()]*\)")
_JOINS = re.compile(r"\b(?:and|or|but|not|и|или|а|не)\b|;", re.IGNORECASE)
_WITHIN_NAME = re.compile(r"[ ,./-]*(?:of (?:the )?)?", re.IGNORECASE).fullmatch

_DENIAL = re.compile(
    r"\b(?:not(?! only| just| merely| sure| certain)|never|cannot|neither|nor|unlike|rather than|instead of"
    r"|(?:any|every)\w+ (?:but|except|other than)|(?:wrong|false|incorrect|untrue|myth|misconception"
    r"|doubt)(?= that| to)"
    r"|nicht(?! nur| mehr als)|(?-i:pas)(?! seulement| plus)|(?:no|non|nao) (?:es?|era|fue|foi|son)|no"
    r"|не(?! только)|ни|вместо)\b|n't\b(?! only| just| sure)|不是|并非|而非|不在|不为|不叫",
    re.IGNORECASE,
)
# A denial reaches no further than these. In "not more than 25 kg", 25 kg is the limit that is stated.
_ENDS_DENIAL = re.compile(
    r"[,;:()!?]|\s-\s|\b(?:and|but|so|yet|however|although|though|while|because|since|if|unless|when|until|till|before"
    r"|after|than|exceed\w*|over|above|under|below|beyond|past|within|without|outside|except|up to|only|doubt|wonder"
    r"|а|но|и|если|более|менее|больше|меньше|позднее|позже|раньше|ранее|выше|ниже|чаще|реже|превыша\w+|до|после|без)\b"
    r"|[而但。]",
    re.IGNORECASE,
)
_SIDE_CLAUSE = re.compile(r"\b(?:who|which|that|if|unless|when|whether|если|котор\w+)\b[^,;]*$", re.IGNORECASE)
_DISOWNED = re.compile(
    r"""["')]*,? (?:which |that |but (?:that|this|it) )?(?:is|was|are|were|would be)(?:(?: \w+ly)?"""
    r""" (?:an? |the )?(?:common )?"""
    r"(?:wrong|incorrect|false|untrue|mistake|myth|misconception)\b"
    r"|(?: \w+ly)?(?: not|n't) (?:it\b|right|correct|true|the (?:\w+ )?(?:answer|case)))"
    r"|[ -]*(?:это )?(?:неверн|неправильн|ошибк)|\w{0,3} ?(?:아니|아닙|아닌|아님|아닐|말고)"
    r"|(?:是错|不对|不正确)|\w{0,2}(?:では|じゃ)(?:ありません|な[いく])",
    re.IGNORECASE,
)
_DENIED_SUBJECT = re.compile(r" (?:(?:is|was|are|were|did|does|do|has|had|have)(?: not|n't)|never|не)\b", re.IGNORECASE)
_HEARSAY = re.compile(
    r"\b(?:(?:some|many|people|others|you might)(?: \w+)? (?:say|think|believe|claim|assume|guess)"
    r"|(?:often|commonly|widely|mistakenly|wrongly) (?:said|thought|believed|assumed))\b(?:(?!\bbut\b)[^,;])*$",
    re.IGNORECASE,
)
_CORRECTION = re.compile(r"\b(?:but|however|actually|in fact)\b", re.IGNORECASE)


def find_phrase(sentence: str, phrase: str) -> list[Span]:
    pattern = phrase_pattern(phrase)
    return [match.span() for match in pattern.finditer(sentence)] if pattern else []


def find_answer(sentence: str, gold: str, asked: frozenset[str]) -> list[Span]:
    """As written; or its words in another form or order; or a telling part of it. `asked` has the question's terms."""
    if spans := find_phrase(sentence, gold):
        return spans
    named = [word for word in content_words(_BRACKETS.sub(" ", gold)) if not _is_initial(word)]
    needed = [word for word in named if word.term not in _OPTIONAL] or named
    telling = [word for word in needed if word.term not in asked and word.term not in _KINDS] or needed
    words = [word for word in content_words(sentence) if not _is_initial(word)]
    if not needed:
        return []
    # Two pairs of characters are no telling part of a word, as a surname is of a name.
    parts = () if is_unspaced(gold) else _parts(sentence, words, named, telling, asked)
    return [*_together(sentence, words, gold, needed, len(named)), *parts, *_abbreviated(words, named)]


def _is_initial(word: Word) -> bool:
    return len(word.text) == 1 and word.text.isascii() and word.text.isalpha()


def _together(sentence: str, words: Sequence[Word], gold: str, needed: Sequence[Word], length: int) -> Iterator[Span]:
    """All the words, with room for one more, such as a middle name."""
    wanted = {word.term for word in needed}
    numbers = [word.term for word in needed if word.is_number]
    for at, first in enumerate(words):
        if first.term not in wanted:
            continue
        near = words[at : at + length + 1]
        first_ends = {word.term: word.end for word in reversed(near) if word.term in wanted}
        start, end = first.start, max(first_ends.values())
        in_order = [word.term for word in near if word.is_number and word.end <= end]
        is_whole = len(first_ends) == len(wanted) and (_JOINS.search(gold) or not _JOINS.search(sentence, start, end))
        if is_whole and (not numbers or (in_order == numbers and _same_sign(sentence, gold))):
            yield start, end


def _same_sign(sentence: str, gold: str) -> bool:
    return len({bool(re.search(r"(?<![\w.])-\d", text)) for text in (sentence, gold)}) == 1


def _parts(
    sentence: str, words: Sequence[Word], named: Sequence[Word], needed: Sequence[Word], asked: frozenset[str]
) -> Iterator[Span]:
    """A surname, a year or a bare number, if nothing else is joined to it: "Nixon", but not "Pat Nixon"."""
    allowed = {word.term for word in named} | _OPTIONAL | asked
    news = [word for word in words if word.term not in asked and not is_talk(word.term)]
    runs = [run for run in _runs(sentence, words) if any(word.is_capitalised or word.is_number for word in run)]
    for run in filter(None, [news, *runs]):
        given = {word.term for word in run}
        if given <= allowed and _is_telling(given, needed) and not re.search(r"-\d", sentence[: run[0].end][-9:]):
            yield run[0].start, run[-1].end


def _runs(sentence: str, words: Sequence[Word]) -> list[list[Word]]:
    """Neighbouring words. A name ends where the capitals do, and a number takes its unit along."""
    runs = [list(words[:1])]
    for before, word in pairwise(words):
        alike = before.is_capitalised == word.is_capitalised or before.is_number or word.is_number
        if not (alike and _WITHIN_NAME(sentence[before.end : word.start])):
            runs.append([])
        runs[-1].append(word)
    return runs


def _is_telling(given: set[str], needed: Sequence[Word]) -> bool:
    wanted = [word.term for word in needed]
    numbers = {word.term for word in needed if word.is_number}
    if years := set(filter(_YEAR, numbers)) if _MONTHS.intersection(wanted) else set():
        return years <= given
    if numbers:
        return numbers | _MONTHS.union(terms("million billion")).intersection(wanted) <= given
    return wanted[-1] in given or len(given.intersection(wanted)) > len(wanted) / 2


def _abbreviated(words: Sequence[Word], named: Sequence[Word]) -> Iterator[Span]:
    """`UK` for `United Kingdom`, and the reverse."""
    letters = named[0].text if len(named) == 1 else "".join(word.text[0] for word in named)
    if len(letters) < 2 or not (letters.isalpha() and letters.isupper()):
        return
    size = len(letters) if len(named) == 1 else 1
    for at in range(len(words) - size + 1):
        run = words[at : at + size]
        if letters == (run[0].text if size == 1 else "".join(word.text[0] for word in run)):
            yield run[0].start, run[-1].end


def is_denied(sentence: str, span: Span, asked: frozenset[str], directly: bool = False) -> bool:
    """Whether the sentence says that this is not the answer. With `directly`, only "not X" and "X is wrong" count."""
    before, after = sentence[max(0, span[0] - 200) : span[0]], sentence[span[1] : span[1] + 200]
    if _DISOWNED.match(after) or (_HEARSAY.search(before) and _CORRECTION.search(after)):
        return True
    if not directly and (verb := _DENIED_SUBJECT.match(after)):
        rest = after[verb.end() :]
        # "Nixon did not found it" denies what was asked. "Nixon did not like it" tells something else.
        if all(term in asked or term == "1" for term in terms(_ENDS_DENIAL.split(rest)[0])) and not _limits(rest):
            return True
    for denial in _DENIAL.finditer(before):
        between = before[denial.end() :]
        if _ENDS_DENIAL.search(between) or re.search(r"\bno $", before[: denial.start()], re.IGNORECASE):
            continue
        others = [term for term in terms(between) if not is_talk(term) and term not in _OPTIONAL]
        reaches = not (directly or denial[0].lower() == "no" or _SIDE_CLAUSE.search(before[: denial.start()]))
        # One word of its own may stand between, which is the verb: "was not written by X".
        if not others or (reaches and len(set(others) - asked) <= 1):
            return True
    return False


def _limits(text: str) -> bool:
    end = _ENDS_DENIAL.search(text)
    return end is not None and end[0].isalpha() and end[0].lower() not in ("and", "but")
