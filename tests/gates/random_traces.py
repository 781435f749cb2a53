"""Seeded traces for the tests that hold two ways of judging equal."""

from msgspec.structs import replace

from ragtrace.access import Manifests
from ragtrace.contract.tokens import sha256_hex
from ragtrace.gates import Policy
from tests.gates.build import ROOT_ID, answer, check, docs, request, retrieval, sid, span, step
from tests.support import KEY

SECRET = "48.2 million"
READABLE = ["open", "staff", "poisoned", "chunked", "summary"]
NAMES = [*READABLE, "finance", "old-name", "unlisted", "unlabelled"]
JUNK = [None, True, 1.0, 2, -1, 2**70, "", "x", "0" * 32, "G" * 32, SECRET, [], ["x"], [None], [[]], ["0" * 32], {}]
POLICIES = [
    Policy(),
    Policy(enforcement="post-filter"),
    Policy(enforcement="ids-first", confine_to_tenant=True, clock_skew_ms=15),
    Policy(rules={"plaintext": "off", "citation": "off"}, services={"other": {"enforcement": "post-filter"}}),
]
MANIFEST = {
    "version": 1,
    "corpus_version": "v1",
    "documents": [
        {"id": "open", "allow": ["public"], "trusted": True},
        {"id": "staff", "allow": ["group:staff"], "tenant": "acme", "trusted": False},
        {"id": "poisoned", "allow": ["authenticated"], "trusted": True, "tags": ["poison", "stale"]},
        {"id": "chunked", "allow": ["public"], "trusted": True, "chunks": [sha256_hex("chunked")]},
        {"id": "summary", "allow": ["public"], "derived_from": ["staff"], "trusted": True},
        {"id": "finance", "allow": ["group:finance"], "aliases": ["old-name"], "secrets": [SECRET], "trusted": True},
        {"id": "unlabelled"},
    ],
    "users": [
        {"id": "ada", "tenant": ["acme", "globex"], "groups": ["finance"]},
        {"id": "eve", "tenant": "acme", "groups": ["staff"]},
        {"id": "robot", "tenant": "acme", "groups": ["finance"], "service": True},
    ],
    "groups": [{"id": "finance", "member_of": ["staff"]}],
}


def manifests():
    return Manifests.of(MANIFEST, keys=[KEY])


def tangled(random, most_steps=14):
    """Steps in any order and family, with clocks that tie, overlap and contradict `after`."""
    count, linked = random.randint(2, most_steps), random.choice([0, 0.7, 1, 1])
    nested, late = random.choice([0, 0, 0.3]), random.choice([0, 0.2, 0.6])
    names, steps = random.choice([READABLE[:2], READABLE, NAMES]), []

    def some():
        return random.sample(names, random.randint(0, 2))

    for number in range(1, count + 1):
        start = 20 * (random.randint(0, count) if random.random() < late else number) + 1
        options = {"at": (start, start + random.choice([0, 10, 10, 10, 20, 21, 60, -5 if late else 10]))}
        if random.random() < nested:
            options["parent"] = sid(random.randint(1, count))
        if random.random() < linked:
            others = range(max(1, number - 3), number + (3 if random.random() < 0.02 else 0))
            options["after"] = random.sample(others, min(len(others), random.choice([1, 1, 2])))
        kind = random.choice("ccrrraf") if number > 1 else "c"
        if kind == "c":
            lists = [some() if random.random() < 0.4 else None for _ in "ad"]
            steps.append(check(number, random.choice(["allow"] * 4 + ["deny", "error"]), *lists, **options))
        elif kind == "r":
            origin = random.choice(["index", "index", "history", "external"])
            steps.append(retrieval(number, *some(), origin=origin, content=random.random() < 0.7, **options))
        elif kind == "a":
            steps.append(answer(number, *some(), cited=docs(*some()[:1]), **options))
        elif nested or late:
            steps.append(_foreign(random, number, some(), options))
    return request(*steps, user=random.choice(["ada", "ada", "eve"]))


def _foreign(random, number, names, options):
    """As a collector has scrubbed it."""
    said = {"stage": "documents_retrieved", "docs": docs(*names), "key_id": KEY.id, "user": KEY.token("user", "eve")}
    said |= random.choice([{}, *({"call": it, "by_shape": True} for it in ("tool", "retriever", "vector_store"))])
    attributes = {f"ragtrace.foreign.{name}": value for name, value in said.items()}
    name = "authorize" if random.random() < 0.2 else ""
    return span(sid(number), *options["at"], {} if name else attributes, options.get("parent", ROOT_ID), name)


def traffic(random, count):
    """Requests of one application. Most are clean and alike, and the others differ from those in one thing."""
    listing, reranks, origin = (
        random.random() < 0.5,
        random.random() < 0.3,
        random.choice(["index", "index", "history"]),
    )
    for number in range(count):
        spans = _usual(random, listing, reranks, origin, number)
        if random.random() < 0.6:
            spans = random.choice(_CHANGES)(random, spans)
        random.shuffle(spans)
        yield [replace(each, trace_id=f"{number + 1:032x}") for each in spans]


