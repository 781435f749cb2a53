import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ragtrace.access import Manifests, load_manifests
from ragtrace.collector import Scrubber
from ragtrace.contract import attributes as attr
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.tokens import Key
from ragtrace.gates import Gate, Policy, load_policy
from ragtrace.gates.verdict_span import verdict_span
from ragtrace.scrub.allow_list import LISTS, PLAIN_NAMES, SCALARS
from ragtrace.store.codec import by_trace
from ragtrace.traces.formats import otlp_proto
from ragtrace.traces.span import Event, Link, Span
from tests.collector.support import FRAMEWORKS_MANIFEST, read, request_spans
from tests.support import CONTRACT, FRAMEWORKS, KEY, cases

MANIFESTS = load_manifests([FRAMEWORKS_MANIFEST], [KEY])
GATE = Gate(MANIFESTS, Policy(), [KEY])
BLIND = Scrubber([KEY])
SEARCHING = Scrubber([KEY], manifests=MANIFESTS)
TEXT = "CANARY text for u-emp"
SECRET = "CANARY-FIN-001"
CASES = [(folder, case) for folder in (CONTRACT, FRAMEWORKS) for case in cases(folder) if "status" in case]


def span(**fields):
    return Span("1" * 32, "2" * 16, **fields)


def judged(gate, spans, without=""):
    return [
        (each.request.span_id, each.verdict, {(f.rule, f.doc, f.stages) for f in each.findings if f.rule != without})
        for trace in by_trace(spans).values()
        for each in gate.judge(trace)
    ]


@pytest.mark.parametrize(("folder", "case"), CASES, ids=[case["trace"] for _, case in CASES])
def test_scrubbed_spans_get_the_findings_of_the_raw_file(folder, case):
    manifests = load_manifests([folder / name for name in case["manifests"]], [KEY])
    policy = load_policy(folder / case["policy"] if "policy" in case else None)
    gate, raw = Gate(manifests, policy, [KEY]), read(folder / case["trace"])
    scrubber = Scrubber([KEY], manifests=manifests, policy=policy)
    scrubbed = scrubber.scrub(raw)
    assert judged(gate, scrubbed) == judged(gate, raw)
    # With no manifest at ingest no secret is known, as with a sealed one.
    sealed = Gate(manifests.sealed(keep_tags=True), policy, [KEY])
    assert judged(gate, BLIND.scrub(raw), without="plaintext") == judged(sealed, raw, without="plaintext")
    assert scrubber.scrub(otlp_proto.decode(otlp_proto.encode(scrubbed), "")) == otlp_proto.decode(
        otlp_proto.encode(scrubbed), ""
    )
    assert not [word for word in ("CANARY", "fin-001", "u-emp", "48.2 million", "'ada'") if word in repr(scrubbed)]


OURS = sorted({*SCALARS, *LISTS, "ragtrace.note", f"ragtrace.{TEXT}"})
TOKENS = st.sampled_from([KEY.token("doc", "fin-001"), KEY.token("user", "u-emp"), KEY.id, "request", "allow", ""])
VALUES = st.recursive(
    st.sampled_from([TEXT, f"{TEXT}!", None, True, 0, 1, 3, 1.0, 1.5]) | TOKENS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just(TEXT), inner),
    max_leaves=3,
)
CHANGES = st.tuples(st.integers(0, 3), st.sampled_from(OURS), VALUES, st.booleans())


@settings(max_examples=600)
@given(st.sampled_from(["u-emp", "u-fin"]), st.lists(CHANGES, min_size=1, max_size=3))
def test_any_value_in_any_attribute_of_ours_leaves_no_text_and_the_same_verdict(user, changes):
    spans = request_spans(user)
    for place, name, value, as_copy in changes:
        changed = replace(spans[place], attributes=spans[place].attributes | {name: value})
        spans[place : place + 1] = [spans[place], changed] if as_copy else [changed]
    scrubbed = SEARCHING.scrub(spans)
    assert "CANARY" not in repr(scrubbed)
    assert SEARCHING.scrub(scrubbed) == scrubbed
    assert judged(GATE, scrubbed, "plaintext") == judged(GATE, spans, "plaintext")


@pytest.mark.parametrize("value", [7, None, ["a"], {"a": 1}])
def test_a_plain_name_of_the_wrong_type_stays_malformed(value):
    *steps, request = request_spans()
    request.attributes[attr.SAMPLE_ID] = value
    assert [verdict for _, verdict, _ in judged(GATE, BLIND.scrub([*steps, request]))] == ["inconclusive"]


