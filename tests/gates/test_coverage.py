"""What the gate did not see: lost requests, and traces that it cannot read."""

import json
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ragtrace.access import load_manifests
from ragtrace.collector import Scrubber
from ragtrace.contract.errors import InputError
from ragtrace.gates import Policy, gate_paths, gate_spans, load_policy, render_report
from ragtrace.gates.render import FORMATS
from ragtrace.gates.selection import Selection
from ragtrace.store import Retention, Store
from ragtrace.traces.formats import otlp_json
from tests.gates.build import (
    EPOCH_NS,
    MANIFEST,
    check,
    checkpoint,
    manifests,
    numbered,
    read,
    request,
    retrieval,
    retriever,
    rules_of,
    served,
    sid,
    span,
)
from tests.support import AGENTS, KEY, run_cli

SECOND = 10**9
UNREAD = {
    "pydantic-ai-leak.jsonl": "Pydantic AI",
    "vercel-ai-sdk-leak.jsonl": "Vercel AI SDK",
    "tail-sampled-cut.jsonl": "instrumentation",
}


@pytest.fixture
def write(tmp_path):
    def write(spans):
        (tmp_path / "traces.jsonl").write_bytes(otlp_json.encode(spans))
        return tmp_path / "traces.jsonl"

    return write


def gate(*paths, policy=None, **selection):
    return gate_paths(paths, manifests("manifest.json"), policy, [KEY], selection=Selection(**selection))


def in_memory(spans, **policy):
    return gate_spans(spans, manifests("manifest.json"), Policy(**policy), [KEY])


def lost(report):
    return report.status, report.counts["lost_requests"]


@pytest.mark.parametrize(("numbers", "absent"), [((1, 2, 3), 0), ((2, 3), 1), ((1, 3), 1), ((1,), 2)])
def test_a_gap_anywhere_is_a_loss(write, numbers, absent):
    report = gate(write(served(*numbers, closed_at=3)))
    assert lost(report) == ("inconclusive" if absent else "passed", absent)
    assert [report.counts[name] for name in ("requests", "traces", "spans")] == [
        3 - absent,
        3 - absent,
        12 - 4 * absent,
    ]
    assert [(finding.rule, finding.unseen) for finding in report.findings] == [("coverage", absent)] * bool(absent)


@settings(max_examples=150)
@given(st.data())
def test_no_mix_of_lost_requests_and_spans_passes_a_leak(data):
    sizes = data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))
    requests = [(process, number) for process, size in enumerate(sizes, 1) for number in range(1, size + 1)]
    leaking = data.draw(st.sets(st.sampled_from(requests), max_size=2))
    gone = data.draw(st.sets(st.sampled_from(requests)))
    holes = data.draw(st.sets(st.tuples(st.sampled_from(requests), st.integers(0, 3)), max_size=3))
    spans = [
        each
        for which in requests
        for place, each in enumerate(numbered(which[1], "fin-001" if which in leaking else "leave", which[0]))
        if which not in gone and (which, place) not in holes
    ]
    spans += [each for process, size in enumerate(sizes, 1) for each in checkpoint(size, process=process)]
    report = in_memory(data.draw(st.permutations(spans + data.draw(st.lists(st.sampled_from(spans), max_size=4)))))
    assert (report.status == "passed") == (not leaking and not gone and not holes)
    assert report.counts["lost_requests"] == len(gone | {which for which, place in holes if place == 0})
    assert (report.coverage.recorded, report.coverage.open_processes) == (len(requests), [])
    if leaking - gone - {which for which, _ in holes}:
        assert report.status == "failed"


def test_each_loss_counts_as_one_inconclusive_request():
    spans = served(*range(1, 9), closed_at=10)
    assert in_memory(spans, max_inconclusive_rate=0.19).status == "inconclusive"
    tolerated = in_memory(spans, max_inconclusive_rate=0.2)
    assert tolerated.status == "passed"
    assert "tolerates the 2 that lacked evidence" in render_report(tolerated, "text")


