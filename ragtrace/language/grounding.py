"""Whether a text holds a term, and whether passages back an answer. It goes by words, and needs no model."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise

from ragtrace._util.words import terms
from ragtrace.language.claims import Claim, Kind, claims, is_talk, whole_sentences, without_talk
from ragtrace.language.english import is_english, lemmas
from ragtrace.language.spelling import UNSPACED, Word, content_words, is_unspaced, plain, respelled, term_set

_LETTER = rf"[^\W\d_{UNSPACED}]"
_PIECE = re.compile(rf"\d+|{_LETTER}+|[^\s-]")
_IS_LETTER = re.compile(_LETTER).match

# A claim is backed when this share of its terms stands in the sentences that bear on it.
_BACKED = 0.7
# A sentence bears on a claim when it has this share of the claim's words.
_BEARS_ON = 0.4
# How many words that the passages lack are too few to state a fact.
_SPARE_WORDS = {Kind.HEADING: 2, Kind.ASIDE: 1}
# Text with no full stops is read in pieces of this many characters, which overlap by half.
_LONGEST_SENTENCE = 800
_WINDOW_SENTENCES = 3

NEGATION = re.compile(
    r"\b(?:not|no|never|cannot|nobody|не|нет|нельзя|nicht|kein(?:e[mnrs]?)?|(?-i:pas))\b|n['’]t\b|[不没]|[않없]",
    re.IGNORECASE,
)
_REFERS_BACK = re.compile(r"\b(?:he|she|it|they|his|her|its|their|this|these|он|она|оно|они|это)\b", re.IGNORECASE)
_BEFORE_NOUN = re.compile(r"(?:\b(?:an?|the|of|in|on|at|by|for|from|with|every|per)|\d) $", re.IGNORECASE)
_VERB_ENDING = re.compile(r"(?:[аеиюя]т|ть|л[аои]?|ся|[다요])$")
_OF_A_PLACE = re.compile(r"(?<=\w{3})(?:ian|an|es|ish|ia|[aeiy])$")


def contains_phrase(text: str, phrase: str) -> bool:
    """`25` is in `25 days` and `25%`, but not in `125`, `2.25` or `25,000`. An English plural ending is allowed."""
    pattern = phrase_pattern(phrase)
    return pattern is not None and pattern.search(_fold(text)) is not None


@lru_cache(maxsize=1024)
def _fold(text: str) -> str:
    return plain(text).casefold()


@lru_cache(maxsize=4096)
def phrase_pattern(phrase: str) -> re.Pattern[str] | None:
    folded = _fold(phrase).strip()
    pieces = _PIECE.findall(folded)
    if not pieces:
        return None
    body = re.escape(pieces[0])
    for before, piece in pairwise(pieces):
        body += (r"[\s-]+" if before.isdigit() and piece.isdigit() else r"[\s-]*") + re.escape(piece)
    sign = "-" if re.match(r"-\d", folded) else ""
    return re.compile((sign or _start(pieces[0])) + body + _end(pieces[-1]), re.IGNORECASE)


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
    """`support` is the share of the answer's claims that are backed. Both are None if it claims nothing."""

    grounded: bool | None
    support: float | None


def check_grounding(answer: str, passages: Iterable[str]) -> Grounding:
    """By shared words, names, numbers and negation."""
    return Evidence(passages).check(answer)


def names_in(text: str) -> frozenset[str]:
    """The terms of its capitalised words, and of those that are not in the English dictionary."""
    read = _read(text)
    return frozenset(word.term for word in read.words if _is_name(word, read))


@dataclass(frozen=True, slots=True, eq=False)
class _Sentence:
    text: str
    words: tuple[Word, ...]
    terms: frozenset[str]
    names: frozenset[str]
    numbers: frozenset[str]
    negated: bool
    denied: frozenset[str]
    # Every word in order, between spaces, for finding a quotation.
    wording: str