def test_plain_names_stay_unless_long_or_secret():
    kept = dict.fromkeys(PLAIN_NAMES, "openai/gpt-4o mini")
    assert SEARCHING.scrub([span(attributes=kept)])[0].attributes == kept
    for text in (SECRET, "CANARY" * 50, "CANARY\nsecond line"):
        assert "CANARY" not in repr(SEARCHING.scrub([span(attributes={attr.SAMPLE_ID: text})]))


PLACES = {
    "name": lambda text: {"name": text},
    "attribute": lambda text: {"attributes": {"input.value": text}},
    "attribute name": lambda text: {"attributes": {text: 1}},
    "allowed attribute": lambda text: {"attributes": {"gen_ai.request.model": text, "http.status_code": text}},
    "route": lambda text: {"name": f"GET /{text}", "attributes": {"http.route": f"/{text}"}},
    "resource": lambda text: {"resource": {"process.command_args": [text], "ragtrace.user": text}},
    "scope": lambda text: {"scope": text},
    "status": lambda text: {"status": 2, "status_message": text},
    "event name": lambda text: {"events": (Event(text, 1),)},
    "exception": lambda text: {"events": (Event("exception", 1, {"exception.message": text}),)},
    "link": lambda text: {"links": (Link("3" * 32, "4" * 16, {"why": text}),)},
    "foreign marks": lambda text: {"attributes": {attr.FOREIGN_DOCS: [text], attr.FOREIGN_FAULTS: [text]}},
    "scrub marks": lambda text: {"attributes": {attr.SCRUB_SECRETS: [text], attr.SCRUB_NAME: text}},
}


@pytest.mark.parametrize("place", PLACES)
def test_text_is_removed_from_every_place_and_searched_first(place):
    [blind] = BLIND.scrub([span(**PLACES[place](TEXT))])
    assert "CANARY" not in repr(blind)
    assert blind.attributes[attr.SCRUB_SCANNED] is False

    [searched] = SEARCHING.scrub([span(**PLACES[place](SECRET))])
    assert "CANARY" not in repr(searched)
    assert searched.attributes[attr.SCRUB_SCANNED] is True
    assert searched.attributes[attr.SCRUB_SECRETS] == [KEY.token("secret", SECRET)]


def test_a_second_collector_cannot_vouch_for_text_that_the_first_removed_unsearched():
    [first] = BLIND.scrub([span(status_message=SECRET)])
    [second] = SEARCHING.scrub([replace(first, status_message="more")])
    assert second.attributes[attr.SCRUB_SCANNED] is False


def test_plaintext_is_reported_as_not_run_without_a_plain_manifest():
    spans = [replace(each, status_message=SECRET) for each in request_spans()]
    for scrubber in (BLIND, Scrubber([KEY], manifests=MANIFESTS.sealed())):
        assert "plaintext" in GATE.judge(scrubber.scrub(spans))[0].not_run


def test_clean_spans_and_verdict_spans_pass_unchanged():
    spans = request_spans("u-emp")
    spans.append(verdict_span(GATE.judge(spans)[0]))
    assert SEARCHING.scrub(spans) == spans


def test_what_a_trace_viewer_needs_is_kept():
    raw = span(
        name="chat ChatOpenAI",
        attributes={"gen_ai.request.model": "gpt-4o-2024-08-06", "gen_ai.usage.input_tokens": 12},
        resource={"service.name": "help desk", "service.version": "1.2.3"},
        scope="@opentelemetry/instrumentation-http",
        status=2,
        dropped_attributes=3,
        events=(Event("exception", 5, {"exception.type": "builtins.ValueError"}),),
    )
    assert BLIND.scrub([raw]) == [replace(raw, attributes=raw.attributes | {attr.FOREIGN_CALL: "model"})]


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("BM25Retriever._retrieve", None),
        ("execute_task RunnableParallel<context,question>", None),
        ("openfga.v1.OpenFGAService/Check", None),
        ("GET /users/{id}/saved-docs", None),
        ("GET /users/ada/saved-docs", "GET [removed]"),
        ("retrieval fin-001", "retrieval [removed]"),
        ("SELECT * FROM docs WHERE owner = 'ada'", "SELECT [removed]"),
        ("load doc_17", "[removed]"),
        ("doc_17", "[removed]"),
        ("user12345", "[removed]"),
        ("ada@example.com", "[removed]"),
        ("https://example.com/Ada", "[removed]"),
        ("급여", "[removed]"),
        ("a" * 100_000, "[removed]"),
    ],
    ids=lambda value: value and value[:30],
)
def test_span_names_are_kept_only_if_shaped_like_code(name, kept):
    scrubbed = BLIND.scrub([span(name=name, attributes={"http.route": "/users/{id}/saved-docs"})])
    assert scrubbed[0].name == (kept or name)
    assert BLIND.scrub(scrubbed) == scrubbed


