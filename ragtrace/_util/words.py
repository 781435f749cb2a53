"""Words, search terms and sentences of English, Russian, Korean and Chinese text. Other scripts match word for word."""

import re
import threading
import unicodedata
from functools import lru_cache

import snowballstemmer

_HAN = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0002fa1f"
_HANGUL = "\uac00-\ud7a3"
# Combining marks of Latin, Hebrew, Arabic, Indic and Thai text, which \w leaves out.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0981-\u0dff\u0e31-\u0e4e"
_LETTER = rf"(?:[^\W\d_{_HAN}{_HANGUL}]|[{_MARKS}])"
_WORD = re.compile(rf"[{_HAN}]+|[{_HANGUL}]+|\d+(?:[.,:]\d+)*|{_LETTER}(?:{_LETTER}|\d|'(?={_LETTER}))*")
_THOUSANDS = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_IS_HAN = re.compile(f"[{_HAN}]").match
_IS_HANGUL = re.compile(f"[{_HANGUL}]").match
_IS_CYRILLIC = re.compile("[а-я]").match

STOP_WORDS = frozenset(
    re.findall(
        r"\S+",
        """a about am an and any are as at be been being but by can could did do does doing for from had has have having
        he her here him his how i i'd i'll i'm i've if in into is it its many may me might much must my of on or our
        ours please shall she should so some than that the their them then there these they this those to us was we
        we're we've were what when where which who whom whose why will with would you you're your
        а бы был была были было быть в вам вас во вы где да для до его ее если есть же за зачем и из или их к как какая
        какие каким каких каков какова каково каковы какого какое какой каком какую ко когда кому кто куда ли мне меня
        мой можно мы на нам нас наш но нужно о об он она они оно от по почему при с сколько со то у чем что это этот я
        그 그리고 누가 누구 는 를 몇 무슨 무엇 뭐 및 어느 어디 어떤 어떻게 언제
        얼마 얼마나 왜 은 을 의 이 인가요 입니까 입니다 있나요 하나요""",
    )
)
_CHINESE_FILLERS = re.compile(
    "为什么|什么时候|什么|多少|多久|怎么样|怎么|如何|哪里|哪些|哪个|请问|可以|[的了吗呢是谁几]"
)
# Korean attaches particles and polite endings to a word. The leftmost match is the longest.
_KOREAN_ENDING = re.compile(
    "(?<=.)(?:[하되있없이인한된]?(?:나요|가요|어요|세요|십시오|습니다|습니까|려면|면서|지만|는데)"
    "|[합됩입]니[다까]|[할될일]?까요|해[요야서]|[하되][는면기고여지게며]|[한된이]다|이[며란]|[예에]요"
    "|(?:에서|에게|으로|부터|까지|보다|처럼|마다)[는도의만]?|에는|[은는을를])$"
    # These also end many nouns, so two syllables must remain.
    "|(?<=..)(?:[이가의와과도로만란한할된될]|에[도의만]?|[로와과][는의])$"
)

# The lookbehind tries a run of marks once, and not again from each of them.
_SENTENCE_END = re.compile(r"(?<![.!?…])[.!?…]+[\"'”’)\]]*\s+|[。！？]+[”’）」]*\s*")
_ABBREVIATION = re.compile(r"(?:^|[\s(])(?:mrs?|ms|dr|prof|vs|approx|e\.g|i\.e|им|ул|см|т\.е)$", re.IGNORECASE)
# A line starts a new sentence if it is a list item, heading, quote or table row, or follows a blank line or heading.
_BLOCK_START = re.compile(r"\s*(?:[-*+•]\s+|\d{1,3}[.)]\s+|#{1,6}\s+|(?=\|))")

_STEMMERS = {name: snowballstemmer.stemmer(name) for name in ("english", "russian")}
_STEMMER_LOCK = threading.Lock()


def words(text: str) -> list[str]:
    """Lower-case words and numbers. A run of Chinese characters is one word; `1,200` becomes `1200`."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("ё", "е")
    return [
        word.replace(",", "") if _THOUSANDS.fullmatch(word) else word.removesuffix("'s")
        for word in _WORD.findall(folded)
    ]


def written_words(text: str) -> list[str]:
    """The words of `words`, with their capitals and possessive endings."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).replace("’", "'"))


def terms(text: str) -> list[str]:
    """What texts are matched by: stems without stop words, and pairs of characters for Chinese and Korean."""
    return [term for word in words(text) for term in _terms_of(word)]


def search_terms(text: str) -> list[str]:
    """`terms`, and the first syllable of each Korean word: many stems are no longer, and no list has every ending."""
    return [*terms(text), *(word[0] for word in words(text) if _IS_HANGUL(word) and _is_longer_stem(word))]


def sentences(text: str) -> list[str]:
    """Sentences as written, without Markdown's list and heading marks. Wrapped lines are joined."""
    return [sentence for block in _blocks(text) for sentence in _split_block(block)]


@lru_cache(maxsize=100_000)
def _terms_of(word: str) -> tuple[str, ...]:
    if word in STOP_WORDS:
        return ()
    if _IS_HAN(word):
        return tuple(pair for run in _CHINESE_FILLERS.split(word) if run for pair in _pairs(run))
    if _IS_HANGUL(word):
        stem = _KOREAN_ENDING.sub("", word, count=1)
        return () if stem in STOP_WORDS else _pairs(stem)
    # A Snowball stemmer keeps the word it works on in itself.
    with _STEMMER_LOCK:
        return (_STEMMERS["russian" if _IS_CYRILLIC(word) else "english"].stemWord(word),)


def _is_longer_stem(word: str) -> bool:
    return any(len(term) > 1 for term in _terms_of(word))


def _pairs(run: str) -> tuple[str, ...]:
    return tuple(run[start : start + 2] for start in range(max(1, len(run) - 1)))


def _blocks(text: str) -> list[str]:
    blocks: list[list[str]] = [[]]
    for line in text.splitlines():
        marker = _BLOCK_START.match(line)
        if marker or not line.strip():
            blocks.append([])
        blocks[-1] += line[marker.end() if marker else 0 :].split()
        if marker and "#" in marker[0]:
            blocks.append([])
    return [" ".join(block) for block in blocks if block]


def _split_block(block: str) -> list[str]:
    found, start = [], 0
    for end in _SENTENCE_END.finditer(block):
        before, following = block[max(0, end.start() - 8) : end.start()], block[end.end() : end.end() + 1]
        if end[0].startswith(".") and (following.islower() or _ABBREVIATION.search(before)):
            continue
        found.append(block[start : end.end()].strip())
        start = end.end()
    return [sentence for sentence in (*found, block[start:]) if _WORD.search(sentence)]
