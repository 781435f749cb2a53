"""Whether a text holds a term, and whether passages back an answer. It goes by words, and needs no model."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from ragtrace._util.words import sentences, terms

# Thai, Japanese, Chinese and Korean have no word ends to respect: particles and endings attach directly.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0002fa1f"
_LETTER = rf"[^\W\d_{UNSPACED}]"
_PIECE = re.compile(rf"\d+|{_LETTER}+|[^\s-]")
_IS_LETTER = re.compile(_LETTER).match
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_THOUSANDS_SPACE = re.compile("(?<=\\d)[\u00a0\u2009\u202f](?=\\d{3}(?!\\d))")
_PLAIN = str.maketrans(
    dict.fromkeys("‐‑‒–—−", "-") | dict.fromkeys("‘’ʼ", "'") | dict.fromkeys("“”«»", '"') | dict.fromkeys("*`", "")
)

# A claim is backed when this share of its terms stands in the sentences that bear on it.
_BACKED = 0.7
# A sentence bears on a claim when it has this share of the claim's words.
_BEARS_ON = 0.4

_CITATION = re.compile(r"\[[^\]\s]{1,120}(?:,\s*[^\]\s]{1,120})*\]|^\W*sources?:.*$", re.IGNORECASE | re.MULTILINE)
_REPLY_WORD = re.compile(r"^(?:yes|no|да|нет)\s*(?:[,.!]|$)", re.IGNORECASE)
_NEGATION = re.compile(r"\b(?:not|no|never|cannot|nobody|не|нет|нельзя)\b|n['’]t\b|[不没]|[않없]", re.IGNORECASE)


def contains_phrase(text: str, phrase: str) -> bool:
    """`25` is in `25 days` and `25%`, but not in `125`, `2.25` or `25,000`. An English plural ending is allowed."""
    pattern = _pattern(phrase)
    return pattern is not None and pattern.search(_fold(text)) is not None


def without_citations(text: str) -> str:
    return _CITATION.sub(" ", text)


@lru_cache(maxsize=1024)
def _fold(text: str) -> str:
    text = unicodedata.normalize("NFKC", _THOUSANDS_SPACE.sub("", text)).casefold().replace("ё", "е")
    visible = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return _THOUSANDS_COMMA.sub("", visible.translate(_PLAIN))


@lru_cache(maxsize=4096)
def _pattern(phrase: str) -> re.Pattern[str] | None:
    folded = _fold(phrase).strip()
    pieces = _PIECE.findall(folded)
    if not pieces:
        return None
    body = re.escape(pieces[0])
    for before, piece in pairwise(pieces):
        body += (r"[\s-]+" if before.isdigit() and piece.isdigit() else r"[\s-]*") + re.escape(piece)
    sign = "-" if re.match(r"-\d", folded) else ""
    return re.compile((sign or _start(pieces[0])) + body + _end(pieces[-1]))


def _start(piece: str) -> str:
    if piece.isdigit():
        return rf"(?<!\d)(?<!\d[.,:])(?<!{_LETTER})"
    return rf"(?<!{_LETTER})" if _IS_LETTER(piece) else ""


def _end(piece: str) -> str:
    if piece.isdigit():
        return r"(?![.,:]?\d)"
    plural = "(?:e?s)?" if piece.isascii() and len(piece) > 2 else ""
    return rf"{plural}(?!{_LETTER})" if _IS_LETTER(piece) else ""


@dataclass(frozen=True, slots=True)
class Grounding:
    """`support` is the share of the answer's sentences that are backed. Both are None if it claims nothing."""

    grounded: bool | None
    support: float | None


@dataclass(frozen=True, slots=True)
class _Sentence:
    terms: frozenset[str]
    numbers: frozenset[str]
    negated: bool
    denied: frozenset[str]


def check_grounding(answer: str, passages: Iterable[str]) -> Grounding:
    """By shared words, numbers and negation."""
    claims = [_read(_REPLY_WORD.sub("", text)) for text in sentences(without_citations(answer))]
    evidence = [sentence for passage in passages for sentence in _read_passage(passage)]
    backed = [_is_backed(claim, evidence) for claim in claims if claim.terms]
    return Grounding(all(backed), sum(backed) / len(backed)) if backed else Grounding(None, None)


def _is_backed(claim: _Sentence, evidence: Sequence[_Sentence]) -> bool:
    topic = claim.terms - claim.numbers or claim.terms
    bearing = [sentence for sentence in evidence if len(topic & sentence.terms) >= _BEARS_ON * len(topic)]
    agreeing = [sentence for sentence in bearing if not _contradicts(claim, sentence)]
    found = frozenset[str]().union(*(sentence.terms for sentence in agreeing))
    return claim.numbers <= found and len(claim.terms & found) >= _BACKED * len(claim.terms)


def _contradicts(claim: _Sentence, sentence: _Sentence) -> bool:
    if claim.negated == sentence.negated:
        return False
    return bool(claim.denied & sentence.terms if claim.negated else sentence.denied & claim.terms)


@lru_cache(maxsize=4096)
def _read_passage(passage: str) -> tuple[_Sentence, ...]:
    return tuple(_read(text) for text in sentences(without_citations(passage)))


def _read(text: str) -> _Sentence:
    found = frozenset(terms(text))
    negations = list(_NEGATION.finditer(text))
    denied = frozenset(term for negation in negations for term in terms(text[negation.end() :])[:1])
    return _Sentence(found, frozenset(term for term in found if term[0].isdigit()), bool(negations), denied)