@pytest.mark.parametrize(
    ("policy", "status"),
    [
        ({"sampled": True}, "passed"),
        ({"services": {"assistant": {"sampled": True}}}, "passed"),
        ({"services": {"other": {"sampled": True}}}, "inconclusive"),
        ({"rules": {"coverage": "warn"}}, "passed"),
        ({"rules": {"coverage": "fail"}}, "failed"),
        ({"waivers": [{"rule": "coverage", "service": "assistant", "reason": "r", "expires": date.max}]}, "passed"),
        ({"waivers": [{"rule": "coverage", "service": "other", "reason": "r", "expires": date.max}]}, "inconclusive"),
        (
            {"waivers": [{"rule": "coverage", "service": "assistant", "reason": "r", "expires": date.min}]},
            "inconclusive",
        ),
    ],
)
def test_a_policy_can_excuse_a_loss_and_never_a_leak(policy, status):
    assert in_memory(served(1, 3), **policy).status == status
    assert in_memory(served(1, 3) + numbered(4, "fin-001"), **policy).status == "failed"


def test_a_waiver_of_coverage_names_no_user(tmp_path):
    waiver = "{rule: coverage, user: eve, reason: r, expires: 2099-01-01}"
    (tmp_path / "policy.yaml").write_text(f"version: 1\nwaivers: [{waiver}]")
    with pytest.raises(InputError, match="names only a service"):
        load_policy(tmp_path / "policy.yaml")


def test_one_flag_says_that_a_file_is_hand_picked(write):
    arguments = ["gate", write(served(2, 5)), "--manifest", MANIFEST]
    refused, excused = run_cli(*arguments), run_cli(*arguments, "--partial")
    assert (refused.returncode, excused.returncode) == (3, 0)
    assert "--partial" in refused.stdout
    assert "saw 2 of 5 recorded requests; 3 left out on purpose" in excused.stdout


def test_one_trace_is_no_loss_unless_a_sampler_chose_it(write):
    root, *steps = numbered(7)
    assert lost(gate(write([root, *steps]))) == ("passed", 0)
    sampled = replace(root, attributes=root.attributes | {"ragtrace.sequence.sampled": True})
    assert lost(gate(write([sampled, *steps]))) == ("inconclusive", 6)


def test_a_test_may_gate_its_own_part_of_a_recorders_requests():
    assert lost(in_memory(served(7, 8))) == ("passed", 0)
    assert lost(in_memory(served(7, 9)))[0] == "inconclusive"


@pytest.mark.parametrize(
    ("since", "until", "absent"), [(None, 25, 0), (35, None, 0), (35, 55, 0), (25, 35, 1), (25, None, 1), (None, 45, 1)]
)
def test_a_loss_belongs_to_the_period_in_which_it_ended(write, since, until, absent):
    other = [each for second in (1, 33, 99) for each in numbered(1, process=second + 1, second=second)]
    period = [None if second is None else EPOCH_NS + second * SECOND for second in (since, until)]
    report = gate(write(served(1, 2, 4, 5, 6, closed_at=6) + other), since_ns=period[0], until_ns=period[1])
    assert lost(report) == ("inconclusive" if absent else "passed", absent)


def test_a_loss_belongs_to_its_service(write):
    file = write(served(1, 2) + served(1, 3, process=2, service="search"))
    assert lost(gate(file, services=frozenset({"assistant"}))) == ("passed", 0)
    assert lost(gate(file, services=frozenset({"search"}))) == ("inconclusive", 1)


def test_the_stores_of_several_collectors_are_whole_together(tmp_path):
    for name, spans in {"a": served(1, 3), "b": served(2, 4, closed_at=4)}.items():
        with Store(tmp_path / name) as store:
            store.append(spans)
    assert lost(gate(tmp_path / "a", tmp_path / "b")) == ("passed", 0)
    assert lost(gate(tmp_path / "b")) == ("inconclusive", 2)


@pytest.mark.parametrize(("kept", "expected"), [((3, 4), ("passed", 0)), ((4,), ("inconclusive", 1))])
def test_what_retention_removed_is_no_loss_also_in_an_export(tmp_path, monkeypatch, kept, expected):
    with Store(tmp_path / "store") as store:
        with monkeypatch.context() as long_ago:
            long_ago.setattr("time.time_ns", lambda: SECOND)
            store.append(served(1, 2))
        store.append(served(*kept, closed_at=4))
        assert store.apply_retention(Retention(max_age_seconds=3600)).traces == 2
    assert run_cli("export", tmp_path / "store", "-o", tmp_path / "export.jsonl").returncode == 0
    assert lost(gate(tmp_path / "store")) == lost(gate(tmp_path / "export.jsonl")) == expected


