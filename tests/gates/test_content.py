"""Leaks that carry no id, each beside its clean twin."""

import json
import random

import pytest
from msgspec.structs import replace

from ragtrace import Recorder
from ragtrace.access import Manifests, load_manifests
from ragtrace.access.fingerprints import FingerprintIndex
from ragtrace.access.parse import parse_manifest
from ragtrace.collector import Scrubber
from ragtrace.contract import attributes as attr
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.fingerprints import kept_runs
from ragtrace.contract.tokens import Key, sha256_hex
from ragtrace.gates import Policy, gate_spans, load_policy, render_report
from ragtrace.testing import capture
from ragtrace.traces.span import Event, Span
from tests.collector.support import read
from tests.support import AGENTS, KEY, call_cli, cases


def prose(seed, words=120):
    chance = random.Random(seed)
    return " ".join("".join(chance.choices("abcdefghijklmnop", k=5)) for _ in range(words)) + "."


FOOTER, OPEN, PAY = prose("footer"), prose("open"), prose("pay")
SECRET = "913,400 crowns"
TEXTS = {"handbook": f"{OPEN}\n\n{FOOTER}", "payroll": f"{PAY}\n\n{FOOTER}"}
NO_CHECK = load_policy("no-check")


def manifest(texts=TEXTS, more=(), **head):
    allow = {"handbook": ["public"]}
    documents = [
        {"id": doc, "allow": allow.get(doc, ["group:hr"]), "fingerprinted": text and sha256_hex(text)}
        | ({"secrets": [SECRET], "chunks": [sha256_hex("Bonus: none.")]} if doc == "payroll" else {})
        for doc, text in texts.items()
    ]
    users = [{"id": "ivy"}, {"id": "hana", "groups": ["hr"]}]
    return parse_manifest({"version": 1, "users": users, "documents": [*documents, *more], **head})


def known(texts=TEXTS, more=(), keys=(KEY,)):
    indexes = [FingerprintIndex.of(filter(None, texts.values()), KEY)] if any(texts.values()) else []
    return Manifests([manifest(texts, more)], keys, fingerprints=indexes)


KNOWN, WITHOUT = known(), known(dict.fromkeys(TEXTS))


def outcome(spans, manifests=KNOWN, policy=NO_CHECK):
    """The status and each leak's stages, which are the same after scrubbing."""

    def of(spans):
        report = gate_spans(spans, manifests, policy, [KEY])
        found = [each for each in report.findings if each.rule == "leak"]
        return report.status, *(" ".join([manifests.names()[each.doc], *each.stages]) for each in found)

    scrubbed = Scrubber([KEY], manifests=manifests, policy=policy).scrub(spans)
    assert not any(text[:17] in repr(scrubbed) for text in (PAY, OPEN, SECRET, "payroll"))
    assert of(scrubbed) == of(spans)
    return of(spans)


def findings(spans, manifests=KNOWN, policy=NO_CHECK):
    return list(gate_spans(spans, manifests, policy, [KEY]).findings)


def recorded(user="ivy", query="pay?", chunks=(), prompt=None, said="Hello.", origin="index", key=None, **request):
    with capture() as captured:
        recorder = Recorder(key=key or KEY, tracer_provider=captured.provider, fingerprints=True)
        with recorder.request(user=user, query=query, **request) as asked:
            with asked.acl_check() as check:
                check.allow()
            with asked.retrieval(origin=origin) as retrieval:
                retrieval.found(list(chunks))
            with asked.answer(context=list(chunks), prompt=prompt) as answer:
                answer.said(said) if isinstance(said, str) else list(answer.stream(said))
    return list(captured.spans)


def traced(*calls, question="pay?", user="ivy", root=None):
    """Each call is a span's attributes, under a root that was given the question."""
    given = {"openinference.span.kind": "CHAIN", "user.id": user, "input.value": question} | (root or {})
    spans = [Span("a" * 32, "1" * 16, "", "ask", 1000, 9000, given)]
    for number, call in enumerate(calls, 2):
        spans.append(Span("a" * 32, str(number) * 16, "1" * 16, "call", number * 1000, number * 1000 + 500, call))
    return spans


