"""English: word forms from LemmInflect, synonyms from WordNet's files, and the keyboard."""

import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Literal

import lemminflect

from ragtrace._util.words import STOP_WORDS
from ragtrace.contract.errors import InputError, RagtraceError

WordClass = Literal["noun", "verb", "adj", "adv"]
_WORD_CLASSES: tuple[WordClass, ...] = ("noun", "verb", "adj", "adv")
_FOLDER_VARIABLE = "WNSEARCHDIR"

_SYSTEM_FOLDERS = ("/usr/share/wordnet", "~/nltk_data", "/usr/share/nltk_data", "/usr/local/share/nltk_data")
_INSIDE = ("", "dict", "wordnet", "corpora/wordnet", "wordnet.zip", "corpora/wordnet.zip")
_HOW_TO_GET = (
    "Install Debian's wordnet-base, or run `python -m nltk.downloader wordnet`. "
    f"If it is somewhere else, set {_FOLDER_VARIABLE} to its folder."
)
_CLASS_OF: dict[str, WordClass] = {"n": "noun", "v": "verb", "a": "adj", "s": "adj", "r": "adv"}
_CLASS_IN_KEY: dict[str, WordClass] = {"1": "noun", "2": "verb", "3": "adj", "4": "adv", "5": "adj"}
_ANTONYM, _SIMILAR, _NARROWER = "!", "&", "~"
_POSITION_MARK = re.compile(r"\(\w+\)$")

_Read = Callable[[str], bytes]

_CLASSES: dict[str, WordClass] = {"NOUN": "noun", "VERB": "verb", "ADJ": "adj", "ADV": "adv"}
_UNIVERSAL = {kind: name for name, kind in _CLASSES.items()}
# The dictionary has nouns, verbs, adjectives and adverbs only, and search drops just some of the other words.
FUNCTION_WORDS = frozenset(word for word in STOP_WORDS if word.isascii()) | frozenset(
    """above across after again against all along already also although among another anybody anyone anything around
    because before behind below beside besides between beyond both down during each either else even ever every
    everybody everyone everything few he'd he'll hers herself himself however inside it'll itself just least less
    mine more most myself near now off once one only onto other others ought ourselves out outside over own per same
    since somebody someone something still such theirs themselves they'd they'll they're they've though through
    throughout till too toward towards under unless until up upon versus very via we'd we'll whatever whenever
    whereas wherever whether whichever while whoever within yes yet you'd you'll you've yours yourself""".split()  # noqa: SIM905
)
_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_KEYS = {key: (row, column + row / 2) for row, keys in enumerate(_ROWS) for column, key in enumerate(keys)}
KEYS_BESIDE = {
    key: [other for other, (y, x) in _KEYS.items() if other != key and abs(y - row) <= 1 and abs(x - across) <= 1]
    for key, (row, across) in _KEYS.items()
}


@dataclass(frozen=True, slots=True)
class _Sense:
    words: tuple[str, ...]
    pointers: tuple[tuple[str, WordClass, int], ...]


class WordNet:
    """Takes and gives lemmas: `day`, not `days`. Thread-safe.

    NLTK's reader refuses Debian's folder, which lacks two files that are not needed here.
    """

    def __init__(self, place: Path, read: _Read) -> None:
        self.place = place
        self._data = {kind: read(f"data.{kind}") for kind in _WORD_CLASSES}
        self._index = {kind: _by_first_word(read(f"index.{kind}")) for kind in _WORD_CLASSES}
        self._sense_counts = read("cntlist.rev")

    def classes(self, lemma: str) -> list[WordClass]:
        return [kind for kind in _WORD_CLASSES if lemma in self._index[kind]]

    def uses(self, lemma: str, kind: WordClass) -> int:
        """How often the texts that WordNet's authors tagged have it in this class."""
        return self._uses[lemma, kind]

    def synonyms(self, lemma: str, kind: WordClass, senses: int | None = None) -> list[str]:
        """Single words that are not names, the commonest sense first. `senses` is how many to read, if not all."""
        found = (word for sense in self._senses(lemma, kind)[:senses] for word in sense.words)
        return [word for word in dict.fromkeys(found) if word != lemma and word.isalpha() and word.islower()]

    def antonyms(self, lemma: str) -> set[str]:
        """Also the synonyms of its antonyms, their clusters (`big`, `tiny`) and their kinds (`increase`, `reduce`)."""
        senses = [sense for kind in _WORD_CLASSES for sense in self._senses(lemma, kind)]
        opposite = self._follow([*senses, *self._follow(senses, _SIMILAR)], _ANTONYM)
        narrower = {word for sense in self._follow(opposite, _NARROWER) for word in sense.words}
        # A word of many senses can be a kind of the opposite in one of them, and a synonym in another.
        narrower -= {word for sense in senses for word in sense.words}
        direct = {word for sense in (*opposite, *self._follow(opposite, _SIMILAR)) for word in sense.words}
        return (direct | narrower) - {lemma}

    def _follow(self, senses: list[_Sense], symbol: str) -> list[_Sense]:
        return [self._sense(kind, at) for sense in senses for mark, kind, at in sense.pointers if mark == symbol]

    def _senses(self, lemma: str, kind: WordClass) -> list[_Sense]:
        fields = self._index[kind].get(lemma, "").split()
        with self._parsing(f"index.{kind}"):
            offsets = list(map(int, fields[-int(fields[1]) :])) if fields else []
        return [self._sense(kind, offset) for offset in offsets]

    def _sense(self, kind: WordClass, offset: int) -> _Sense:
        data = self._data[kind]
        with self._parsing(f"data.{kind}, byte {offset}"):
            fields = data[offset : data.index(b"\n", offset)].decode("latin-1").split()
            if fields[0] != f"{offset:08}":
                raise ValueError("not the entry that the index names")
            end = 4 + 2 * int(fields[3], 16)
            starts = range(end + 1, end + 1 + 4 * int(fields[end]), 4)
            return _Sense(
                tuple(_POSITION_MARK.sub("", word) for word in fields[4:end:2]),
                tuple((fields[at], _CLASS_OF[fields[at + 2]], int(fields[at + 1])) for at in starts),
            )

    @contextmanager
    def _parsing(self, place: str) -> Iterator[None]:
        try:
            yield
        except (LookupError, ValueError):
            raise InputError(self.place, place, f"is damaged. {_HOW_TO_GET}") from None

    @cached_property
    def _uses(self) -> Counter[tuple[str, WordClass]]:
        uses: Counter[tuple[str, WordClass]] = Counter()
        for lemma, kind, count in re.findall(
            r"^(\S+)%([1-5])\S* \d+ (\d+)", self._sense_counts.decode("latin-1"), re.M
        ):
            uses[lemma, _CLASS_IN_KEY[kind]] += int(count)
        return uses