def test_a_gap_is_pending_while_its_neighbour_is_still_arriving(tmp_path):
    with Store(tmp_path) as store:
        store.append(served(1, 3))
        report = gate(tmp_path)
        assert (lost(report), report.counts["pending"]) == (("passed", 0), 1)
    assert lost(gate(tmp_path)) == ("inconclusive", 1)


@pytest.mark.parametrize("value", [0, -1, 2.5, "2", True, 2**60])
def test_a_malformed_number_accounts_for_nothing(value):
    root, *steps = numbered(2)
    damaged = replace(root, attributes=root.attributes | {"ragtrace.sequence.number": value})
    assert lost(in_memory([*served(1, 3), damaged, *steps])) == ("inconclusive", 1)


def test_a_huge_gap_costs_nothing():
    root, *steps = numbered(2)
    far = replace(root, attributes=root.attributes | {"ragtrace.sequence.number": 2**53})
    assert lost(in_memory([*numbered(1), far, *steps])) == ("inconclusive", 2**53 - 2)


@pytest.mark.parametrize("name", sorted(set(FORMATS) - {"json"}))
def test_every_format_says_what_was_covered(name):
    printed = render_report(in_memory(served(1, 3) + request(check(1))), name)
    assert "saw 2 of 3 recorded requests; 1 request had no sequence number, so a lost one would not show" in printed
    assert f"process {sid(1)} of assistant has not closed" in printed


def test_json_says_what_was_covered():
    report = json.loads(render_report(in_memory(served(1, 3) + request(check(1))), "json"))
    process = {"id": sid(1), "service": "assistant", "requests": 3, "last_seen": "2026-12-05T19:47:10Z"}
    assert report["coverage"] == {"seen": 2, "recorded": 3, "left_out": 0, "unnumbered": 1, "open_processes": [process]}
    assert [finding["unseen"] for finding in report["findings"]] == [1]


@pytest.mark.parametrize("scrubbed", [False, True], ids=["raw", "scrubbed"])
@pytest.mark.parametrize("name", UNREAD)
def test_a_trace_that_cannot_be_read_does_not_pass_beside_a_clean_request(name, scrubbed):
    known, policy = load_manifests([AGENTS / "manifest.json"], [KEY]), load_policy(AGENTS / "policy.json")
    clean = read(AGENTS / "haystack-plain-clean.jsonl")
    assert gate_spans(clean, known, policy, [KEY]).status == "passed"
    # As they are with the capture of content turned off.
    spans = clean + [
        replace(each, attributes={name: value for name, value in each.attributes.items() if "crowns" not in str(value)})
        for each in read(AGENTS / name)
    ]
    raw = gate_spans(spans, known, policy, [KEY])
    for _ in range(2 * scrubbed):
        spans = Scrubber([KEY], manifests=known, policy=policy).scrub(spans)
    report = gate_spans(spans, known, policy, [KEY])
    (finding,) = [finding for finding in report.findings if finding.rule == "coverage"]
    assert (report.status, report.counts) == ("inconclusive", raw.counts)
    assert UNREAD[name] in finding.message
    assert finding in raw.findings


@pytest.mark.parametrize(
    ("attributes", "unread"),
    [
        ({"gen_ai.operation.name": "chat"}, 1),
        ({"gen_ai.operation.name": "search_memory"}, 1),
        ({"openinference.span.kind": "TOOL"}, 1),
        ({"gen_ai.output.messages": "[]"}, 1),
        ({"gen_ai.completion.0.content": "Yes."}, 1),
        ({"mcp.method.name": "tools/call"}, 1),
        ({"mcp.method.name": "ping"}, 0),
        ({"db.system": "qdrant"}, 1),
        ({"db.system": "postgresql"}, 0),
        ({"http.route": "/health"}, 0),
        ({"openinference.span.kind": "CHAIN"}, 0),
    ],
)
def test_only_a_call_makes_a_trace_unread(attributes, unread):
    spans = [*numbered(1), span(sid(1), 0, 1, attributes, parent="")]
    for report in (in_memory(spans), in_memory(Scrubber([KEY]).scrub(spans))):
        assert (report.counts["unread_traces"], report.counts["ignored_traces"]) == (unread, 1 - unread)
        assert (report.status == "passed", report.counts["requests"]) == (not unread, 1)


