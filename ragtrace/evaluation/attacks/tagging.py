"""The part of speech and the inflection of each word of an English question."""

from dataclasses import dataclass

from ragtrace.evaluation.attacks.perturbation import Sentence
from ragtrace.language.english import FUNCTION_WORDS, WordClass, WordNet, form_tags, lemmas

_TAKE_BARE_VERB = frozenset(
    ("do", "does", "did", "can", "could", "may", "might", "must", "shall", "should", "will", "would")
)
_TAKE_PARTICIPLE = frozenset(
    ("am", "is", "are", "was", "were", "be", "been", "has", "have", "had", "get", "i'm", "we're")
)
_SUBJECTS = frozenset(("i", "we", "you", "they", "he", "she", "who", "please"))
_OPEN_NOUN_PHRASE = frozenset(
    """a an the my our your their his her its this that these those each every any some no which what whose many much
    of for in on at with from by per about into after before during under above""".split()  # noqa: SIM905
)
_FUNCTION_VERBS = frozenset(("be", "have", "do"))


@dataclass(frozen=True, slots=True)
class Tagging:
    kind: WordClass
    lemma: str
    tag: str


def tag_words(sentence: Sentence, wordnet: WordNet) -> dict[int, Tagging]:
    """Each word's part of speech, lemma and inflection, by place. None for function words and unknown ones.

    The dictionary says what a word can be; its neighbours and WordNet's counts choose. The taggers on PyPI that bring
    their data were trained on statements, and take the verb of "Where do visitors park?" for a noun.
    """
    plain = [word.plain for word in sentence.words]
    options = [[] if word in FUNCTION_WORDS else readings_of(word, wordnet) for word in plain]
    verbs = _bare_verbs(plain, options)
    tagged: dict[int, Tagging] = {}
    for index, readings in enumerate(options):
        if readings:
            tagged[index] = _choose(index, plain, options, index in verbs, tagged.get(index - 1))
    return tagged


def readings_of(word: str, wordnet: WordNet) -> list[Tagging]:
    """The commonest first."""
    known = lemmas(word) or {kind: (word, word.removesuffix("s")) for kind in ("noun", "verb", "adj", "adv")}
    readings = [
        Tagging(kind, lemma, tag)
        for kind, found in known.items()
        for lemma in dict.fromkeys(found)
        if kind in wordnet.classes(lemma)
        for tag in form_tags(word, lemma, kind)
    ]
    return sorted(readings, key=lambda reading: -wordnet.uses(reading.lemma, reading.kind))


def _bare_verbs(plain: list[str], options: list[list[Tagging]]) -> set[int]:
    """The verb that each "do" or modal waits for: the one after the subject."""
    found = set()
    for start in (index for index, word in enumerate(plain) if word in _TAKE_BARE_VERB):
        possible = []
        for index in range(start + 1, len(plain)):
            if plain[index] in _FUNCTION_VERBS:
                possible = [index]
                break
            if possible and plain[index] in FUNCTION_WORDS:
                break
            if plain[index - 1] not in _OPEN_NOUN_PHRASE and _first(options[index], "VB"):
                possible.append(index)
                if plain[index - 1] in _SUBJECTS or index == start + 1:
                    break
        likely = [index for index in possible if options[index] and options[index][0].kind == "verb"]
        found.update((likely or possible)[-1:])
    return found


def _choose(index: int, plain: list[str], options: list[list[Tagging]], bare: bool, last: Tagging | None) -> Tagging:
    readings, before = options[index], plain[index - 1] if index else ""
    before_noun = any(each.kind == "noun" for following in options[index + 1 : index + 2] for each in following)
    adjective = ("JJ", "JJR", "JJS")
    if bare or before == "to":
        wanted: tuple[str, ...] = ("VB",)
    elif before in _SUBJECTS:
        wanted = ("VBP", "VBZ", "VBD")
    elif before == "how":
        wanted = ("JJ", "RB")
    elif _first(readings, "VBN") and not _first(readings, "VB") and _TAKE_PARTICIPLE.intersection(plain[:index]):
        wanted = ("VBN",)
    elif before in _OPEN_NOUN_PHRASE or before.endswith("'s") or (last and last.kind != "adv"):
        modifies = before_noun and readings[0].kind != "noun"
        finite = last is not None and last.kind == "noun" and readings[0].tag == "VBZ"
        wanted = () if finite else (*adjective, "NN", "NNS") if modifies else ("NN", "NNS", *adjective)
    else:
        wanted = ()
    return next((reading for tag in wanted if (reading := _first(readings, tag))), readings[0])


def _first(readings: list[Tagging], tag: str) -> Tagging | None:
    return next((reading for reading in readings if reading.tag == tag), None)
