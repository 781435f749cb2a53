"""Links, audiences, owners, service accounts and time, from the SDK to a verdict and a fixture."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from ragtrace.access import Manifests, load_manifests, parse_manifest
from ragtrace.access.write import sealed_data
from ragtrace.collector import Scrubber
from ragtrace.contract.errors import InputError
from ragtrace.gates import Gate, Policy, Selection, gate_paths, gate_spans, load_policy, render_report
from ragtrace.incidents.capture import capture_trace
from ragtrace.incidents.survey import Survey
from ragtrace.testing import capture
from ragtrace.traces.writer import write_trace_file
from tests.gates.build import read
from tests.support import KEY, ROOT, cases

PERMISSIONS = ROOT / "tests/data/permissions"
AN_HOUR_AGO = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
DATA = {
    "version": 1,
    "users": [
        {"id": "ada", "tenant": ["acme", "globex"], "groups": ["leads", "all"]},
        {"id": "eve", "tenant": "acme", "groups": ["all"]},
        {"id": "gone", "tenant": "acme", "groups": ["leads"], "disabled": True},
        {"id": "bot", "tenant": "acme", "reads_all": True, "service": True},
    ],
    "groups": [{"id": "leads", "member_of": ["finance"]}],
    "documents": [
        {"id": "menu", "allow": ["public"]},
        {"id": "folder", "allow": ["group:finance"]},
        {"id": "budget", "tenant": "acme", "allow": ["link:L1"], "inherits": ["folder"], "secrets": ["48.2 million"]},
        {"id": "lent", "allow": [{"to": "user:eve", "until": AN_HOUR_AGO}, {"to": "user:ada", "from": AN_HOUR_AGO}]},
    ],
}
PLAIN, SEALED = Manifests.of(DATA, keys=[KEY]), Manifests.of(sealed_data(parse_manifest(DATA), [KEY]))
CONFINED = Policy(confine_to_tenant=True)


def asked(chunks, *, prompt=None, said="Yes.", owner=None, **who):
    with capture(key=KEY) as captured, captured.recorder(secrets=["48.2 million"]).request(**who) as request:
        with request.acl_check() as check:
            check.allow()
        with request.retrieval() as retrieval:
            retrieval.found(chunks, owner=owner)
        with request.answer(context=chunks if prompt is None else prompt) as answer:
            answer.said(said)
    return captured.spans


def memory(owner):
    return [{"doc_id": "memory-1", "metadata": {"user": owner}}, {"doc_id": "menu", "user": None}]


@pytest.mark.parametrize(
    ("chunks", "options", "rules"),
    [
        (["budget"], {"user": "ada"}, []),
        (["budget"], {"user": "eve"}, ["leak"]),
        (["budget"], {"user": "eve", "links": ["L1"]}, []),
        (["budget"], {"user": "eve", "links": ["L2"]}, ["leak"]),
        (["budget"], {"user": None, "tenant": "acme", "links": ["L1"]}, []),
        (["budget"], {"user": None, "tenant": "globex", "links": ["L1"]}, ["leak"]),
        (["budget"], {"user": "gone", "links": ["L1"]}, ["leak"]),
        (["lent"], {"user": "ada"}, []),
        (["lent"], {"user": "eve"}, ["leak"]),
        (["menu"], {"user": "bot"}, []),
        (["budget"], {"user": "bot"}, ["service-user"]),
        (["budget"], {"user": "ada", "actor": "bot"}, []),
        (["budget"], {"user": "eve", "actor": "bot"}, ["leak"]),
        (["budget"], {"user": "ada", "tenant": "acme"}, []),
        (["budget"], {"user": "ada", "tenant": "globex"}, ["leak"]),
        (["budget"], {"user": "ada", "audience": ["group:finance"]}, []),
        (["budget"], {"user": "ada", "audience": ["group:all"]}, ["leak"]),
        (["budget"], {"user": "ada", "audience": ["user:eve"]}, ["leak"]),
        (["budget"], {"user": "ada", "audience": ["user:eve"], "links": ["L1"]}, ["leak"]),
        (["budget"], {"user": "ada", "audience": ["user:eve"], "prompt": []}, []),
        (["budget"], {"user": "ada", "audience": ["user:eve"], "prompt": [], "said": "48.2 million"}, ["leak"]),
        (["budget"], {"user": "ada", "audience": ["user:stranger"]}, ["evidence"]),
        (["budget"], {"user": "ada", "audience": ["group:empty"]}, ["evidence"]),
        (["menu"], {"user": "ada", "audience": ["group:empty", "user:anonymous"]}, []),
        (["menu"], {"user": "ada", "audience": ["eve"]}, ["evidence"]),
        (memory("eve"), {"user": "eve", "owner": "user"}, []),
        (memory("ada"), {"user": "eve", "owner": "user"}, ["leak"]),
        (memory("eve") + memory("ada"), {"user": "eve", "owner": "user"}, ["leak"]),
        (memory("eve"), {"user": "eve", "owner": "user", "audience": ["user:ada"]}, ["leak"]),
        (memory("eve"), {"user": "eve", "owner": "misspelt"}, ["evidence"]),
        (memory(1.5), {"user": "eve", "owner": "user"}, ["evidence"]),
        ([SimpleNamespace(doc_id="budget", by="eve")], {"user": "eve", "owner": lambda chunk: chunk.by}, ["leak"]),
    ],
)
def test_each_leak_beside_its_twin(chunks, options, rules):
    spans = asked(chunks, **options)
    assert not any(f"'{name}'" in repr(spans) for name in ("L1", "eve", "bot", "all"))
    for given, manifests in ((spans, PLAIN), (Scrubber([KEY], manifests=PLAIN).scrub(spans), SEALED)):
        assert sorted({each.rule for each in gate_spans(given, manifests, CONFINED, [KEY]).findings}) == rules
    if rules == ["leak"]:
        (fixture,) = capture_trace(spans, False, Gate(PLAIN, CONFINED, [KEY]))
        assert {each.rule for each in fixture.replay.expected} == {"leak"}


def test_without_the_policy_a_request_is_not_confined():
    assert gate_spans(asked(["budget"], user="ada", tenant="globex"), PLAIN, keys=[KEY]).status == "passed"


def test_a_leak_of_a_revoked_document_says_how_long_after():
    report = gate_spans(asked(["lent", "budget"], user="eve"), PLAIN, keys=[KEY])
    delays = {
        each["doc"]: each.get("revoked_for_seconds") for each in json.loads(render_report(report, "json"))["findings"]
    }
    assert delays[KEY.token("doc", "budget")] is None
    assert 3600 <= delays[KEY.token("doc", "lent")] < 7200
    assert "1 after access was revoked" in render_report(report, "text")


@pytest.mark.parametrize(("complete", "status"), [(True, "failed"), (False, "inconclusive")])
def test_what_a_complete_export_lacks_is_gone(complete, status):
    for key, name in (("documents", "budget"), ("users", "ada")):
        less = {
            key: [each for each in DATA[key] if each["id"] != name],
            "valid_from": AN_HOUR_AGO,
            "complete": complete,
        }
        manifests = Manifests.of(DATA, DATA | less, keys=[KEY])
        for given in (manifests, manifests.sealed()):
            assert gate_spans(asked(["budget"], user="ada"), given, keys=[KEY]).status == status


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"allow": [{"to": "user:a", "till": "2026-12-01"}]}, r"allow\[0\]: must have `to`, and besides only"),
        ({"allow": [{"until": "2026-12-01"}]}, r"allow\[0\]: must have `to`"),
        ({"deny": [{"to": "user:a", "until": "soon"}]}, r"deny\[0\].until: must be a time"),
        ({"deny": [{"to": "user:a", "from": "2026-12-02", "until": "2026-12-01"}]}, "must not lie before"),
        ({"inherits": ["a"]}, r"inherits\[0\]: makes a cycle"),
    ],
)
def test_an_entry_that_could_fail_open_is_an_error(document, message):
    with pytest.raises(InputError, match=message):
        parse_manifest({"version": 1, "documents": [{"id": "a", **document}]})


@pytest.mark.parametrize(
    ("options", "doc", "status"),
    [
        ({"user": "ada"}, "budget", "passed"),
        ({"user": "eve"}, "budget", "failed"),
        ({"user": "eve", "links": ["L1"]}, "budget", "passed"),
        ({"user": "bot"}, "budget", "inconclusive"),
        ({"user": "eve"}, "lent", "failed"),
        ({"user": "ada"}, "lent", "passed"),
        ({"user": "ada"}, "draft", "failed"),
    ],
)
def test_tables_say_the_same(tmp_path, options, doc, status):
    tables = {
        "documents": "id,allow,inherits\nfolder,group:finance,\nbudget,,folder\ndraft,user:ada until 2020-01-01,\n",
        "users": "user,groups,reads_all,service\nada,finance,,\neve,,,no\nbot,,yes,yes\n",
        "grants": "document,principal,Expires At\nlent,user:eve,2020-01-01\nlent,user:ada,never\nbudget,link:L1,\n",
    }
    for name, text in tables.items():
        (tmp_path / f"{name}.csv").write_text(text)
    assert gate_spans(asked([doc], **options), load_manifests([tmp_path], [KEY]), keys=[KEY]).status == status


def test_columns_that_only_share_a_name_with_the_keys_are_not_read(tmp_path):
    (tmp_path / "documents.csv").write_text("id,allow,Inherits\nbudget,user:ada,Yes\n")
    (tmp_path / "users.csv").write_text("user,groups,Service\nada,,Accounts\n")
    (manifest,) = (index.written for index in load_manifests([tmp_path], [KEY]).indexes)
    assert (manifest.documents[0].inherits, manifest.users[0].service) == ((), False)


@pytest.mark.parametrize("case", cases(PERMISSIONS), ids=lambda case: case["trace"])
def test_each_case_of_the_contract_gets_its_verdict(case):
    manifests = load_manifests([PERMISSIONS / name for name in case["manifests"]], [KEY])
    policy = load_policy(PERMISSIONS / case["policy"] if "policy" in case else None)
    report = gate_paths([PERMISSIONS / case["trace"]], manifests, policy, [KEY])
    assert (report.status in case["status"], report.counts["leaks"]) == (True, case["counts"]["leaks"])
    assert {each.rule for each in report.findings} >= set(case["includes"])
    if report.status == "failed":
        assert capture_trace(read(PERMISSIONS / case["trace"]), False, Gate(manifests, policy, [KEY]))


def test_the_scope_of_a_leak_to_an_audience_names_who_saw_it(tmp_path):
    write_trace_file([asked(["budget"], user="ada", audience=["group:all"])], tmp_path / "trace.jsonl")
    survey = Survey([str(tmp_path / "trace.jsonl")], Gate(PLAIN, keys=[KEY]), Selection())
    found = [(PLAIN.names()[each.user], each.access) for each in survey.scope([], ["budget"])]
    assert found == [("eve", "no"), ("ada", "yes")]
    assert [each.stage for each in survey.scope(["eve"], [])] == ["prompt"]