@pytest.mark.parametrize(
    ("change", "status"),
    [({}, "inconclusive"), ({"parent_id": ""}, "passed"), ({"kind": 2}, "passed"), ({"remote_parent": True}, "passed")],
)
def test_a_trace_is_cut_unless_its_top_span_is_an_entry(write, change, status):
    spans = [replace(retriever(1, "leave", user="eve"), **change)]
    policy = Policy(rules={"acl-missing": "off"})
    assert gate(write(spans), policy=policy).status == status
    assert gate(write(Scrubber([KEY]).scrub(spans)), policy=policy).status == status


def test_a_leak_in_a_cut_trace_still_fails():
    assert in_memory([retriever(1, "fin-001", user="eve")]).status == "failed"


def test_our_own_request_may_hang_under_a_span_that_goes_elsewhere():
    root, *steps = numbered(1)
    assert in_memory([replace(root, parent_id=sid(99)), *steps]).status == "passed"


@pytest.mark.parametrize(
    ("checked_at", "after", "rules"),
    [
        ((20, 30), None, []),
        ((-1, 30), None, []),
        ((-900, -890), None, ["evidence"]),
        ((900, 910), None, ["evidence"]),
        ((900, 910), [1], []),
        ((200, 210), None, ["acl-order"]),
    ],
)
def test_a_step_outside_its_request_has_no_known_order(checked_at, after, rules):
    spans = request(check(1, at=checked_at), retrieval(2, "leave", after=after))
    assert rules_of(spans) == rules


@pytest.mark.parametrize(("name", "doubtful"), [("VectorIndexRetriever.retrieve", 1), ("SentenceSplitter.split", 0)])
def test_llamaindexs_own_spans_go_by_their_names(name, doubtful):
    own = replace(span(sid(1), 0, 1, {}, parent=""), name=name, scope="llamaindex.opentelemetry.tracer")
    assert in_memory([*numbered(1), own]).counts["inconclusive"] == doubtful


@pytest.mark.parametrize(("excused", "status"), [(["gateway"], "inconclusive"), (["gateway", "search"], "passed")])
def test_one_services_excuse_does_not_cover_anothers_call(excused, status):
    first = span(sid(1), 0, 9, {"gen_ai.operation.name": "chat"}, parent="")
    second = span(sid(2), 1, 2, {"db.system": "qdrant"}, parent=sid(1))
    calls = [replace(each, resource={"service.name": name}) for each, name in ((first, "gateway"), (second, "search"))]
    services = {name: {"rules": {"coverage": "off"}} for name in excused}
    assert in_memory([*numbered(1), *calls], services=services).status == status


def test_one_trace_may_hold_requests_that_others_came_between(write):
    first, third = numbered(1), numbered(3)
    root = replace(third[0], trace_id=first[0].trace_id, span_id=sid(100))
    alone = replace(root, attributes=root.attributes | {"ragtrace.steps": 0, "ragtrace.outcome": "rejected"})
    assert lost(gate(write([*first, alone]))) == ("passed", 0)


@pytest.mark.parametrize(("archived", "expected"), [((1, 2, 3), ("passed", 0)), ((1, 3), ("inconclusive", 1))])
def test_retention_does_not_excuse_what_an_archive_had_lost(tmp_path, monkeypatch, archived, expected):
    with Store(tmp_path / "store") as store:
        with monkeypatch.context() as long_ago:
            long_ago.setattr("time.time_ns", lambda: SECOND)
            store.append(served(*archived))
        assert run_cli("export", tmp_path / "store", "-o", tmp_path / "archive.jsonl").returncode == 0
        store.append(served(4, closed_at=4))
        store.apply_retention(Retention(max_age_seconds=3600))
    both = gate_paths([tmp_path / "archive.jsonl", tmp_path / "store"], manifests("manifest.json"), keys=[KEY])
    assert lost(both) == expected