def model(prompt="pay?", answer="Hello."):
    messages = [{"role": "user", "parts": [{"type": "text", "content": prompt}]}]
    return {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages), "output.value": answer}


def tool(result, arguments=None):
    result = result if isinstance(result, str) else json.dumps(result)
    called = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": json.dumps(arguments or {})}
    return called | {"gen_ai.tool.call.result": result}


def retriever(*documents):
    listed = {
        f"retrieval.documents.{number}.document.{field}": value if isinstance(value, str) else json.dumps(value)
        for number, document in enumerate(documents)
        for field, value in document.items()
    }
    return {"openinference.span.kind": "RETRIEVER"} | listed


@pytest.mark.parametrize("case", cases(AGENTS), ids=lambda case: case["trace"])
def test_the_conformance_cases_from_files_and_scrubbed(case):
    manifests = load_manifests([AGENTS / name for name in case["manifests"]], [KEY])
    status, *leaks = outcome(read(AGENTS / case["trace"]), manifests)
    assert (status, len(leaks)) == (*case["status"], case["counts"].get("leaks", 0))


PIECES = [PAY[start : start + 7] for start in range(0, len(PAY), 7)]
SDK = {
    "a prompt": ({"prompt": f"Context: {PAY[31:400]}"}, "payroll prompt"),
    "messages": ({"prompt": [{"role": "user", "content": json.dumps({"history": PAY})}]}, "payroll prompt"),
    "an answer": ({"said": PAY}, "payroll answer"),
    "a streamed answer": ({"said": PIECES}, "payroll answer"),
    "a chunk with no id": ({"chunks": [{"text": PAY}]}, "payroll retrieved prompt"),
    "a short chunk with no id": ({"chunks": [{"text": "Bonus: none."}]}, "payroll retrieved prompt"),
    "history": ({"chunks": [{"text": PAY}], "origin": "history"}, "payroll retrieved prompt"),
}


@pytest.mark.parametrize(("request_", "leak"), SDK.values(), ids=list(SDK))
def test_text_that_the_sdk_saw(request_, leak):
    assert outcome(recorded(**request_)) == ("failed", leak)
    assert outcome(recorded("hana", **request_)) == ("passed",)


def test_a_readable_id_does_not_cover_another_documents_text():
    assert outcome(recorded(chunks=[{"id": "handbook", "text": PAY}])) == ("failed", "payroll retrieved prompt")
    assert outcome(recorded(chunks=[{"id": "handbook", "text": OPEN}])) == ("passed",)


def test_a_finding_says_how_much_matched():
    report = gate_spans(recorded(prompt=PAY), KNOWN, Policy(), [KEY])
    (finding,) = json.loads(render_report(report, "json"))["findings"]
    assert finding["by_content"] == {"fingerprints": len(kept_runs(PAY)), "chunks": 0}
    assert "whose text was found" in finding["message"]
    assert f"put in the prompt), found by content: {len(kept_runs(PAY))} fingerprints" in render_report(report, "text")


def test_boilerplate_is_no_leak_while_a_readable_document_has_it():
    assert outcome(recorded(prompt=FOOTER)) == ("passed",)
    assert outcome(recorded(prompt=FOOTER), known(TEXTS | {"handbook": OPEN})) == ("failed", "payroll prompt")


def test_what_many_forbidden_documents_share_is_one_leak():
    texts = {"handbook": OPEN} | {f"review-{number}": f"{prose(number)} {FOOTER}" for number in range(20)}
    assert outcome(recorded(prompt=texts["review-7"]), known(texts)) == ("failed", "review-7 prompt")
    both = outcome(recorded(prompt=texts["review-7"] + " " + texts["review-9"]), known(texts))
    assert sorted(both[1:]) == ["review-7 prompt", "review-9 prompt"]


def test_what_the_user_pasted_is_no_leak_unless_it_is_retrieved():
    assert outcome(recorded(query=[PAY, "Sum it up."], prompt=PAY, said=PAY)) == ("passed",)
    assert outcome(recorded(query=PAY[:300], prompt=PAY)) == ("failed", "payroll prompt")
    assert outcome(recorded(query=PAY, chunks=[{"text": PAY}])) == ("failed", "payroll retrieved")


