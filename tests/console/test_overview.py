from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragtrace.access import load_manifests
from ragtrace.console.overview import overview
from ragtrace.console.source import FileSource
from ragtrace.gates import Gate, Policy, gate_paths
from ragtrace.gates.render.view import covered
from ragtrace.gates.selection import Selection
from tests.console.support import SCRIPT, as_trace, console, links, text, write_spans
from tests.gates.build import (
    EPOCH_NS,
    TRACES,
    answer,
    check,
    manifests,
    request,
    retrieval,
    served,
    settings_of,
    sid,
    span,
)
from tests.support import CONTRACT, KEY, cases

PASSING = request(check(1), retrieval(2, "leave"), answer(3, "leave"))
LEAKING = request(check(1), retrieval(2, "fin-001", "locked"), answer(3, "fin-001"))
UNCHECKED = request(retrieval(2, "leave"), answer(3, "leave"))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    hourly = [PASSING, LEAKING, UNCHECKED, UNCHECKED, PASSING]
    spans = [span for number, each in enumerate(hourly) for span in as_trace(number + 1, each, number * 3600)]
    with console(write_spans(tmp_path_factory.mktemp("mixed"), spans)) as client:
        yield client


def test_it_agrees_with_the_gate_on_every_case_of_the_contract():
    for case in (each for each in cases(CONTRACT) if "error" not in each):
        paths, (known, policy) = [str(CONTRACT / case["trace"])], settings_of(case)
        report = gate_paths(paths, known, policy, keys=[KEY])
        with FileSource(paths, Gate(known, policy, [KEY])) as source:
            found = overview(source, None, None)
        stages = Counter(stage for each in report.findings if each.rule == "leak" for stage in each.stages)
        assert found.status == report.status or not known, case["trace"]
        assert found.counts == {name: report.counts[name] for name in found.counts}, case["trace"]
        assert (found.metrics, +Counter(found.leaks_by_stage)) == (report.metrics, stages), case["trace"]


def test_the_status_comes_first_and_each_cause_has_its_remedy(mixed):
    page = mixed.get("/")
    main = text(page).partition("Find")[2]
    assert main.startswith(" ✗ Gate failed 1 of 5 requests failed; 2 of 5 requests lacked evidence.")
    assert "Retrieved 2 Reranked 0 In the prompt 1" in main
    assert "2 requests acl-missing the request used documents, but recorded no access check Remedy: Record" in main
    assert "leak_rate 20.0% 3.6% to 62.4% 5" in main


def test_the_history_has_every_request_in_its_interval(mixed):
    history = mixed.get("/api/v1/overview").json()["history"]
    assert len(history) <= 61
    filled = [each for each in history if each["counts"]]
    assert [each["counts"] for each in filled] == [
        {verdict: 1} for verdict in ("pass", "fail", "inconclusive", "inconclusive", "pass")
    ]
    for hour, each in enumerate(filled):
        assert each["since_ns"] <= EPOCH_NS + hour * 3600 * 10**9 < each["until_ns"]


def test_a_bar_leads_to_its_requests(mixed):
    bars = [link for link in links(mixed.get("/"), "/requests?verdict=") if "until=" in link]
    assert len(bars) == 5
    assert all("<b>1 request</b>" in mixed.get(bar).text for bar in bars)


def test_a_period_has_its_own_status_and_an_empty_one_does_not_pass(mixed):
    last = mixed.get("/api/v1/overview").json()["history"][-1]
    since = links(mixed.get("/"), "/requests?verdict=pass&")[-1].split("&")[1]
    assert last["counts"] == {"pass": 1}
    assert "Gate passed" in text(mixed.get(f"/?{since}"))
    empty = text(mixed.get("/?until=2001-01-01T00:00Z"))
    assert "Gate blocked" in empty
    assert "No request began in this period Show all time" in empty


def test_the_policys_bounds_count(tmp_path):
    gate = Gate(manifests("manifest.json"), Policy(min_requests=2), [KEY])
    with console(write_spans(tmp_path, PASSING), gate=gate) as client:
        assert "Gate blocked Found 1 request to judge; the least is 2." in text(client.get("/"))


def test_nothing_passes_without_a_manifest_or_past_unreadable_input(tmp_path):
    with console(TRACES / "small-talk.jsonl", gate=Gate(load_manifests(None, [KEY]), keys=[KEY])) as client:
        assert "Gate blocked" in text(client.get("/"))
        assert "Start with --manifest" in text(client.get("/"))
    (tmp_path / "bad.jsonl").write_text('{"resourceSpans": [')
    with console(write_spans(tmp_path, PASSING), tmp_path / "bad.jsonl", skip_bad=True) as client:
        found = client.get("/api/v1/overview").json()
    assert (found["status"], found["counts"]["pass"]) == ("inconclusive", 1)
    assert "bad.jsonl" in found["doubts"][0]


