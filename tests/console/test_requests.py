from hashlib import sha256

import pytest
from fastapi.testclient import TestClient
from msgspec.structs import replace

from ragtrace.access import Manifests, load_manifests
from ragtrace.collector.verdicts import InputsDigest
from ragtrace.console.listing import list_requests
from ragtrace.console.routes import Console
from ragtrace.console.servers import console_app
from ragtrace.console.source import FileSource
from ragtrace.contract.times import format_time
from ragtrace.contract.tokens import Key
from ragtrace.gates import Gate
from ragtrace.gates.first_wording import first_wording
from ragtrace.store import Query
from tests.console.support import LOOPBACK, as_trace, console, links, text, trace_id, write_spans
from tests.gates.build import CONTRACT, EPOCH_NS, answer, check, manifests, request, retrieval
from tests.support import KEY

EVE, FINANCE = KEY.token("user", "eve"), KEY.token("doc", "fin-001")
# Every tenth request leaks. Ada asks the odd ones, and may read what she gets.
COUNT = 120
LEAKS, ADAS = set(range(10, COUNT + 1, 10)), set(range(1, COUNT + 1, 2))
EVERY = set(range(1, COUNT + 1))


def at(second):
    return format_time(EPOCH_NS + second * 10**9)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    def spans(number):
        doc = "fin-001" if number in LEAKS else "vs-fin-001" if number in ADAS else "leave"
        prompt = [doc] if number % 20 else []
        steps = check(1), retrieval(2, doc), answer(3, *prompt)
        return as_trace(number, request(*steps, user="ada" if number in ADAS else "eve"), number)

    return write_spans(tmp_path_factory.mktemp("many"), [span for number in EVERY for span in spans(number)])


@pytest.fixture(scope="module")
def client(file):
    with console(file) as client:
        yield client


def listed(client, query):
    """The numbers of the requests, from page to page by the link to the next."""
    numbers, page = [], client.get(f"/requests?{query}")
    while True:
        numbers += [int(link.split("/")[2][:4], 16) for link in links(page, "/requests/")]
        if 'rel="next"' not in page.text:
            return numbers
        page = client.get(links(page, "/requests?before=")[-1])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", EVERY),
        ("verdict=pass", EVERY - LEAKS),
        ("rule=leak", LEAKS),
        ("stage=prompt", {number for number in LEAKS if number % 20}),
        (f"since={at(30)}&until={at(95)}", set(range(30, 95))),
        (f"user={EVE}", EVERY - ADAS),
        (f"user=+{EVE[:8].upper()}+", EVERY - ADAS),
        (f"doc={FINANCE}", LEAKS | ADAS),
        (f"doc={KEY.token('doc', 'vs-fin-001')}", LEAKS | ADAS),
        (f"doc={FINANCE[:12]}&user={EVE}&until={at(35)}&verdict=fail", {10, 20, 30}),
        ("user=anonymous", set()),
    ],
)
def test_filters_hold_from_page_to_page_newest_first(client, query, expected):
    assert listed(client, query) == sorted(expected, reverse=True)
    assert client.get(f"/api/v1/requests?{query}").json()["total"] == len(expected)


def test_a_submitted_form_becomes_a_short_address_that_fills_the_form(client):
    page = client.get(f"/requests?verdict=fail&rule=&stage=&user={EVE}&doc=&since=&until=")
    assert page.url.query.decode() == f"verdict=fail&user={EVE}"
    assert '<option value="fail" selected>' in page.text
    assert f'name="user" value="{EVE}"' in page.text


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("verdict=good", "must be one of fail"),
        ("stage=x", "must be one of retrieved"),
        ("since=yesterday", "an age such as 12h"),
        (f"since={'9' * 400}d", "an age such as 12h"),
        ("since=1h&until=2h", "earlier than"),
        ("doc=00000000", "Give all 32 digits"),
        ("user=eve", "--reveal"),
        ("page=0", "page"),
        ("page=x", "page"),
    ],
)
def test_a_bad_filter_is_explained(client, query, advice):
    page, reply = client.get(f"/requests?{query}"), client.get(f"/api/v1/requests?{query}")
    assert (page.status_code, reply.status_code) == (400, 400)
    assert advice in text(page)
    assert advice in reply.json()["detail"]


@pytest.mark.parametrize("period", ["since=99999999999999999999d", "since=0001-01-01", "until=9999-12-31"])
def test_a_period_longer_than_the_clock_holds_everything(client, period):
    assert client.get(f"/api/v1/requests?{period}").json() == client.get("/api/v1/requests").json()
    assert client.get(f"/api/v1/overview?{period}").json() == client.get("/api/v1/overview").json()


def test_a_filter_does_not_tell_whether_a_name_exists(client):
    known, unknown = (client.get(f"/requests?user={name}").text.replace(f'"{name}"', "") for name in ("eve", "zed"))
    assert known == unknown


def test_with_reveal_a_name_filters_and_the_address_keeps_its_token(file):
    with console(file, reveal=True) as client:
        page = client.get("/requests?user=eve&doc=fin-001")
        assert page.url.query.decode() == f"user={EVE}&doc={FINANCE}"
        assert 'name="user" value="eve"' in page.text
        assert "<b>12 requests</b>" in page.text
        assert "no manifest lists this name" in client.get("/requests?user=zed").text


def test_dead_ends_lead_on(client):
    assert "No request matches Widen the period" in text(client.get("/requests?verdict=inconclusive"))
    assert "There are only 3 pages Go to the first" in text(client.get(f"/requests?page={10**30}"))


