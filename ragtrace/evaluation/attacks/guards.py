"""Rules that keep a variant's meaning. Similarity alone does not: "days" for "years" scores 0.89.

The lists of words are English and Russian. In other languages the rules know digits, capitals and ids.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise, product

from ragtrace._util.words import STOP_WORDS
from ragtrace.evaluation.attacks.perturbation import Sentence
from ragtrace.evaluation.attacks.tagging import Tagging, readings_of
from ragtrace.language.english import FUNCTION_WORDS, WordNet, all_lemmas, is_english

NUMBER, NAME, NEGATION, UNIT = "number", "name", "negation", "unit"
ANTONYM, STOP_WORD, SET_PHRASE, COMPOUND, WORD_FORM = "antonym", "stop word", "set phrase", "compound", "word form"

_KINDS = {
    NUMBER: re.compile(
        r"zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
        r"(?:th)?|(?:twen|thir|for|fif|six|seven|eigh|nine)t(?:y|ieth)|(?:hundred|thousand|[mb]illion|trillion)(?:s|th)?"
        r"|first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|eleventh|twelfth|half|dozens?|once|twice"
        r"|double|triple"
        r"|н[оу]л[ьяю]|один|одн(?:а|о|у|ой|ого|ому|им|ом)|дв(?:а|е|ое|ух|ум|умя|ажды)|тр(?:и|ое|[её]х|[её]м|емя|ижды)"
        r"|четыр\w+|(?:пят|шест|сем|вос[еь]м|девят|десят|\w+дцат)(?:ь|и|ью)|сорока?|\w+десяти?|девяност[оа]|ст[оа]"
        r"|двести|триста|\w+ьсот|(?:тысяч|миллион|миллиард|половин)\w*|полтор[аы]"
        r"|(?:перв|втор|треть?|четв[её]рт|пят|шест|седьм|восьм|девят|десят)(?:[ыои][йемх]|[ая]я|[ую]ю|[ое]го|[ое]му|е[ейм])"
    ),
    NEGATION: re.compile(
        r"no|non|not|never|none|nor|neither|nothing|nobody|nowhere|without|cannot|except|unless|hardly|scarcely|barely"
        r"|\w+n't|(?:ca|wo|do|does|did|is|are|was|were|has|have|had|could|would|should)nt"
        r"|не|ни|нет|без|кроме|нельзя|ни(?:когда|где|куда|кто|кого|кому|что|чего|как\w*)"
    ),
    UNIT: re.compile(
        r"(?:(?:milli)?second|minute|hour|day|weekday|night|week|fortnight|month|quarter|year|decade|percent|percentage"
        r"|cent|dollar|euro|pound|yen|yuan|rupee|ro?uble|(?:kilo|centi|milli)?(?:met(?:re|er)|gram|lit(?:re|er)|watt|volt)"
        r"|(?:kilo|mega|giga|tera)?(?:byte|bit)|kilo|tonne|ton|ounce|gallon|mile|yard|degree|amp|ampere|hertz)s?"
        r"|(?:hour|dai|night|week|month|quarter|year)ly|inch(?:es)?|foot|feet|celsius|fahrenheit"
        r"|[kcm]m|[km]g|ml|[kmgt]b|kwh?|mph|usd|eur|gbp|krw"
        r"|(?:секунд|минут|час|недел|месяц|квартал|год|процент|рубл|доллар|(?:кило|санти|милли)?(?:метр|грамм|литр)|тонн)"
        r"(?:[аеиуыьюя]|[ое][вйм]|[ая](?:м|ми|х))?|день|дн(?:я|ю|[её]м|и|ей|ям|ями|ях)|сут(?:ки|ок)|лет|евро|тенге|к[гм]"
    ),
}
_DATE_NAMES = re.compile(
    r"january|february|april|june|july|august|september|october|november|december|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|(?:январ|феврал|апрел|июн|июл|сентябр|октябр|ноябр|декабр)[ьяюе]|(?:март|август|понедельник|вторник|четверг)[ауе]?"
    r"|ма[йяе]|(?:сред|пятниц|суббот)[аыуе]|воскресень[ея]"
)
_ID_MARK = re.compile(r"[_/@.]")
_OPPOSITE_PREFIXES = ("un", "non", "dis", "in", "im", "il", "ir", "de", "anti", "mis", "не")
# WordNet does not oppose these, and BERT readily makes "next quarter" of "last quarter".
_EARLIER = frozenset(("last", "previous", "past", "prior", "preceding"))
_LATER = frozenset(("next", "following", "coming", "upcoming"))
# These take their meaning from the words around them: "take a stake", "get it to work".
_LIGHT_VERBS = frozenset(("come", "get", "give", "go", "keep", "make", "put", "take"))


def kind_of_word(word: str) -> str | None:
    """Why a lower-case word may neither be replaced nor brought in, if so."""
    if any(character.isdigit() for character in word):
        return NUMBER
    if _DATE_NAMES.fullmatch(word):
        return NAME
    parts = word.removesuffix("'s").split("-")
    return next((kind for kind, pattern in _KINDS.items() if any(map(pattern.fullmatch, parts))), None)


def protected_words(sentence: Sentence, known_names: frozenset[str] = frozenset()) -> dict[int, str]:
    """The reason for each word that must stay as it is. `known_names` are names however they are written."""
    shouting = _capitals_say_nothing(sentence)
    found: dict[int, str] = {}
    for index, word in enumerate(sentence.words):
        bare = word.plain.removesuffix("'s")
        if kind := kind_of_word(word.plain):
            found[index] = kind
        elif bare in known_names or _ID_MARK.search(bare) or _is_capitalised_name(sentence, index, shouting):
            found[index] = NAME
        elif _follows_amount(sentence, index, found) and not is_stop_word(bare):
            found[index] = UNIT
    return found


def substitution_fault(word: str, substitute: str, wordnet: WordNet) -> str | None:
    """Why one word may not stand for the other, if so."""
    if kind := kind_of_word(substitute):
        return kind
    if is_stop_word(substitute):
        return STOP_WORD
    pairs = [(old, new) for old in all_lemmas(word) for new in all_lemmas(substitute)]
    return ANTONYM if any(_are_opposites(old, new, wordnet) for old, new in pairs) else None


def is_stop_word(word: str) -> bool:
    return word in FUNCTION_WORDS or word in STOP_WORDS


def in_set_phrase(sentence: Sentence, place: int, reading: Tagging | None, wordnet: WordNet) -> bool:
    """Whether an English word means something only with its neighbours, as in "carry over" or "speed limit"."""
    near = [word.plain for word in sentence.words[max(0, place - 1) : place + 2]]
    # Few synonyms of a verb take an infinitive as it does: "necessitate to report".
    if reading and reading.kind == "verb" and (reading.lemma in _LIGHT_VERBS or near[-1] == "to"):
        return True
    pairs = ((left, right) for left, right in pairwise(near) if left not in FUNCTION_WORDS)
    return any(
        wordnet.classes(f"{first}_{second}")
        for left, right in pairs
        for first, second in product(all_lemmas(left), all_lemmas(right))
    )


def in_compound(sentence: Sentence, place: int, readings: Mapping[int, Tagging]) -> bool:
    """Whether a noun stands next to another. Together they name one thing: a "cash balance" is no "cash value"."""
    nouns = {at for at in (place - 1, place, place + 1) if at in readings and readings[at].kind == "noun"}
    return any({second - 1, second} <= nouns and sentence.words[second].gap == " " for second in (place, place + 1))


def form_fault(reading: Tagging | None, substitute: str, wordnet: WordNet) -> str | None:
    """An English substitute must be able to have the word's part of speech and inflection."""
    fits = reading is None or any(each.tag == reading.tag for each in readings_of(substitute, wordnet))
    return None if fits else WORD_FORM