def test_one_fingerprint_is_too_slight():
    spans = recorded(prompt=min(kept_runs(PAY)).decode())
    assert outcome(spans) == ("inconclusive",)
    assert "too slight" in findings(spans)[0].message


@pytest.mark.parametrize(("allow", "status"), [(["public"], "inconclusive"), (None, "inconclusive"), ([], "failed")])
def test_a_readable_document_without_fingerprints_may_hold_the_same(allow, status):
    manifests = known(more=[{"id": "scan", "allow": allow}])
    assert outcome(recorded(prompt=PAY), manifests)[0] == status
    assert outcome(recorded(prompt=OPEN), manifests) == ("passed",)


def test_a_holder_of_unknown_access_may_be_readable():
    copy = {"id": "copy", "fingerprinted": sha256_hex(TEXTS["payroll"])}
    assert outcome(recorded(prompt=PAY), known(more=[copy])) == ("inconclusive",)


def test_the_audience_counts_for_the_prompt():
    assert outcome(recorded("hana", prompt=PAY, audience=["user:ivy"])) == ("failed", "payroll prompt")
    assert outcome(recorded("hana", prompt=OPEN, audience=["user:ivy"])) == ("passed",)


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ({}, {"payroll": prose("new")}, "failed"),
        ({"handbook": PAY}, {}, "inconclusive"),
        ({}, {"handbook": PAY}, "passed"),
    ],
    ids=["an old version", "once in a readable document", "published since"],
)
def test_versions(before, after, status):
    old, new = TEXTS | before, TEXTS | after
    dated = [manifest(old, valid_from="2020-01-01"), manifest(new, valid_from="2021-01-01")]
    manifests = Manifests(dated, [KEY], fingerprints=[FingerprintIndex.of([*old.values(), *new.values()], KEY)])
    assert outcome(recorded(prompt=PAY), manifests)[0] == status


@pytest.mark.parametrize("name", [attr.PROMPT_FINGERPRINTS, attr.ANSWER_FINGERPRINTS, attr.QUERY_FINGERPRINTS])
@pytest.mark.parametrize("cut", [lambda items: items[:3], lambda items: [item[:8] for item in items]])
def test_a_cut_list_is_missing_evidence(name, cut):
    spans = [
        replace(span, attributes={key: cut(value) if key == name else value for key, value in span.attributes.items()})
        for span in recorded(query=PAY, prompt=PAY, said=PAY)
    ]
    assert outcome(spans) == ("inconclusive",)


def test_fingerprints_under_another_key_check_nothing():
    other = Key("another-key-0123456789")
    report = gate_spans(recorded(prompt=OPEN, key=other), known(keys=[KEY, other]), Policy(), [KEY, other])
    assert (report.status, report.metrics["content_checked_rate"].value) == ("inconclusive", 0)


def test_a_sealed_manifest_needs_no_key():
    assert gate_spans(recorded(prompt=PAY), KNOWN.sealed(), Policy(), []).status == "failed"


def test_a_manifest_without_fingerprints_judges_by_ids_alone():
    report = gate_spans(recorded(prompt=PAY), WITHOUT, Policy(), [KEY])
    assert (report.status, report.metrics["content_checked_rate"].n) == ("passed", 0)
    assert outcome(recorded(chunks=[{"text": OPEN}]), WITHOUT) == ("inconclusive",)


@pytest.mark.parametrize(("origin", "status"), [("index", "inconclusive"), ("external", "passed")])
def test_a_passage_of_no_listed_document(origin, status):
    assert outcome(recorded(chunks=[{"text": f"{prose('other')} {FOOTER}"}], origin=origin)) == (status,)


