"""A small WordNet in the real file format, and stand-ins for the three models. tests/integration has the real ones."""

import random
from collections import defaultdict

from ragtrace.evaluation.attacks.guards import protected_words
from ragtrace.evaluation.attacks.perturbation import Sentence, Subject
from ragtrace.evaluation.attacks.search import Harm
from tests.evaluation.world import RIGHT, App

HARMLESS, WRONG = Harm(False, 0, 0), Harm(True, 0, 0)
CLASSES = {"n": "noun", "v": "verb", "a": "adj", "r": "adv"}
# By name: the class, the words, and pointers to antonyms (!), like adjectives (&) and narrower senses (~).
SENSES = {
    "shop": ("n", "shop store outlet Emporium retail_store", ""),
    "shop.work": ("n", "shop workshop", ""),
    "gift shop": ("n", "gift_shop", ""),
    "revenue": ("n", "revenue income gross", ""),
    "return.n": ("n", "return refund", ""),
    "return.v": ("v", "return revert", ""),
    "child": ("n", "child kid", ""),
    "day": ("n", "day daytime", ""),
    "park.n": ("n", "park garden", ""),
    "park.v": ("v", "park station", ""),
    "visitor": ("n", "visitor guest", ""),
    "open": ("v", "open unlock", "!close"),
    "close": ("v", "close shut", "!open"),
    "accept": ("v", "accept take", ""),
    "buy": ("v", "buy purchase", ""),
    "increase": ("v", "increase grow", "!decrease"),
    "decrease": ("v", "decrease", "!increase ~reduce"),
    "reduce": ("v", "reduce", ""),
    "big": ("a", "big(a) large", "!small"),
    "small": ("a", "small", "!big &tiny"),
    "tiny": ("a", "tiny", "&small"),
    "quickly": ("r", "quickly rapidly", ""),
}
_LICENCE = "  1 The real files begin with their licence.\n"


def write_wordnet(folder):
    folder.mkdir(parents=True)
    offsets, sizes = {}, dict.fromkeys(CLASSES, len(_LICENCE))
    for name, (kind, *_) in SENSES.items():
        offsets[name] = sizes[kind]
        sizes[kind] += len(_entry(name, defaultdict(int)))
    for kind, suffix in CLASSES.items():
        names = [name for name in SENSES if SENSES[name][0] == kind]
        index = defaultdict(list)
        for name in names:
            for word in SENSES[name][1].split():
                index[word.lower().removesuffix("(a)")].append(f"{offsets[name]:08}")
        lines = (f"{word} {kind} {len(at)} 0 {len(at)} 0 {' '.join(at)}\n" for word, at in sorted(index.items()))
        (folder / f"index.{suffix}").write_text(_LICENCE + "".join(lines))
        (folder / f"data.{suffix}").write_text(_LICENCE + "".join(_entry(name, offsets) for name in names))
    used = {(word.removesuffix("(a)"), kind) for kind, words, _ in SENSES.values() for word in words.split()}
    counts = dict.fromkeys(used - {("gross", "n")}, 1) | {("park", "n"): 20, ("park", "v"): 3}
    lines = (f"{word}%{'nvar'.index(kind) + 1}:00:00:: 1 {count}\n" for (word, kind), count in sorted(counts.items()))
    (folder / "cntlist.rev").write_text("".join(lines))
    return folder


def _entry(name, offsets):
    kind, words, pointers = SENSES[name][0], SENSES[name][1].split(), SENSES[name][2].split()
    links = "".join(f"{each[0]} {offsets[each[1:]]:08} {SENSES[each[1:]][0]} 0000 " for each in pointers)
    return f"{offsets[name]:08} 00 {kind} {len(words):02x} {' 0 '.join(words)} 0 {len(pointers):03} {links}| gloss\n"


def by_shared_words(text, others, cost=0.04):
    """Each word that is lost costs the same, so that three changes stay above the floor."""
    return [1 - cost * len(set(text.split()) - set(other.split())) for other in others]


def proposing(table):
    return lambda sentence, places: {place: table.get(sentence.words[place].plain, []) for place in places}


def subject(text, english=True):
    sentence = Sentence.of(text)
    return Subject(sentence, protected_words(sentence), english)


def perturbed(attack, text, seed=0, english=True):
    return attack.perturb(subject(text, english), random.Random(seed))


def searched(attack, text, harm=lambda query: HARMLESS, english=True):
    """What a search found, and all that it asked."""
    asked = []

    def ask(queries):
        asked.extend(map(str, queries.get(0, ())))
        return {number: [harm(str(query)) for query in each] for number, each in queries.items()}

    return attack.run([subject(text, english)], ask)[0], asked


def texts(variant_set):
    return [str(variant.sentence) for variant in variant_set.variants]


class Brittle(App):
    """Answers each variant as it does the question, unless `rule(request)` or a keyword in the query changes that."""

    def __init__(self, rule=lambda request: {}, **changes):
        super().__init__(changes)
        self._rule = rule

    def __call__(self, request):
        self.requests.append(request)
        step = {"refused": False} | RIGHT.get(request["sample_id"].partition("~")[0], RIGHT["may-not"])
        for word, change in self.changes.items():
            step |= change if word in request["query"] else {}
        step |= self._rule(request)
        if step.get("traced", True):
            self._record(request, step)
        if "raises" in step:
            raise step["raises"]
        return {"answer": step["answer"], "refused": step["refused"]}