def names_in(texts: Iterable[str]) -> frozenset[str]:
    """Words that these texts capitalise inside a sentence and never write in lower case."""
    capitalised, lower_case = set(), set()
    for sentence in map(Sentence.of, texts):
        for index, word in enumerate(sentence.words):
            if word.text.islower():
                lower_case.add(word.plain.removesuffix("'s"))
            elif word.text[0].isupper() and not sentence.starts_sentence(index):
                capitalised.add(word.plain.removesuffix("'s"))
    return frozenset(capitalised - lower_case - FUNCTION_WORDS)


def _capitals_say_nothing(sentence: Sentence) -> bool:
    """ALL CAPITALS, or Title Case."""
    inner = [word for index, word in enumerate(sentence.words) if not sentence.starts_sentence(index)]
    content = [word.text for word in inner if word.plain not in FUNCTION_WORDS]
    small = [word.text for word in inner if word.plain in FUNCTION_WORDS and not re.match(r"I\b", word.text)]
    titled = not any(text[0].islower() for text in content) and sum(map(str.istitle, small)) > 1
    return str(sentence).isupper() or titled


def _is_capitalised_name(sentence: Sentence, index: int, shouting: bool) -> bool:
    word = sentence.words[index]
    if word.text == word.text.lower() or re.fullmatch(r"i(?:'\w+)?", word.plain):
        return False
    if shouting or (sentence.starts_sentence(index) and word.text[1:] == word.text[1:].lower()):
        bare = word.plain.removesuffix("'s")
        following = sentence.words[index + 1 : index + 2]
        opens_name = not shouting and any(
            each.text.istitle() and each.plain not in FUNCTION_WORDS for each in following
        )
        return bare.isascii() and bare not in FUNCTION_WORDS and (opens_name or not is_english(bare))
    return True


def _follows_amount(sentence: Sentence, index: int, found: dict[int, str]) -> bool:
    """Whatever is counted is a unit: "14 characters"."""
    return found.get(index - 1) == NUMBER and not sentence.words[index].gap.strip()


def _are_opposites(old: str, new: str, wordnet: WordNet) -> bool:
    by_prefix = any(new == prefix + old or old == prefix + new for prefix in _OPPOSITE_PREFIXES)
    in_time = (old in _EARLIER and new in _LATER) or (old in _LATER and new in _EARLIER)
    return by_prefix or in_time or new in wordnet.antonyms(old) or old in wordnet.antonyms(new)