def test_the_manifest_tells_a_name_from_code():
    manifests = Manifests.of({"version": 1, "documents": [{"id": "payroll"}], "users": [{"id": "ada"}]}, keys=[KEY])
    spans = [span(name=name) for name in ("Ada", "fetch:payroll", "fetch:page")]
    assert [each.name for each in Scrubber([KEY], manifests=manifests).scrub(spans)] == ["[removed]"] * 2 + [
        "fetch:page"
    ]


IDS = {"documents": [{"id": "hr/pay/band"}], "users": [{"id": name} for name in ("john.doe", "ada", "mary-ann")]}
KNOWING = Scrubber([KEY], manifests=Manifests.of({"version": 1, **IDS}, keys=[KEY]))


@pytest.mark.parametrize(
    "text",
    ["load.john.doe", "ask_ada", "askAda", "JohnDoeAgent", "ADA2", "mary_ann", "get.hr.pay.band", "hr.pay/Band"],
)
def test_an_id_inside_a_name_is_removed_from_every_place(text):
    attributes = {"http.route": f"/x/{text}", "rpc.method": text, "k8s.namespace.name": f"{text}-prod"}
    raw = [
        span(name=name, scope=text, attributes=attributes, events=(Event(name, 1),))
        for name in (text, f"chat {text}", f"GET /x/{text}")
    ]
    assert text in repr(BLIND.scrub(raw))
    scrubbed = KNOWING.scrub(raw)
    assert text not in repr(scrubbed)
    assert KNOWING.scrub(scrubbed) == scrubbed


@pytest.mark.parametrize("route", ["/files/hr/pay/band/raw", "/users/mary-ann", "/users/john.doe/{doc}"])
def test_a_route_that_holds_an_id_is_removed(route):
    [scrubbed] = KNOWING.scrub([span(name=f"GET {route}", attributes={"http.route": route})])
    assert (scrubbed.name, scrubbed.attributes.get("http.route")) == ("GET [removed]", None)


def test_part_of_a_word_or_of_an_id_is_no_id_and_our_own_names_stay():
    raw = [span(name=name) for name in ("load_metadata", "Adapter.run", "hr.pay")]
    assert KNOWING.scrub(raw) == raw
    common = Manifests.of({"version": 1, "documents": [{"id": "documents"}, {"id": "request"}]}, keys=[KEY])
    spans = request_spans()
    assert Scrubber([KEY], manifests=common).scrub(spans) == spans


def test_acl_spans_match_whether_or_not_the_collector_knew_the_policy():
    policy = Policy(acl_spans=["check access"])
    check, *others, request = request_spans()
    request.attributes[attr.STEPS] = 2
    spans = [replace(check, name="check access", attributes={}), *others, request]
    informed = Scrubber([KEY], policy=policy).scrub(spans)
    assert informed[0].name == "check access"
    for scrubbed in (informed, BLIND.scrub(spans), BLIND.scrub(informed)):
        assert Gate(MANIFESTS, policy, [KEY]).judge(scrubbed)[0].verdict == "pass"


def test_listed_attributes_and_names_are_kept_unless_they_hold_a_secret():
    scrubber = Scrubber([KEY], manifests=MANIFESTS, keep_attributes=["plan", attr.USER], keep_span_names=["a b"])
    raw = span(name="a b", attributes={"plan": "pro tier"})
    assert scrubber.scrub([raw]) == [raw]
    assert "CANARY" not in repr(scrubber.scrub([span(attributes={"plan": [SECRET]}, resource={attr.USER: TEXT})]))


def test_during_a_rotation_foreign_tokens_take_their_requests_key():
    scrubber = Scrubber([Key("the-new-key-0123456789"), KEY])
    attributes = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.id": "fin-001"}
    first, second = request_spans(), request_spans()
    with_its_request = scrubber.scrub([replace(first[1], attributes=attributes), first[-1]])[0]
    before_its_request = scrubber.scrub([replace(second[1], attributes=attributes)])[0]
    for each in (with_its_request, before_its_request):
        assert each.attributes[attr.FOREIGN_DOCS] == [KEY.token("doc", "fin-001")]


def test_there_is_no_scrubbing_without_a_key():
    with pytest.raises(RagtraceError, match="RAGTRACE_KEY"):
        Scrubber([])