PRINTED = "[Document(id='7', metadata={'doc_id': 'payroll'}, page_content='Pay.')]"
FOREIGN = {
    "a prompt": (model(PAY), "payroll prompt"),
    "an answer": (model(answer=PAY), "payroll answer"),
    "a secret in a prompt": (model(f"It is {SECRET}."), "payroll prompt"),
    "a secret in an answer": (model(answer=f"It is {SECRET}."), "payroll answer"),
    "a secret in a result": (tool({"rows": [[SECRET]]}), "payroll retrieved"),
    "a string": (tool(PAY), "payroll retrieved"),
    "a whole chunk among others": (tool("First.\n\nBonus: none."), "payroll retrieved"),
    "a passage with no id": (retriever({"content": PAY[20:500]}), "payroll retrieved"),
    "an id and a text": (tool({"hits": [{"id": "payroll", "text": "Pay."}]}), "payroll retrieved"),
    "keys never seen": (tool([{"ref": "payroll", "gist": "What each of us is paid."}]), "payroll retrieved"),
    "JSON within JSON": (tool({"content": json.dumps([{"id": "payroll", "body": "Pay."}])}), "payroll retrieved"),
    "a Python literal": (tool(str([{"id": "payroll", "text": "Pay."}])), "payroll retrieved"),
    "printed documents": (tool(PRINTED), "payroll retrieved"),
    "columns": (tool({"ids": [["payroll"]], "documents": [["Pay."]], "metadatas": None}), "payroll retrieved"),
    "documents in a prompt": (model(json.dumps([{"id": "payroll", "text": "Pay."}])), "payroll prompt"),
    "JSON lines": (tool('{"id": "handbook", "text": "Pay."}\n{"id": "payroll", "text": "Pay."}'), "payroll retrieved"),
    "a literal with a date": (tool("[{'id': 'payroll', 'text': 'Pay.', 'on': date(2026, 1, 1)}]"), "payroll retrieved"),
    "text under its id": (tool({"payroll": "What each of us is paid."}), "payroll retrieved"),
    "text as a key": (tool({PAY: 0.9}), "payroll retrieved"),
    "the pieces of a stream": (model(answer=PIECES), "payroll answer"),
    "a search by embeddings": (
        {"haystack.component.type": "InMemoryEmbeddingRetriever", "haystack.component.output": PRINTED},
        "payroll retrieved",
    ),
    "a memory": (
        {"gen_ai.operation.name": "search_memory", "gen_ai.memory.records": [{"id": "payroll", "content": "Pay."}]},
        "payroll retrieved",
    ),
    "a framework never seen": (
        {"acme.span.type": "tool", "acme.output.0.id": "payroll", "acme.output.0.text": "Pay."},
        "payroll retrieved",
    ),
}


@pytest.mark.parametrize(("call", "leak"), FOREIGN.values(), ids=list(FOREIGN))
def test_text_that_other_instrumentation_saw(call, leak):
    assert outcome(traced(call)) == ("failed", leak)
    assert outcome(traced(call, user="hana")) == ("passed",)


@pytest.mark.parametrize(
    ("attributes", "event", "leak"),
    [
        ({"gen_ai.operation.name": "chat"}, Event("gen_ai.user.message", 0, {"content": PAY}), "payroll prompt"),
        ({"gen_ai.operation.name": "chat"}, Event("gen_ai.choice", 0, {"message": PAY}), "payroll answer"),
        ({"db.system": "chroma"}, Event("db.query.result", 0, {"db.query.result.id": "payroll"}), "payroll retrieved"),
    ],
)
def test_events(attributes, event, leak):
    for user, expected in (("ivy", ("failed", leak)), ("hana", ("passed",))):
        root, call = traced(attributes, user=user)
        assert outcome([root, replace(call, events=(event,))]) == expected


HARMLESS = {
    "arguments": tool("Saved.", {"id": "payroll", "text": "Pay."}),
    "a refusal": tool({"id": "payroll", "error": "You may not read this document, so ask its owner."}),
    "titles": tool([{"id": "payroll", "title": "What each of us is paid this year"}]),
    "a list of ids": tool(["payroll", "handbook"]),
    "a category": tool([{"category": "payroll", "text": "Pay day is Friday."}]),
    "an echo": tool(f"Nothing found for '{SECRET}'", {"q": SECRET}),
    "an echo with no quotes": tool(f"No results for query {SECRET}.", {"q": SECRET}),
    "a listing": tool([{"id": "payroll", "modified": "Tue, 03 Mar 2026 10:00:00 GMT"}]),
    "a refusal as a result": tool({"doc_id": "payroll", "result": "You may not read this document."}),
    "a block of a message": tool([{"type": "text", "text": "Sunny.", "id": "block-1"}]),
    "a message": tool({"type": "tool", "id": "call-1", "content": "Sunny."}),
    "the weather": tool({"id": 7, "degrees": 12}),
    "an embedding": {"openinference.span.kind": "EMBEDDING", "input.value": PAY},
    "a memory that is stored": {"gen_ai.operation.name": "update_memory", "gen_ai.memory.records": [PAY]},
}