def test_no_leak_found_is_not_shown_as_no_leak(mixed, tmp_path):
    with console(write_spans(tmp_path, LEAKING), gate=Gate(load_manifests(None, [KEY]), keys=[KEY])) as client:
        page = text(client.get("/"))
    assert "0 leaks found" in page
    assert "There may be more: the evidence of 1 request cannot tell." in page
    assert "There may be more" not in text(mixed.get("/"))


def test_empty_pages_say_what_to_do():
    with console() as client:
        assert "ragtrace ui PATH --manifest FILE" in text(client.get("/"))
        assert "ragtrace ui PATH --manifest FILE" in text(client.get("/requests"))
        assert "ragtrace eval" in text(client.get("/evaluations"))
        assert client.get("/api/v1/overview").json()["status"] == "blocked"


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 8), min_size=2, max_size=8, unique=True),
    st.sampled_from([None, 8, 9]),
    st.sampled_from([(None, None), (25, None), (None, 55), (35, 65)]),
)
def test_it_agrees_with_the_gate_on_what_was_lost(tmp_path_factory, numbers, closed_at, seconds):
    paths = [str(write_spans(tmp_path_factory.mktemp("lost"), served(*numbers, closed_at=closed_at)))]
    period = [second and EPOCH_NS + second * 10**9 for second in seconds]
    report = gate_paths(paths, manifests("manifest.json"), keys=[KEY], selection=Selection(*period))
    with FileSource(paths, Gate(manifests("manifest.json"), keys=[KEY])) as source:
        found = overview(source, *period)
    assert (found.status, found.covered) == (report.status, covered(report))


def test_coverage_names_what_was_not_seen(tmp_path):
    call = span(sid(1), 0, 1, {"langfuse.observation.type": "generation"}, parent="", service=SCRIPT)
    with console(write_spans(tmp_path, [*served(1, 4), call])) as client:
        page = client.get("/")
    assert "Gate inconclusive 2 recorded requests never arrived; 1 trace could not be read." in text(page)
    assert "Saw 2 of 4 recorded requests; 1 unread trace." in text(page)
    assert "seems to be of Langfuse instrumentation" in text(page)
    assert "of assistant has not closed" in text(page)
    assert SCRIPT not in page.text


def test_a_cause_leads_to_its_own_requests_only(tmp_path):
    unknown = request(check(1), retrieval(2, "locked"), answer(3, "locked"))
    spans = [span for number, each in enumerate([LEAKING, unknown, PASSING]) for span in as_trace(number + 1, each)]
    with console(write_spans(tmp_path, spans)) as client:
        causes = client.get("/api/v1/overview").json()["failures"]
        found = [client.get(f"/api/v1{link}").json()["total"] for link in links(client.get("/"), "/requests?cause=")]
    assert causes and found[: len(causes)] == [each["requests"] for each in causes]


@pytest.mark.parametrize(("scan", "says"), [({}, "not scanned"), ({"answer.secrets": []}, "0")])
def test_an_answer_that_was_never_scanned_is_not_counted_as_clean(tmp_path, scan, says):
    spans = request(check(1), retrieval(2, "leave"), answer(3, "leave", **scan))
    with console(write_spans(tmp_path, spans)) as client:
        assert f"In the answer {says} " in text(client.get("/"))


def test_a_quiet_period_is_neither_an_outage_nor_a_pass(mixed):
    period = {"since": "2200-01-01T00:00:00Z"}
    page = text(mixed.get("/", params=period))
    assert "Quiet period" in page and "blocked" not in page and "1 open incident" in page
    assert mixed.get("/api/v1/overview", params=period).json()["status"] == "blocked"


@pytest.mark.parametrize(("unnamed", "doubts"), [(retrieval(2, "locked"), 1), (retrieval(2), 0)])
def test_a_failure_that_names_no_tenant_may_be_any_tenants(tmp_path, unnamed, doubts):
    tenant = KEY.token("tenant", "a")
    other = request(check(1), unnamed, answer(3), user="unlisted")
    own = request(check(1), retrieval(2), answer(3), tenant=tenant)
    with console(write_spans(tmp_path, as_trace(1, own) + as_trace(2, other))) as client:
        found = client.get("/api/v1/overview", params={"tenant": tenant}).json()
    assert (len(found["doubts"]), found["status"] == "passed") == (doubts, not doubts)


def test_a_tenant_has_its_own_verdict_and_incidents(tmp_path):
    a, b = (KEY.token("tenant", name) for name in "ab")
    leaking = request(check(1), retrieval(2, "fin-001"), answer(3, "fin-001"), tenant=a)
    clean = request(check(1), retrieval(2), answer(3), tenant=b)
    with console(write_spans(tmp_path, as_trace(1, leaking) + as_trace(2, clean))) as client:
        found = [client.get("/api/v1/overview", params={"tenant": each}).json() for each in (a, b)]
        assert all(f"tenant={a}" in link for link in links(client.get(f"/?tenant={a}"), "/requests?v"))
        assert client.get(f"/?tenant={'0' * 32}").status_code == 400
    assert [(it["counts"]["requests"], it["counts"]["fail"]) for it in found] == [(1, 1), (1, 0)]
    assert [len(it["incidents"]["open"]) for it in found] == [1, 0]
