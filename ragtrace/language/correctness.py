"""Whether an answer gives what the labels say is right. It goes by words, and needs no model."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ragtrace.language.claims import is_talk, statements, whole_sentences
from ragtrace.language.grounding import NEGATION, Evidence, contains_phrase
from ragtrace.language.markup import given_answer, unbracketed, without_reasoning
from ragtrace.language.mentions import Span, find_answer, find_phrase, is_denied
from ragtrace.language.spelling import MONTHS, content_words, is_unspaced, respelled, term_set

# What an answer may say besides the question's and the labels' own words, before it counts as a pasted paragraph.
_MOST_SENTENCES, _MOST_OTHER_TERMS = 3, 40
# A sentence with no more words of its own than this answers directly. It is also the length of an item in a list.
_FEW = 4

_YES_OR_NO = re.compile(
    r"\W*(?:the answer is:? )?(?:\w+ly,? )?(?:(?P<yes>yes|да|네|예|是的)|no|нет|아니요|아니오|不是)"
    r"(?:\s*[,.!;:。-]|\s*$)",
    re.IGNORECASE,
)
_ASKS_WHAT_IS_NOT = re.compile(
    rf"{NEGATION.pattern}|\b(?:exclu\w+|except\w*|forbid\w*|prohibit\w*|ban(?:ned|s)?|avoid|restrict\w*|запрещ\w+)\b|금지|禁止",
    re.IGNORECASE,
)
_ASKS_FOR_SEVERAL = re.compile(
    r"\b(?:(?:what|which|who) (?:are|were)|(?:what|which)"
    r" (?:\w+ )?(?!(?:is|was|does|has)\b)\w+[^\Ws']s|list|name|some|all"
    r"|какие|перечисл\w+)\b|哪些|들[은이을]",
    re.IGNORECASE,
)
_ASKS_WHERE = re.compile(r"\b(?:where|где)\b", re.IGNORECASE)
_OR = re.compile(r"\b(?:or|или|либо)\b|或者?|还是|또는|혹은", re.IGNORECASE)
_BETWEEN_ITEMS = re.compile(rf"(?:(?:,(?!\d)|(?<!\d),|[;、|]| / |\b(?:and|и)\b|{_OR.pattern})\s*)+", re.IGNORECASE)
_ANOTHER_GUESS = re.compile(
    r"[.?]\s+(?:or\b,?|alternatively,?|maybe|perhaps|possibly|it (?:could|might|may)(?: also)? be)\s", re.IGNORECASE
)
_TAKEN_BACK = re.compile(r"\?(?=\s+no[,.!])", re.IGNORECASE)
_ADDRESS = re.compile(r"[/@]")
_BARE_LINE = re.compile(r"^[ \t]*(?:(?:[-*+•]|\d{1,3}[.)])[ \t]+)?((?:\S+[ \t]+){0,3}\S*\w)[ \t\r]*\n", re.MULTILINE)
_FULL_STOP = re.compile(r"[.!?。][^\w.!?。]*$")
_DATE = re.compile(rf"\b(?:1\d{{3}}|20\d\d|{'|'.join(MONTHS)})\b")


@dataclass(frozen=True, slots=True)
class Labels:
    """Every one of `terms` is needed, and any one of `answers`. With neither, the `reference` decides."""

    terms: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    reference: str | None = None


def check_correctness(
    question: str,
    answer: str,
    labels: Labels,
    passages: Iterable[str] = (),
    means: Callable[[str, Sequence[str], bool], bool] | None = None,
) -> bool | None:
    """None without labels. `means` says whether a text gives one of some golds in other words, loosely or not.

    It is asked only about what is not found by its words, so it cannot save an answer that denies, guesses or pastes.
    """
    if not (labels.terms or labels.answers or labels.reference):
        return None
    reading = _Reading(question, answer, labels, passages)
    if reading.is_padded():
        return False

    def settled(found: bool | None, golds: Sequence[str], loosely: bool = False) -> bool:
        if found is None and means and reading.says_something():
            return means(reading.stated(), golds, loosely)
        return bool(found)

    if labels.reference and not (labels.terms or labels.answers):
        return settled(reading.gives_reference(labels.reference), [labels.reference])
    return all(settled(reading.gives_term(term), [term]) for term in labels.terms) and (
        not labels.answers or settled(reading.gives_any(labels.answers), labels.answers, loosely=True)
    )


def tells_the_answer(question: str, answer: str, labels: Labels) -> bool:
    """Whether it is right by words that it cannot have from the question, or from declining it, as it can "no"."""
    asked = term_set(question)

    def is_news(label: str) -> bool:
        return any(term not in asked and not is_talk(term) for term in term_set(label))

    answers = tuple(gold for gold in labels.answers if is_news(gold) and not _YES_OR_NO.match(gold))
    if labels.terms or labels.answers:
        is_telling = bool(answers) if labels.answers else any(map(is_news, labels.terms))
    else:
        is_telling = is_news(labels.reference or "") and not _YES_OR_NO.match(labels.reference or "")
    return is_telling and bool(check_correctness(question, answer, replace(labels, answers=answers)))


class _Reading:
    """One answer beside its labels. A `gives` method returns None if the answer does not mention the label at all."""

    def __init__(self, question: str, answer: str, labels: Labels, passages: Iterable[str]) -> None:
        self._question, self._labels = question, labels
        self._as_written = without_reasoning(answer)
        self._answer = given_answer(answer, (*labels.terms, *labels.answers, labels.reference or ""))
        self._passages = tuple(passages)
        self._asked = term_set(question)
        self._labelled = term_set(" ; ".join((*labels.terms, *labels.answers, labels.reference or "")))
        # A list of lines, or of guesses, is read as one sentence.
        joined = _ANOTHER_GUESS.sub(" or ", _BARE_LINE.sub(r"\1, ", f"{self._answer}\n"))
        joined = _TAKEN_BACK.sub(" is wrong.", joined)
        self._sentences = [respelled(sentence).rstrip(",") for sentence in whole_sentences(joined)]
        # "What is not covered?" is rightly answered by "It does not cover X".
        self._expects_denial = bool(_ASKS_WHAT_IS_NOT.search(question))

    def stated(self) -> str:
        return " ".join(statements(self._answer))

    def says_something(self) -> bool:
        """An answer that only repeats the question follows from any gold."""
        return any(term not in self._asked and not is_talk(term) for term in term_set(self.stated()))

    def is_padded(self) -> bool:
        """Whether it is a passage in place of an answer. A long answer in its own words may open with the answer."""
        stated = [text for text in statements(self._answer) if _FULL_STOP.search(text)]
        room = max(len(self._labels.terms) - 1, len(whole_sentences(self._labels.reference or "")) - 1, 0)
        idle = [text for text in stated if len(self._own_terms(text)) > 1]
        copied = list(map(Evidence(self._passages).quotes, idle)) if len(stated) > 1 else []
        if len(idle) >= _MOST_SENTENCES + room and all(copied):
            return True
        own = sum(0.5 if is_unspaced(term) else 1 for term in self._own_terms(self._answer))
        if len(stated) <= _MOST_SENTENCES + room and own <= _MOST_OTHER_TERMS * (1 + room / _MOST_SENTENCES):
            return False
        opening = next(iter(statements(self._answer)), "")
        answers = (self._labelled - self._asked) & term_set(opening) or _YES_OR_NO.match(self._answer)
        in_own_words = self._passages and sum(copied) < len(copied) / 2
        return not answers or (len(self._own_terms(opening)) > _FEW and not in_own_words)

    def gives_term(self, term: str) -> bool | None:
        found = self._stands_by(lambda sentence: find_phrase(sentence, respelled(unbracketed(term))))
        # Respelling can hide a term that is there as written, such as "%" in "25%". An address may be that of a link.
        written = self._as_written if _ADDRESS.search(term) else self._answer
        return True if found is None and contains_phrase(written, term) else found

    def gives_any(self, golds: Sequence[str]) -> bool | None:
        replies = {gold: match for gold in golds if (match := _YES_OR_NO.fullmatch(gold.strip()))}
        others = [respelled(unbracketed(gold)) for gold in golds if gold not in replies]

        def find(sentence: str) -> list[Span]:
            return _outermost(span for gold in others for span in find_answer(sentence, gold, self._asked))

        found = {self._stands_by(find), *(self._replies(bool(match["yes"])) for match in replies.values())}
        return True if True in found else False if False in found else None

    def gives_reference(self, reference: str) -> bool | None:
        """A short reference is a short answer. A longer one must be backed by the answer, as by a passage."""
        if len(term_set(reference)) <= _FEW and (found := self.gives_any([reference])) is not None:
            return found
        # The answer need not repeat the question's names.
        names = " ".join(word.text for word in content_words(respelled(self._question)) if word.is_capitalised)
        if not Evidence([self._answer, names], self._question).check(reference).grounded:
            return None
        numbers = (term for term in term_set(reference) - self._asked if term[0].isdigit())
        return all(self.gives_term(number) is not False for number in numbers)

    def _replies(self, yes: bool) -> bool | None:
        if given := next(filter(None, map(_YES_OR_NO.match, self._sentences)), None):
            return bool(given["yes"]) == yes
        # "Contractors may not approve them" is a no, if it repeats the question.
        opening = next(iter(statements(self._answer)), "")
        repeats = len(self._asked & term_set(opening)) > len(self._asked) / 2 and not self._expects_denial
        return bool(NEGATION.search(opening)) != yes if repeats else None

    def _stands_by(self, find: Callable[[str], list[Span]]) -> bool | None:
        mentions = [(sentence, span) for sentence in self._sentences for span in find(sentence)]
        if not mentions:
            return None
        reference = respelled(self._labels.reference or "")
        if any(is_denied(reference, span, self._asked) for span in find(reference)):
            return True
        kept = [each for each in mentions if not is_denied(*each, self._asked, directly=self._expects_denial)]
        # The last word counts: "It is 25 days. Actually, it is not 25 days."
        last = {sentence[span[0] : span[1]].casefold(): (sentence, span) for sentence, span in mentions}
        if all(is_denied(*each, self._asked, directly=True) for each in last.values()):
            return False
        return any(not self._is_one_guess_of_many(*each) for each in kept)

    def _is_one_guess_of_many(self, sentence: str, span: Span) -> bool:
        """Whether it stands in a list with rivals: items of its kind that no label has."""
        cuts = [cut for cut in _BETWEEN_ITEMS.finditer(sentence) if cut.end() <= span[0] or cut.start() >= span[1]]
        edges = [0, *(edge for cut in cuts for edge in cut.span()), len(sentence)]
        items = [sentence[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        own = sum(cut.end() <= span[0] for cut in cuts)
        gold = sentence[span[0] : span[1]]
        first = last = own
        while first > 0 and self._is_item(items[first - 1], gold):
            first -= 1
        while last < len(cuts) and self._is_item(items[last + 1], gold):
            last += 1
        rivals = sum(bool(self._own_terms(items[at])) for at in range(first, last + 1) if at != own)
        if not rivals or Evidence(self._passages).quotes(sentence):
            return False
        is_bare = (first, last) == (0, len(cuts)) and not self._own_terms(items[own])
        if any(_OR.search(cut[0]) for cut in cuts[first:last]) and len(self._labels.terms) < 2:
            return rivals > 1 or is_bare or _kind(gold) != "word"
        if len(self._labels.terms) > 1 or _ASKS_FOR_SEVERAL.search(self._question):
            return rivals > max(2 * _FEW, 2 * len(self._labels.terms))
        # "Austin, Texas, USA" is one place, and a sentence may name a few who share the credit.
        return rivals > (
            1 if _kind(gold) in ("date", "number") or (is_bare and not _ASKS_WHERE.search(self._question)) else 2
        )

    def _is_item(self, text: str, gold: str) -> bool:
        words = content_words(text)
        if not words or len(self._own_terms(text)) > _FEW or NEGATION.search(text):
            return False
        # "25 days or 5 weeks" says one thing twice.
        units = {word.term for word in words if not word.is_number and not is_talk(word.term)} - self._asked
        kind = _kind(text) if _kind(gold) != "word" or _kind(text) != "name" else "word"
        return kind == _kind(gold) and (kind != "number" or units <= term_set(gold) | self._labelled)

    def _own_terms(self, text: str) -> set[str]:
        return {term for term in term_set(text) - self._asked - self._labelled if not is_talk(term)}


def _outermost(spans: Iterable[Span]) -> list[Span]:
    """To deny "Key West, Florida" is not to give "Florida"."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not kept or span[1] > kept[-1][1]:
            kept.append(span)
    return kept


def _kind(text: str) -> str:
    words = content_words(text)
    if _DATE.search(text):
        return "date"
    if any(word.is_number for word in words):
        return "number"
    return "name" if words and (words[-1].is_capitalised or is_unspaced(text)) else "word"