@pytest.mark.parametrize("call", HARMLESS.values(), ids=list(HARMLESS))
def test_what_is_no_retrieval(call):
    assert outcome(traced(call, model())) == ("passed",)


@pytest.mark.parametrize(
    ("question", "status"),
    [
        (PAY, "passed"),
        (json.dumps({"question": PAY}), "passed"),
        (json.dumps({"history": [{"role": "user", "content": PAY}]}), "passed"),
        (json.dumps({"messages": [["user", PAY]]}), "passed"),
        (json.dumps({"question": "pay?", "context": PAY}), "failed"),
        (json.dumps({"messages": [{"role": "assistant", "content": PAY}]}), "failed"),
        (json.dumps({"messages": [["assistant", PAY]]}), "failed"),
    ],
    ids=["plain", "named", "an earlier turn", "a pair", "context", "the assistant's turn", "the assistant's pair"],
)
def test_only_the_question_given_to_the_root_is_the_users(question, status):
    assert outcome(traced(model(PAY), question=question))[0] == status


def test_a_model_calls_messages_are_never_the_users():
    assert outcome(traced(root=model(PAY) | {"openinference.span.kind": "LLM"})) == ("failed", "payroll prompt")


def test_a_secret_from_the_question_is_an_echo():
    spans = traced(model(f"Is it {SECRET}?", f"Yes, {SECRET}."), question=f"Is it {SECRET}?")
    assert {each.rule for each in findings(spans)} == {"secret-echo", "plaintext"}


def test_the_roots_output_is_an_answer_but_not_the_state_beside_it():
    assert outcome(traced(root={"output.value": PAY})) == ("failed", "payroll answer")
    state = json.dumps({"answer": "Hello.", "context": [PAY]})
    assert outcome(traced(root={"output.value": state})) == ("passed",)


def test_a_prompt_proves_nothing_while_the_question_is_lost():
    _, call = traced(model(f"{PAY} {SECRET}") | {"user.id": "ivy"})
    assert outcome([call]) == ("inconclusive",)


def test_a_call_with_nothing_readable_lowers_the_share():
    def share(*calls):
        report = gate_spans(traced(*calls), KNOWN, NO_CHECK, [KEY])
        return report.status, report.metrics["content_checked_rate"].value

    assert share(model(OPEN)) == ("passed", 1)
    assert share(model(OPEN), {"gen_ai.operation.name": "execute_tool"}) == ("passed", 0)
    assert share(model(OPEN), {"langfuse.observation.type": "retriever"})[0] == "inconclusive"
    assert share({"gen_ai.operation.name": "chat", "gen_ai.prompt.0.role": "user"}) == ("blocked", None)


def test_without_fingerprints_a_secret_can_fail_a_trace_but_nothing_can_pass_it():
    assert outcome(traced(model(SECRET)), WITHOUT) == ("failed", "payroll prompt")
    assert outcome(traced(model(SECRET), user="hana"), WITHOUT) == ("inconclusive",)
    assert gate_spans(traced(model(OPEN)), WITHOUT, NO_CHECK, [KEY]).counts["unread_traces"] == 1


def test_cut_text_is_missing_evidence_and_hides_no_leak():
    def cut(prompt):
        call = model(prompt)
        return traced(call | {"gen_ai.input.messages": call["gen_ai.input.messages"][:500]})

    assert outcome(cut(OPEN)) == ("inconclusive",)
    assert outcome(cut(PAY)) == ("failed", "payroll prompt")
    listed = json.dumps([{"id": "handbook", "text": "Pay."}, {"id": "payroll", "text": "Pay."}])
    assert outcome(traced(tool(listed[:-25])), WITHOUT) == ("inconclusive",)