class Evidence:
    """Passages, read for checking claims. A plain word from the question is never taken for a swap."""

    def __init__(self, passages: Iterable[str], question: str = "") -> None:
        read = [_read_passage(passage) for passage in passages]
        self._sentences = [sentence for passage in read for sentence in passage]
        self._previous = {later: earlier for passage in read for earlier, later in pairwise(passage)}
        self._counts = Counter(term for sentence in self._sentences for term in sentence.terms)
        self._asked = term_set(question)

    def check(self, answer: str, backs: Callable[[str], bool] | None = None) -> Grounding:
        """`backs` decides on a statement in place of the words. A heading or an aside counts only if it invents."""
        backed = [
            claim.kind is Kind.STATEMENT and (backs or self.backs)(claim.text)
            for claim in claims(answer)
            if claim.kind is Kind.STATEMENT or self._smuggles(claim)
        ]
        return Grounding(all(backed), sum(backed) / len(backed)) if backed else Grounding(None, None)

    def backs(self, statement: str) -> bool:
        if self.quotes(statement):
            return True
        claim = _read(statement)
        found = self._found(claim)
        needed = {term for term in claim.terms if term in found or not is_talk(term) or NEGATION.match(term)}
        return (
            claim.numbers <= found
            and len(needed & found) >= _BACKED * max(len(needed), 1)
            and not self.invents(statement)
            and not self._swaps(claim)
        )

    def quotes(self, statement: str) -> bool:
        """Whether a sentence has it word for word, and does not deny it."""
        claim = _read(statement)
        return any(claim.wording in each.wording and claim.negated == each.negated for each in self._sentences)

    def invents(self, statement: str) -> bool:
        """Whether it has a name or a number that no passage has."""
        claim = _read(statement)
        return not all(map(self._knows, claim.names)) or not claim.numbers <= self._counts.keys()

    def windows(self, statement: str) -> Iterator[str]:
        """The texts most likely to back it: the few sentences that have its words between them, then more of them."""
        wanted = _read(statement).terms
        ranked = sorted(dict.fromkeys(self._sentences), key=lambda each: -self._weight(wanted & each.terms))
        if ranked:
            narrow = self._covering(ranked[0], wanted)
            wide = set(list(dict.fromkeys([*narrow, *ranked]))[: 2 * _WINDOW_SENTENCES])
            for chosen in [narrow, wide] if wide != narrow else [narrow]:
                yield " ".join(dict.fromkeys(each.text for each in self._sentences if each in chosen))

    def _covering(self, lead: _Sentence, wanted: frozenset[str]) -> set[_Sentence]:
        chosen, missing = {lead}, wanted - lead.terms
        while len(chosen) < _WINDOW_SENTENCES and any(term in self._counts for term in missing):
            best = max(self._sentences, key=lambda each: self._weight(missing & each.terms))
            chosen.add(best)
            missing -= best.terms
        if len(chosen) < _WINDOW_SENTENCES and lead in self._previous and _REFERS_BACK.search(lead.text):
            chosen.add(self._previous[lead])
        return chosen

    def _weight(self, shared: frozenset[str]) -> float:
        """A term that few sentences have says more about where to look."""
        return sum(self._counts[term] ** -0.5 for term in sorted(shared))

    def _found(self, claim: _Sentence) -> frozenset[str]:
        topic = claim.terms - claim.numbers or claim.terms
        bearing = (each for each in self._sentences if len(topic & each.terms) >= _BEARS_ON * len(topic))
        return frozenset[str]().union(*(each.terms for each in bearing if not _contradicts(claim, each)))

    def _knows(self, name: str) -> bool:
        return name in self._counts or any(_has_form_of(name, each) for each in self._sentences)

    def _smuggles(self, claim: Claim) -> bool:
        text = without_talk(claim.text)
        unknown = [
            word
            for word in content_words(respelled(text))
            if not (word.term in self._counts or is_talk(word.term))
            # "Three things matter" counts the answer's own parts.
            and not (word.is_number and claim.kind is Kind.HEADING and word.text not in text)
        ]
        names = _read(text).names if claim.kind is Kind.ASIDE else {w.term for w in unknown if _is_strange(w)}
        if any(word.is_number or (word.term in names and not self._knows(word.term)) for word in unknown):
            return True
        spare = {word.term for word in unknown} - self._asked
        return sum(0.5 if is_unspaced(term) else 1 for term in spare) > _SPARE_WORDS[claim.kind]

    def _swaps(self, claim: _Sentence) -> bool:
        """Whether it is a sentence of the passages with something else in the place of a name or a thing."""
        most = max((len(claim.terms & each.terms) for each in self._sentences), default=0)
        closest = [each for each in self._sentences if len(claim.terms & each.terms) == most]
        return most > 1 and all(
            any(self._is_swap(claim, each, *pair) for pair in _replacements(claim, each)) for each in closest
        )

    def _is_swap(self, claim: _Sentence, source: _Sentence, new: Sequence[Word], old: Sequence[Word]) -> bool:
        added, removed = {word.term for word in new}, {word.term for word in old}
        if all(_has_form_of(term, source) for term in added):
            return False
        if any(_is_name(word, claim) for word in new) and any(_is_name(word, source) for word in old):
            # "Flower" may stand for "Sarah" where the passages speak of Sarah Flower.
            pairs = (
                {a.term, b.term} for each in self._sentences for a, b in pairwise(each.words) if b.start - a.end < 2
            )
            return not any(pair & added and pair & removed for pair in pairs)
        # Another word may be a synonym. It is taken for a swap only where all the rest is copied.
        is_copied = claim.terms - added <= source.terms and len(new) <= len(claim.words) / 2
        return is_copied and not added <= self._asked and _is_thing(new, claim) and _is_thing(old, source)