def test_a_trace_is_found_as_other_tools_write_its_id(client):
    for typed in (trace_id(10), f" 0X{trace_id(10).upper()} ", trace_id(10).lstrip("0"), trace_id(10)[:12]):
        assert client.get("/find", params={"trace": typed}).url.path.startswith(f"/requests/{trace_id(10)}/")


@pytest.mark.parametrize(
    ("address", "advice"),
    [
        ("/find?trace=abc", "32 hex digits"),
        (f"/requests/{trace_id(999)}", "may not have arrived yet"),
        (f"/requests/{trace_id(1)}/0123", "by its trace id alone"),
        ("/nowhere", "Pick a page"),
    ],
)
def test_what_is_not_there_is_explained(client, address, advice):
    page = client.get(address)
    assert page.status_code == 404
    assert advice in text(page)


def test_a_busy_list_never_repeats_and_leads_back(file):
    with FileSource([str(file)], Gate(manifests("manifest.json"), keys=[KEY])) as source:
        first = list_requests(source, Query())
        newest = source.index.find(Query(), 1)[0]
        source.index.replace(replace(newest, trace_id=trace_id(1000 + each)) for each in range(20))
        second = list_requests(source, Query(), before=first.older)
        assert [each.trace_id for each in second.requests] == [trace_id(number) for number in range(70, 20, -1)]
        back = list_requests(source, Query(), after=second.newer)
        assert back.requests == first.requests
        top = list_requests(source, Query(), after=back.newer)
        assert (len(top.requests), top.newer) == (20, None)


def test_the_api_still_pages_by_number(client):
    assert client.get("/api/v1/requests?page=3").json()["requests"][0]["trace_id"] == trace_id(20)


def test_verdicts_under_another_manifest_are_marked(file):
    with FileSource([str(file)], Gate(manifests("manifest.json"), keys=[KEY])) as source:
        client = TestClient(console_app(Console(source), LOOPBACK), base_url="http://127.0.0.1")
        assert "outdated" not in text(client.get("/requests"))
        source.gate = Gate(Manifests.of({"version": 1, "documents": [{"id": "a", "allow": []}]}, keys=[KEY]))
        source.inputs = InputsDigest(source.gate)
        page = text(client.get("/requests"))
    assert "up to 120 verdicts may not hold" in page
    assert page.count("outdated") == 50


def test_a_cause_an_incident_a_tenant_and_a_leak_of_one_document(tmp_path):
    tenant = KEY.token("tenant", "acme")
    traces = [
        request(check(1), retrieval(2, "fin-001", "leave"), answer(3, "fin-001", "leave"), tenant=tenant),
        request(retrieval(2, "leave"), answer(3, "leave"), user="unlisted"),
        request(check(1), retrieval(2, "leave"), answer(3, "leave")),
    ]
    spans = [span for number, each in enumerate(traces, 1) for span in as_trace(number, each, number)]
    with console(write_spans(tmp_path, spans)) as client:
        for cause in client.get("/api/v1/overview").json()["failures"]:
            wanted = sha256(f"{cause['rule']}\0{first_wording(cause['message'])}".encode()).hexdigest()[:12]
            assert listed(client, f"cause={wanted}") == ([1] if cause["rule"] == "leak" else [2])
            assert cause["message"] in text(client.get(f"/requests?cause={wanted}"))
        assert listed(client, f"cause={'0' * 12}") == []
        leak = client.get("/api/v1/requests?rule=leak").json()["requests"][0]
        assert listed(client, f"incident={leak['incident']}") == [1]
        # The third claims no tenant, and its user is listed with this one.
        assert listed(client, f"tenant={tenant[:8]}") == [3, 1]
        assert listed(client, f"user={KEY.token('user', 'unlisted')[:12]}") == [2]
        assert listed(client, f"doc={FINANCE}&stage=prompt") == [1]
        assert listed(client, f"doc={KEY.token('doc', 'leave')}&stage=prompt") == []


@pytest.mark.parametrize(
    ("name", "typed", "advice"),
    [("rule", "leek", "no such rule"), ("user", "0" * 32, "no manifest lists"), ("incident", "x", "No stored request")],
)
def test_a_mistyped_filter_is_no_all_clear(client, name, typed, advice):
    page = client.get("/requests", params={name: typed})
    assert advice in text(page)
    assert typed in page.text


def test_a_filter_finds_requests_under_every_key(tmp_path):
    keys = [KEY, Key("the-next-key-0123456789")]
    spans = []
    for number, key in enumerate(keys, 1):
        held = {"docs": [key.token("doc", "fin-001")], "count": 1}
        each = request(check(1), retrieval(2, **held), answer(3, **held), key_id=key.id)
        for span in each:
            span.attributes.update(
                {"ragtrace.user": key.token("user", "eve")} if "ragtrace.user" in span.attributes else {}
            )
        spans += as_trace(number, each, number)
    gate = Gate(load_manifests([CONTRACT / "manifest.json"], keys), keys=keys)
    with console(write_spans(tmp_path, spans), gate=gate, reveal=True) as client:
        for query in (f"user={EVE}", "user=eve", f"doc={keys[1].token('doc', 'vs-fin-001')}&stage=prompt"):
            assert listed(client, query) == [2, 1]
        for address in (f"documents/{FINANCE}", f"users/{EVE}"):
            assert [each["requests"] for each in client.get(f"/api/v1/{address}").json()["sightings"]] == [2]