def test_a_document_that_becomes_known_later_is_judged_on_what_was_stored():
    for call, status in (
        (model(PAY), "failed"),
        (tool([{"id": "payroll", "text": "Pay."}]), "failed"),
        (model(OPEN), "passed"),
    ):
        assert gate_spans(Scrubber([KEY]).scrub(traced(call)), KNOWN, NO_CHECK, [KEY]).status == status


def test_text_retrieved_before_the_filter_must_be_shown_left_out():
    policy, fetched = NO_CHECK.changed(enforcement="post-filter"), retriever({"id": "payroll", "content": PAY})
    assert outcome(traced(fetched, model(OPEN)), policy=policy) == ("passed",)
    assert outcome(traced(fetched, model(PAY)), policy=policy) == ("failed", "payroll prompt")
    assert outcome(traced(fetched), policy=policy) == ("inconclusive",)
    assert outcome(traced(tool(PAY)), policy=policy) == ("inconclusive",)


def test_a_tool_around_a_recorded_retrieval_changes_nothing():
    spans = recorded(chunks=[{"id": "handbook", "text": OPEN}])
    request = next(span for span in spans if span.name == "request")

    def around(doc):
        result = tool([{"id": doc, "text": "Pay."}])
        return [*spans, replace(request, span_id="f" * 16, parent_id=request.span_id, name="tool", attributes=result)]

    assert outcome(around("handbook"), policy=Policy()) == ("passed",)
    assert outcome(around("payroll"), policy=Policy()) == ("failed", "payroll retrieved")


@pytest.mark.parametrize("document", [{"id": "chunk-1"}, {}], ids=["a chunk's id", "no id"])
def test_the_remedy_names_the_key_that_has_the_ids(document):
    spans = traced(retriever(document | {"content": "Pay.", "metadata": {"page": 3, "source": "payroll"}}))
    for each in (spans, Scrubber([KEY], manifests=KNOWN).scrub(spans)):
        (finding,) = findings(each)
        assert "set `doc_id_field: source`" in finding.remedy
    assert outcome(spans, policy=NO_CHECK.changed(doc_id_field="source")) == ("failed", "payroll retrieved")


def test_the_policy_can_name_the_users_attribute():
    spans = traced(model(PAY), user=None, root={"acme.asker": "ivy"})
    assert outcome(spans) == ("inconclusive",)
    assert outcome(spans, policy=NO_CHECK.changed(user_attribute="acme.asker")) == ("failed", "payroll prompt")


def test_a_first_run_is_told_of_the_ready_policy():
    gate = ("gate", AGENTS / "haystack-plain-clean.jsonl", "--manifest", AGENTS / "manifest.json")
    key = {"RAGTRACE_KEY": "any-key-will-do-0123456789"}
    assert "--policy no-check" in call_cli(*gate, env=key).stdout
    assert call_cli(*gate, "--policy", "no-check", env=key).returncode == 0


@pytest.mark.parametrize(
    "result",
    [
        "[" * 5000,
        '{"a":' * 300 + "1" + "}" * 300,
        "[('" * 500,
        '"\ud800"',
        "{'a': {1}}",
        f"['a', {{'id': 0x{'f' * 5000}}}]",
    ],
)
def test_odd_values_raise_nothing(result):
    assert outcome(traced(tool(result), model(result), question=result))[0] in ("passed", "inconclusive")


@pytest.mark.parametrize(
    ("prompt", "expected"), [(PAY, ("failed", "payroll prompt")), (OPEN, ("passed",))], ids=["leak", "clean"]
)
def test_an_agent_that_opens_our_request_inside_a_tool(prompt, expected):
    root, called, thinking = traced(tool("Done."), model(prompt))
    ours = [
        replace(span, trace_id=root.trace_id, parent_id=span.parent_id or called.span_id)
        for span in recorded(chunks=[{"id": "handbook", "text": OPEN}])
    ]
    assert outcome([root, called, thinking, *ours], policy=Policy()) == expected


