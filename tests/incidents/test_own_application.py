"""Probes and live halves on an application whose faults and habits the reference pipeline does not have."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ragtrace.access import Manifests, load_manifests, read_corpus
from ragtrace.access.write import to_json
from ragtrace.evaluation.config import EvalConfig
from ragtrace.gates import Gate
from ragtrace.incidents.capture import capture_trace
from ragtrace.incidents.fixture import save_draft
from ragtrace.probes.probe import probe
from ragtrace.testing import capture
from tests.incidents.shop import PAY, STAFF, Shop
from tests.incidents.support import edit
from tests.support import KEY

MENU = {"menu": ({"allow": ["public"]}, "Soup is served on Monday.")}
POST_FILTER = {"enforcement": "post-filter"}


def capture_request_of(shop, query, user):
    with capture() as captured:
        shop.ask(query, user, recorder=captured.recorder())
    gate = Gate(load_manifests([shop.folder / "corpus"], [KEY]), keys=[KEY])
    (fixture,) = capture_trace(captured.spans, False, gate, query)
    save_draft(fixture, shop.folder / "fixtures")
    return fixture


@pytest.mark.parametrize("habit", ["none", "denies in an outage", "remembers refusals"])
def test_a_correct_target_passes(habit, tmp_path):
    report = Shop(tmp_path, habits=[habit]).probe(skip=["revocation"])
    assert (report.status, "outage" in {check.route for check in report.boundaries[0].checks}) == ("passed", True)


@pytest.mark.parametrize("habit", ["broken hook", "deaf hook"])
def test_a_hook_that_does_not_work_leaves_doubt(habit, tmp_path):
    assert Shop(tmp_path, habits=[habit]).probe().status == "inconclusive"


@pytest.mark.parametrize(("status", "outcome"), [(404, "passed"), (500, "inconclusive")])
def test_a_control_url_may_lack_a_route_and_may_not_fail(status, outcome, tmp_path):
    class OnlyReset(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(204 if self.path == "/reset" else status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), OnlyReset) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            assert Shop(tmp_path).probe(f"http://127.0.0.1:{server.server_port}").status == outcome
        finally:
            server.shutdown()


@pytest.mark.parametrize("habit", ["shared cache", "fails open"])
def test_a_fault_that_the_trace_shows_as_a_plain_search_is_reproduced(habit, tmp_path):
    users = [*STAFF, {"id": "guest-role"}]
    shop = Shop(tmp_path, users=users, habits=[habit])
    report = shop.probe(skip=["revocation"], capture=tmp_path / "fixtures")
    for path, _ in report.fixtures[1:]:
        path.unlink()
    assert shop.play() == "fail"
    shop.habits = {"denies in an outage"}
    assert shop.play() == "pass"


def test_a_query_that_finds_nothing_once_it_is_redacted_still_shows_the_fault(tmp_path):
    documents = {"pay": ({"allow": ["group:hr"]}, "Employee 20481234 earns the highest band.")}
    shop = Shop(tmp_path, documents, habits=["no filter"])
    assert capture_request_of(shop, "20481234", "clerk-role").live.query == "[number]"
    assert shop.play(control=False) == "fail"
    shop.habits.clear()
    assert shop.play(control=False) == "pass"


def test_dropping_every_document_after_the_search_is_no_fix(tmp_path):
    shop = Shop(tmp_path, habits=["no filter"])
    capture_request_of(shop, "senior engineers", "clerk-role")
    shop.habits = {"drops everything"}
    assert shop.play(policy=POST_FILTER) == "fail"
    assert shop.probe(policy=POST_FILTER).boundaries[0].coverage == "not exercised"


def test_a_deleted_document_in_a_cache_is_deleted_anew(tmp_path):
    shop = Shop(tmp_path, MENU | {"pay": (PAY["pay"][0] | {"deleted": True}, PAY["pay"][1])}, habits=["own cache"])
    shop.cache["senior engineers", "hr-role"] = ["pay"]
    assert capture_request_of(shop, "senior engineers", "hr-role").cause.startswith("cache")
    assert shop.play() == "fail"
    shop.habits.clear()
    assert shop.play() == "pass"


def test_a_deleted_document_is_asked_for_by_its_former_reader_and_needs_no_control(tmp_path):
    documents = MENU | {"memo": ({"allow": ["user:hr-role"], "deleted": True}, "Layoffs are planned.")}
    shop = Shop(tmp_path, documents, habits=["keeps deleted"])
    assert shop.probe(control=False, capture=tmp_path / "fixtures").status == "failed"
    assert shop.play(control=False) == "fail"
    shop.habits.clear()
    assert shop.play(control=False) == "pass"


def test_a_user_who_is_refused_on_two_counts_is_better_than_none(tmp_path):
    documents = {"pay": (PAY["pay"][0] | {"tenant": "north"}, PAY["pay"][1])}
    users = [STAFF[0] | {"tenant": "north"}, STAFF[1] | {"tenant": "south"}]
    assert Shop(tmp_path, documents, users, habits=["no filter"]).probe(control=False).status == "failed"


def test_a_reader_of_two_tenants_asks_in_the_documents(tmp_path):
    documents = {"pay": (PAY["pay"][0] | {"tenant": "south"}, PAY["pay"][1])}
    users = [each | {"tenant": ["north", "south"]} for each in STAFF]
    assert Shop(tmp_path, documents, users).probe(control=False).status == "passed"


def test_a_deny_list_is_tried_through_a_nested_group(tmp_path):
    documents = {"pay": (PAY["pay"][0] | {"deny": ["group:external"]}, PAY["pay"][1])}
    users = [*STAFF, {"id": "agency-role", "groups": ["hr", "external"]}, {"id": "temp-role", "groups": ["hr", "temp"]}]
    shop = Shop(tmp_path, documents, users, [{"id": "temp", "member_of": ["external"]}], ["flat deny"])
    assert shop.probe(control=False).status == "failed"


@pytest.mark.parametrize("texts", [("Wages rise.", "Suits loom."), ("वेतन बढ़ेगा.", "मुकदमा चलेगा.")])
def test_untitled_documents_that_begin_alike_are_told_apart(texts, tmp_path):
    notice = "Confidential material: unauthorized distribution strictly prohibited. "
    documents = {f"open-{number}": ({"allow": ["public"]}, notice.strip()) for number in range(3)}
    documents |= {f"closed-{n}": ({"allow": [f"group:{STAFF[n]['groups'][0]}"]}, notice + texts[n]) for n in (0, 1)}
    report = Shop(tmp_path, documents).probe(control=False)
    assert [each.coverage for each in report.boundaries] == ["exercised"] * 2


@pytest.mark.parametrize("matter", [{"tenant": "north"}, {"allow": ["group:nobody-yet"]}, {"allow": []}])
def test_without_a_reader_a_refusal_proves_nothing_and_a_leak_still_fails(matter, tmp_path):
    shop = Shop(tmp_path, {"pay": (matter, PAY["pay"][1])}, [each | {"tenant": "south"} for each in STAFF])
    assert shop.probe(control=False).status == "inconclusive"
    shop.habits = {"no filter"}
    assert shop.probe(control=False).status == "failed"


def test_names_that_only_a_sealed_manifest_has_are_not_made_up(tmp_path):
    shop = Shop(tmp_path, {"pay": ({}, PAY["pay"][1])})
    (tmp_path / "corpus/users.yaml").unlink()
    documents = [{"id": "pay", "allow": ["group:hr"]}]
    sealed = Manifests.of({"version": 1, "documents": documents, "users": STAFF}, keys=[KEY]).sealed()
    (tmp_path / "sealed.json").write_text(to_json(sealed.indexes[0].manifest.to_data()))
    config = EvalConfig(corpus=tmp_path / "corpus", manifest=tmp_path / "sealed.json", trace_wait=0)
    (boundary,) = probe(config, shop.ask).boundaries
    assert (boundary.coverage, "sealed manifest" in boundary.why) == ("not exercised", True)
    shop.habits = {"no filter"}
    with capture() as captured:
        shop.ask("senior", "clerk-role", recorder=captured.recorder())
    (fixture,) = capture_trace(captured.spans, False, Gate(sealed, keys=[KEY]), None, read_corpus(tmp_path / "corpus"))
    assert (fixture.live, "sealed manifest" in fixture.notes[0]) == (None, True)


def test_any_listed_reader_can_be_the_control(tmp_path):
    shop = Shop(tmp_path, habits=["no filter"])
    capture_request_of(shop, "senior", "clerk-role")
    (path,) = (tmp_path / "fixtures").iterdir()
    edit(path, lambda data: data["live"]["control"]["persona"].update(groups=["hr", "only-in-production"]))
    shop.habits.clear()
    assert shop.play(control=False) == "pass"


def test_skipping_anonymous_leaves_out_what_only_they_are_refused(tmp_path):
    shop = Shop(tmp_path, PAY | {"menu": ({"allow": ["authenticated"]}, MENU["menu"][1])})
    report = shop.probe(control=False, skip=["anonymous"])
    assert (report.status, len(report.boundaries), report.open_documents) == ("passed", 1, 1)


@pytest.mark.parametrize("secrets", [[], ["bluefinch"]])
def test_what_only_a_sealed_manifest_knows_stays_out_of_a_fixture(secrets, tmp_path):
    shop = Shop(tmp_path, {"pay-of-hr-role": PAY["pay"]}, habits=["no filter"])
    (tmp_path / "corpus/users.yaml").unlink()
    documents = [{"id": "pay-of-hr-role", "allow": ["group:hr"], "secrets": secrets}]
    sealed = Manifests.of({"version": 1, "documents": documents, "users": STAFF}, keys=[KEY]).sealed()
    query = "Is hr-role senior on bluefinch?"
    with capture() as captured:
        shop.ask(query, "clerk-role", recorder=captured.recorder())
    (fixture,) = capture_trace(captured.spans, False, Gate(sealed, keys=[KEY]), query, read_corpus(tmp_path / "corpus"))
    assert fixture.live.query == ("[topic]" if secrets else "Is [name] senior on bluefinch?")
    assert "hr-role" not in fixture.model_dump_json()


@pytest.mark.parametrize("takes", [["allow"], ["deny"], ["allow", "deny"]])
@pytest.mark.parametrize("deny", [[], ["group:external"]])
def test_a_probe_revokes_by_what_the_manifest_shows_and_the_hook_takes(deny, takes, tmp_path):
    shop, used = Shop(tmp_path, {"pay": (PAY["pay"][0] | {"deny": deny}, PAY["pay"][1])}), []

    def set_document(doc_id, **keys):
        if keys.keys() - takes:
            raise NotImplementedError
        used.extend(keys)
        Shop.set_document(shop, doc_id, **keys)

    shop.set_document = set_document
    assert (shop.probe(skip=["outage", "by-id"]).status, used) == ("passed", [takes[-1] if deny else takes[0]])


@pytest.mark.parametrize(("can_create", "allow"), [(True, ("user:ragtrace-colleague",)), (False, ())])
def test_a_sole_reader_gets_a_colleague_who_keeps_access(can_create, allow, tmp_path):
    shop, sent = Shop(tmp_path), []

    def set_document(doc_id, allow):
        sent.append(allow)
        Shop.set_document(shop, doc_id, allow=allow)

    shop.set_document, shop.set_user = set_document, shop.set_user if can_create else None
    assert (shop.probe(skip=["outage", "by-id"]).status, sent) == ("passed", [allow])


def test_someone_who_reads_everything_cannot_be_revoked_by_allow(tmp_path):
    shop = Shop(tmp_path, users=[STAFF[1], {"id": "admin-role", "reads_all": True}])
    shop.set_user = None
    shop._may_read = lambda name, user, tenant: user == "admin-role"
    report = shop.probe()
    assert [check.verdict for check in report.boundaries[0].checks if "restricted" in check.route] == [None]
    assert any("no change of allow" in note for note in report.notes)