def _replacements(claim: _Sentence, source: _Sentence) -> Iterator[tuple[list[Word], list[Word]]]:
    """The words that only the claim has, with those that only the source has in the same place."""
    matcher = SequenceMatcher(None, [w.term for w in claim.words], [w.term for w in source.words], autojunk=False)
    for change, start, end, source_start, source_end in matcher.get_opcodes():
        if change == "replace":
            # At either end the source may go on, and only its nearest words are in the same place.
            if start == 0:
                source_start = max(source_start, source_end - end)
            elif end == len(claim.words):
                source_end = min(source_end, source_start + end - start)
            new = [word for word in claim.words[start:end] if word.term not in source.terms]
            old = [word for word in source.words[source_start:source_end] if word.term not in claim.terms]
            if new and old:
                yield new, old


def _is_name(word: Word, sentence: _Sentence) -> bool:
    return word.term in sentence.names or _is_strange(word)


def _is_strange(word: Word) -> bool:
    """Whether it is in Latin letters, but no English word."""
    return word.text.isascii() and word.text.isalpha() and not is_english(word.text.lower())


def _is_thing(words: Sequence[Word], sentence: _Sentence) -> bool:
    """Whether they can be a noun. Only English has a dictionary here; elsewhere, what ends like a verb is left out."""
    last = words[-1]
    if not last.text.isascii():
        return not _VERB_ENDING.search(last.text) or last.is_capitalised
    classes = lemmas(last.text.lower())
    leads = last is sentence.words[0] or _BEFORE_NOUN.search(respelled(sentence.text)[: words[0].start])
    return _is_name(last, sentence) or ("noun" in classes and (len(classes) == 1 or bool(leads)))


def _has_form_of(name: str, sentence: _Sentence) -> bool:
    """`Italian` is a form of `Italy`, and `EPA` of its three words."""
    initials = "".join(word.text[0].lower() if word.is_capitalised else " " for word in sentence.words)
    return name in initials or _OF_A_PLACE.sub("", name) in {_OF_A_PLACE.sub("", other) for other in sentence.names}


def _contradicts(claim: _Sentence, sentence: _Sentence) -> bool:
    if claim.negated == sentence.negated:
        return False
    return bool(claim.denied & sentence.terms if claim.negated else sentence.denied & claim.terms)


@lru_cache(maxsize=4096)
def _read_passage(passage: str) -> tuple[_Sentence, ...]:
    step = _LONGEST_SENTENCE // 2
    return tuple(
        _read(text[start : start + _LONGEST_SENTENCE])
        for text in whole_sentences(passage)
        for start in range(0, max(len(text) - step, 1), step)
    )


@lru_cache(maxsize=4096)
def _read(written: str) -> _Sentence:
    text = respelled(written)
    words = tuple(content_words(text))
    negations = list(NEGATION.finditer(text))
    denied = frozenset(term for negation in negations for term in terms(text[negation.end() :][:80])[:1])
    # "One" and "first" are often no count at all.
    numbers = frozenset(word.term for word in words if word.is_number and (word.term != "1" or "1" in written))
    wording = " ".join(re.findall(rf"\d+(?:[.,:]\d+)*|{_LETTER}+|[{UNSPACED}]", text.casefold()))
    found = frozenset(word.term for word in words)
    return _Sentence(written, words, found, _names(text, words), numbers, bool(negations), denied, f" {wording} ")


def _names(text: str, words: Sequence[Word]) -> frozenset[str]:
    """Capitalised words. Where any word would have a capital, only those that are not in the dictionary."""
    in_title_case = len(words) > 2 and not is_unspaced(text) and not any(word.text.islower() for word in words)
    return frozenset(
        word.term
        for word in words
        if word.is_capitalised and len(word.text) > 1 and not is_talk(word.term)
        if _is_strange(word) or not (in_title_case or _opens(text[: word.start]))
    )


def _opens(before: str) -> bool:
    return before.rstrip()[-1:] in ("", *".:!?|\"'(-") or not any(map(str.isalnum, before))