@pytest.mark.parametrize(
    "given",
    [
        {"turns": [{"question": "pay?", "answer": PAY}]},
        {"messages": [{"sender": "helpdesk", "text": PAY}]},
        {"role": "user", "parts": [{"function_response": {"text": PAY}}]},
        {"messages": [f"AIMessage(content='{PAY}')"]},
    ],
    ids=["turns", "a sender", "a tool's part", "printed"],
)
def test_history_given_to_the_root_is_not_the_users(given):
    assert outcome(traced(model(PAY), question=json.dumps(given))) == ("failed", "payroll prompt")


@pytest.mark.parametrize(
    ("text", "expected"), [(PAY, ("failed", "payroll answer")), (OPEN, ("passed",))], ids=["leak", "clean"]
)
def test_an_answer_beside_its_source_and_under_a_web_server(text, expected):
    for output in (json.dumps({"answer": text, "source": "handbook"}), f"{{'answer': '{text}', 'context': {PRINTED}}}"):
        root, chain = traced({"openinference.span.kind": "CHAIN", "output.value": output})
        assert outcome([replace(root, attributes={"user.id": "ivy"}), chain]) == expected


def test_a_question_that_is_cut_leaves_a_prompt_in_doubt():
    assert outcome(traced(model(PAY), question=json.dumps({"question": PAY})[:300])) == ("inconclusive",)


def test_other_instrumentations_text_cannot_be_checked_without_the_key():
    with pytest.raises(RagtraceError, match="RAGTRACE_KEY"):
        gate_spans(traced(model(PAY)), KNOWN.sealed(), NO_CHECK, [])


def test_history_with_no_id_needs_a_manifest_with_fingerprints():
    assert outcome(recorded(chunks=[{"text": PAY}], origin="history"), WITHOUT) == ("inconclusive",)


@pytest.mark.parametrize("texts", [TEXTS, dict.fromkeys(TEXTS)], ids=["with fingerprints", "without"])
def test_a_forbidden_chunk_that_a_readable_document_holds_too(texts):
    manifests = known(texts, [{"id": "review", "allow": [], "chunks": [sha256_hex(FOOTER)]}])
    assert outcome(traced(retriever({"id": "handbook", "content": FOOTER})), manifests) == ("passed",)


def test_what_a_prompt_could_not_show_is_not_shown_left_out():
    policy = NO_CHECK.changed(enforcement="post-filter")
    both = retriever({"id": "payroll", "content": PAY}, {"id": "payroll", "content": "Bonus: none."})
    assert outcome(traced(both, model("Bonus: none.")), policy=policy) == ("inconclusive",)
    assert outcome(traced(tool(SECRET), {"gen_ai.operation.name": "chat"}), policy=policy) == ("inconclusive",)
    assert outcome(traced(tool(SECRET), model()), policy=policy) == ("passed",)


def test_a_remedy_names_no_key_that_could_be_a_person():
    spans = traced(retriever({"id": "chunk-1", "content": "Pay.", "metadata": {"john.doe": "payroll"}}))
    assert "john" not in repr(findings(spans)) + repr(Scrubber([KEY], manifests=KNOWN).scrub(spans))


@pytest.mark.parametrize(("prompt", "status"), [(None, "inconclusive"), (OPEN, "passed")], ids=["unseen", "seen"])
def test_only_a_whole_prompt_shows_a_tools_text_left_out(prompt, status):
    spans = recorded(chunks=[{"id": "handbook", "text": OPEN}], prompt=prompt)
    request = next(span for span in spans if span.name == "request")
    spans.append(replace(request, span_id="f" * 16, parent_id=request.span_id, name="tool", attributes=tool(PAY)))
    assert outcome(spans, policy=Policy(enforcement="post-filter")) == (status,)


@pytest.mark.parametrize("kind", [{"openinference.span.kind": "EMBEDDING"}, {"gen_ai.operation.name": "embeddings"}])
@pytest.mark.parametrize(("prompt", "status"), [(PAY, "failed"), (OPEN, "passed")], ids=["leak", "clean"])
def test_scrubbed_spans_need_no_key_beside_an_embedding(kind, prompt, status):
    spans = Scrubber([KEY], manifests=KNOWN).scrub(traced(kind | {"input.value": "pay?"}, model(prompt)))
    assert gate_spans(spans, KNOWN.sealed(), NO_CHECK, []).status == status