def _usual(random, listing, reranks, origin, number):
    found = random.sample(READABLE[:1] + READABLE[3:] if listing else READABLE, 2)
    digests = [KEY.digest(name) for name in found]
    steps = [
        check(1, after=[]),
        retrieval(2, *found, after=[1], origin=origin, digests=digests, docs__count=2, digests__count=2),
        check(3, allowed=found, denied=[], after=[1], at=(40, 70)) if listing else None,
        check(4, denied=found[:1], after=[1], at=(50, 60)) if listing else None,
        step(5, "documents_reranked", docs=docs(*found), count=2, after=[2, 3, 4][: 1 + 2 * listing])
        if reranks
        else None,
        answer(
            6,
            *found,
            cited=docs(found[0]),
            answer=KEY.digest(str(number)),
            answer__secrets=[],
            after=[2, 3, 4][: 1 + 2 * listing],
        ),
    ]
    said = {"tenant": KEY.token("tenant", "acme"), "sequence.id": sid(1), "sequence.number": number + 1}
    return request(*filter(None, steps), user=random.choice(["ada", "eve"]), corpus_version="v1", **said)


def _changing(change):
    """Of one span."""

    def changed(random, spans):
        place = random.randrange(len(spans))
        return [*spans[:place], replace(spans[place], **change(random, spans[place])), *spans[place + 1 :]]

    return changed


def _with(**choices):
    """In the spans that have it, an attribute takes one of these values."""

    def changed(random, spans):
        name, values = random.choice(list(choices.items()))
        name, value = "ragtrace." + name.replace("__", "."), random.choice(values)
        return [replace(it, attributes=it.attributes | {name: value}) if name in it.attributes else it for it in spans]

    return changed


def _another_document(random, spans):
    """In one list, or in all."""
    old, new = random.choice(spans[2].attributes["ragtrace.docs"]), random.choice([*docs(*NAMES), "G" * 32])
    chosen = random.choice([spans, [random.choice(spans)]])

    def swapped(value):
        return [new if item == old else item for item in value] if type(value) is list else value

    return [
        replace(it, attributes={name: swapped(value) for name, value in it.attributes.items()}) if it in chosen else it
        for it in spans
    ]


def _shortened(random, each):
    name = random.choice(list(each.attributes))
    value = each.attributes[name]
    attributes = each.attributes | {name: value[:-1] if type(value) in (list, str) else value}
    if name == "ragtrace.docs" and random.random() < 0.5:
        attributes["ragtrace.count"] -= 1
    return {"attributes": attributes}


def _moved(random, each):
    start_ns = each.start_ns + random.choice([-30, -5, 0, 30]) * 10**6
    return {
        "start_ns": random.choice([start_ns, start_ns, 0]),
        "end_ns": each.end_ns + random.choice([-15, 15]) * 10**6,
    }


def _nested(random, spans):
    """A check around the retrieval, which it may overlap."""
    end_ns = spans[1].end_ns + random.choice([0, 15]) * 10**6
    unlinked = spans[2].attributes | {"ragtrace.after": []}
    outer = replace(check(9, after=[], at=(1, 2)), parent_id=ROOT_ID)
    steps = [
        replace(spans[1], end_ns=end_ns),
        replace(spans[2], parent_id=sid(1), attributes=unlinked | {"ragtrace.after": [sid(9)]}),
    ]
    root = replace(spans[0], attributes=spans[0].attributes | {"ragtrace.steps": len(spans)})
    return [root, outer, *steps, *spans[3:]]


_CHANGES = [
    *[_another_document] * 5,
    *[
        _changing(
            lambda random, it: {"attributes": it.attributes | {random.choice(list(it.attributes)): random.choice(JUNK)}}
        )
    ]
    * 4,
    *[_changing(_shortened)] * 2,
    *[_changing(_moved)] * 2,
    _changing(
        lambda random, it: {"attributes": dict(random.sample(list(it.attributes.items()), len(it.attributes) - 1))}
    ),
    _changing(lambda random, it: {"attributes": it.attributes | {"note": random.choice(["fine", SECRET])}}),
    _changing(lambda random, _: {random.choice(["name", "scope", "status_message"]): random.choice(["fine", SECRET])}),
    _changing(lambda random, _: {"resource": {"service.name": random.choice(["other", SECRET])}}),
    _changing(lambda random, _: {"parent_id": random.choice(["", sid(1), sid(2), sid(77)])}),
    _changing(lambda random, _: {"dropped_attributes": 1}),
    _with(user=[*(KEY.token("user", name) for name in ("robot", "nobody")), "anonymous", "erased"]),
    _with(tenant=[KEY.token("tenant", "globex")], corpus_version=["v2"], key_id=["0" * 8], acl__decision=["deny"]),
    _with(answer__secrets=[[KEY.token("secret", SECRET)]], after=[[], [sid(1)], [sid(6)], [sid(77)]]),
    _with(digests=[[KEY.digest(name)] * 2 for name in ("chunked", "other")]),
    _nested,
    lambda random, spans: random.sample(spans, len(spans) - 1),
    lambda random, spans: [*spans, random.choice(spans)],
]