def load_wordnet() -> WordNet:
    """From the folder in WNSEARCHDIR if that is set; else from NLTK_DATA or the usual places."""
    if named := os.environ.get(_FOLDER_VARIABLE):
        folders = [named]
    else:
        folders = [*filter(None, os.environ.get("NLTK_DATA", "").split(os.pathsep)), *_SYSTEM_FOLDERS]
    for place in _places(folders):
        return _open(place.resolve())
    raise RagtraceError(f"WordNet was not found in {', '.join(folders)}. {_HOW_TO_GET}")


def _places(folders: list[str]) -> Iterator[Path]:
    for place in (Path(folder).expanduser() / inside for folder in folders for inside in _INSIDE):
        if (place / "index.noun").is_file() or (place.suffix == ".zip" and place.is_file()):
            yield place


@cache
def _open(place: Path) -> WordNet:
    try:
        if place.is_dir():
            return WordNet(place, lambda name: _unix_lines((place / name).read_bytes()))
        with zipfile.ZipFile(place) as archive:
            members = {Path(member).name: member for member in archive.namelist()}
            return WordNet(place, lambda name: _unix_lines(archive.read(members[name])))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(place, "", f"is not a whole WordNet ({error}). {_HOW_TO_GET}") from None


def _unix_lines(content: bytes) -> bytes:
    """The index holds byte offsets, which a checkout with Windows line ends would shift."""
    return content.replace(b"\r\n", b"\n")


def _by_first_word(content: bytes) -> dict[str, str]:
    lines = (line.partition(" ") for line in content.decode("latin-1").split("\n"))
    return {word: rest for word, _, rest in lines if word}


@lru_cache(maxsize=50_000)
def lemmas(word: str) -> dict[WordClass, tuple[str, ...]]:
    """What a lower-case word is a form of, in each class that it can have. Empty if the dictionary lacks it."""
    return {_CLASSES[name]: found for name, found in lemminflect.getAllLemmas(word).items() if name in _CLASSES}


def all_lemmas(word: str) -> list[str]:
    return list(dict.fromkeys([word, *(lemma for found in lemmas(word).values() for lemma in found)]))


def is_english(word: str) -> bool:
    return word in FUNCTION_WORDS or bool(lemmas(word))


def form_tags(word: str, lemma: str, kind: WordClass) -> list[str]:
    """The Penn Treebank tags under which `lemma` becomes `word`. `closed` is both VBD and VBN."""
    return sorted(tag for tag, forms in _forms(lemma, kind).items() if word in forms)


def inflect(lemma: str, kind: WordClass, tag: str) -> str | None:
    return next(iter(_forms(lemma, kind).get(tag, ())), None)


@lru_cache(maxsize=50_000)
def _forms(lemma: str, kind: WordClass) -> dict[str, tuple[str, ...]]:
    forms: dict[str, tuple[str, ...]] = lemminflect.getAllInflections(lemma, _UNIVERSAL[kind])
    if not forms:
        # Its rules for unknown words would also make "annualer".
        by_rule = lemminflect.getAllInflectionsOOV(lemma, _UNIVERSAL[kind])
        forms = {tag: found for tag, found in by_rule.items() if tag not in ("JJR", "JJS", "RBR", "RBS")}
    if kind != "verb":
        return forms
    # It leaves out a form that equals another.
    return {"VBN": forms.get("VBD", ()), "VBP": forms.get("VB", ())} | forms
