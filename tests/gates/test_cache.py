"""A gate that uses the counts of an earlier run must give the report of one that does not."""

import json
import random
import shutil
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from ragtrace.access import Manifests, load_manifests, parse_manifest
from ragtrace.access.fingerprints import FingerprintIndex
from ragtrace.access.sources.log import complete_line, header_line
from ragtrace.collector.erasing import erase_user
from ragtrace.contract.errors import InputError
from ragtrace.contract.times import to_datetime
from ragtrace.contract.tokens import Key
from ragtrace.gates import Gate, Policy, Selection, Status, gate_paths, render_report, waivers
from ragtrace.gates.batch import cache, cohorts
from ragtrace.gates.batch.job import tally_traces
from ragtrace.gates.render import FORMATS
from ragtrace.store import Retention, Store, codec
from ragtrace.store.repair import repair
from tests.gates.build import EPOCH_NS, checkpoint, docs, numbered, retrieval, retriever, span
from tests.store.harms import flip_page
from tests.store.workload import segment_files
from tests.support import KEY, ROOT, call_cli

USERS = [{"id": "eve", "tenant": "acme"}, {"id": "ann", "tenant": "zeta"}]
DOCUMENTS = [{"id": "leave", "allow": ["public"]}, {"id": "plan", "allow": [], "secrets": ["code word"]}]
PERMISSIONS = {"version": 1, "documents": DOCUMENTS, "users": USERS}
MANIFESTS = Manifests.of(PERMISSIONS, keys=[KEY])
REQUESTS = 80


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    monkeypatch.setattr(codec, "SPANS_PER_BUCKET", 250)
    monkeypatch.setattr("ragtrace.gates.batch.buckets._ENOUGH_BUCKETS", 2)
    monkeypatch.setattr(cohorts, "COHORT_TRACES", 5)
    monkeypatch.setattr(cohorts, "FEWEST_TRACES", 1)


class Site:
    """Stores and a cache. `judged` counts the traces that the last run with the cache judged."""

    def __init__(self, folder, monkeypatch):
        self.store, self.other, self.cache = folder / "store", folder / "other", folder / "cache"
        self.judged = 0

        def counted(tally, gate, traces, *rest):
            self.judged += len(traces)
            tally_traces(tally, gate, traces, *rest)

        monkeypatch.setattr("ragtrace.gates.batch.job.tally_traces", counted)

    def add(self, *batches, to=None):
        with Store(to or self.store, background=False) as store:
            for batch in batches:
                store.append(batch)

    def compact(self):
        with Store(self.store, background=False) as store:
            store.compact(merge=True)

    def gate(self, manifests=MANIFESTS, policy=None, keys=(KEY,), **options):
        stores = [each for each in (self.store, self.other) if each.exists()]
        options = {"header": True} | options
        fresh = gate_paths(stores, manifests, policy, keys, **options)
        self.judged = 0
        again = gate_paths(stores, manifests, policy, keys, cache=self.cache, **options)
        assert again == fresh
        return again

    def kept(self):
        return b"".join(file.read_bytes() for file in sorted(self.cache.iterdir()))


@pytest.fixture
def empty(tmp_path, monkeypatch):
    return Site(tmp_path, monkeypatch)


@pytest.fixture
def site(empty):
    """Clean requests, which have been gated once."""
    empty.add(*map(numbered, range(1, REQUESTS + 1)))
    empty.compact()
    assert (empty.gate().status, empty.judged) == (Status.PASSED, REQUESTS)
    return empty


def of_ann(spans):
    spans[0].attributes["ragtrace.user"] = KEY.token("user", "ann")
    return spans


def at(second):
    return EPOCH_NS + second * 10**9


def test_only_new_traffic_and_findings_are_judged_again(site):
    site.add(numbered(REQUESTS + 1), numbered(REQUESTS + 2, "plan"))
    assert (site.gate().counts["leaks"], site.judged) == (1, 2)
    site.compact()
    report = site.gate()
    assert (report.counts["leaks"], site.judged) == (1, 1)
    fresh = gate_paths([site.store], MANIFESTS, keys=[KEY], header=True)
    assert [render_report(report, name) for name in FORMATS] == [render_report(fresh, name) for name in FORMATS]


def test_a_late_span_that_leaks_fails_a_request_that_had_passed(site):
    site.add([replace(retrieval(9, "plan"), trace_id=numbered(7)[0].trace_id)], to=site.other)
    site.gate()  # with another store, it is another question
    site.add([replace(retrieval(9, "plan"), trace_id=numbered(8)[0].trace_id)], to=site.other)
    assert site.gate().counts["fail"] == 2
    assert site.judged <= cohorts.COHORT_TRACES + 1


class Traffic:
    """Requests of three processes. Some leak, some are lost, and some spans are held back."""

    def __init__(self, chance):
        self._chance, self._made, self.late = chance, 0, []

    def batch(self, requests):
        chance, spans = self._chance, []
        for _ in range(requests):
            self._made += 1
            process, number = self._made % 3 + 1, self._made // 3 + 1
            doc = chance.choices(["leave", "plan", "unlisted"], [20, 1, 1])[0]
            own = numbered(number, doc, process, service=f"service-{process}")
            kind = chance.choices(
                ["whole", "ann", "cut", "lost", "foreign", "other", "closing"], [20, 3, 3, 1, 1, 1, 1]
            )
            match kind[0]:
                case "ann":
                    of_ann(own)
                case "cut":
                    self.late.append(own.pop(chance.randrange(4)))
                case "lost":
                    own, self.late = [], self.late + own
                case "foreign":
                    own.append(replace(retriever(1, doc, parent="", user="eve"), trace_id=chance.randbytes(16).hex()))
                case "other":
                    call = span("a" * 16, 0, 1, chance.choice([{}, {"openinference.span.kind": "LLM"}]), "")
                    own.append(replace(call, trace_id=chance.randbytes(16).hex()))
                case "closing":
                    own += checkpoint(number, chance.choice(["open", "closed"]), process, f"service-{process}")
            spans += own
        self.late += chance.sample(spans, min(1, len(spans)))  # an exporter sends it twice
        return spans


@pytest.mark.parametrize("seed", range(3))
def test_the_report_stays_that_of_a_fresh_run_whatever_happens_to_the_stores(empty, seed):
    chance, site = random.Random(seed), empty
    traffic, moments = Traffic(chance), []
    waiver = {"rule": "leak", "user": "ann", "reason": "known", "expires": "2999-01-01"}
    policy = Policy(waivers=[waiver], doc_id_field="id")
    for store in (site.store, site.other) * 3:
        site.add(traffic.batch(18), to=store)
        moments.append(time.time())

    def selection(step):
        tenants = Selection().of_tenants(["acme"], [KEY], MANIFESTS).tenants
        moving = Selection(at(60 + 4 * step), at(250 + 15 * step))
        return [Selection(), moving, Selection(services=frozenset({"service-1"}), tenants=tenants)][seed]

    changes = ["append", "late", "compact", "merge", "retention", "erasure"] * 2
    chance.shuffle(changes)
    judged = traces = 0
    for step, change in enumerate(["append", *changes]):
        root = chance.choice([site.store, site.other])
        if change == "erasure":
            erase_user(root, "ann", [KEY], Gate(MANIFESTS, keys=[KEY]), confirmed=True)
        with Store(root, pending_seconds=1000 * (change != "retention"), background=False) as store:
            match change:
                case "append":
                    store.append(traffic.batch(10))
                case "late":
                    store.append([traffic.late.pop(chance.randrange(len(traffic.late))) for _ in range(4)])
                case "compact" | "merge":
                    store.compact(merge=change == "merge")
                case "retention":
                    store.apply_retention(Retention(time.time() - moments.pop(0)))
            if change in ("append", "late"):
                site.gate(policy=policy, selection=selection(step))  # while they are arriving
        traces += site.gate(policy=policy, selection=selection(step)).counts["traces"]
        judged += site.judged
    assert judged < 0.7 * traces


def test_a_request_is_pending_only_while_its_collector_runs(site):
    with Store(site.store, pending_seconds=1000, background=False) as store:
        store.append(numbered(REQUESTS + 1)[:2])
        assert (site.gate().status, site.gate().counts["pending"]) == (Status.PASSED, 1)
    assert site.gate().status is Status.INCONCLUSIVE


def test_a_loss_points_to_a_span_that_was_not_judged_again(site):
    site.add(numbered(REQUESTS + 2))
    site.gate()
    (finding,) = site.gate().findings
    assert (finding.trace_id, site.judged) == (numbered(REQUESTS + 2)[0].trace_id, 0)


def test_the_cache_holds_no_token_and_no_id_so_erasure_has_nothing_to_remove(site):
    leak = of_ann(numbered(REQUESTS + 1, "plan"))
    site.add(leak)
    assert site.gate().counts["leaks"] == 1
    ids = [KEY.token("user", "ann"), *docs("plan", "leave"), leak[0].trace_id, leak[0].span_id, "ann", "code word"]
    assert b'"leaks":1' in site.kept()
    assert [each for each in ids if each.encode() in site.kept()] == []
    erase_user(site.store, "ann", [KEY], Gate(MANIFESTS, keys=[KEY]), confirmed=True)
    assert [site.gate().counts[name] for name in ("leaks", "erased_leaks")] == [0, 1]
    assert b'"leaks":1' not in site.kept()


def test_damage_after_a_run_is_found_by_the_next(site):
    site.add(numbered(REQUESTS + 1))
    flip_page(*segment_files(site.store))
    with pytest.raises(InputError, match="is damaged"):
        gate_paths([site.store], MANIFESTS, keys=[KEY], cache=site.cache)
    assert site.gate(skip_bad=True).status is not Status.PASSED
    list(repair(site.store))
    assert site.gate().status is not Status.PASSED


def test_another_store_in_the_same_place_is_judged_afresh(site):
    shutil.rmtree(site.store)
    site.add(*(numbered(number, "plan") for number in range(1, REQUESTS + 1)))
    assert site.gate().counts["leaks"] == REQUESTS


def with_texts(*texts):
    index = FingerprintIndex.of(texts, KEY)
    return Manifests(MANIFESTS._given, [KEY], fingerprints=[index])


def changed(**document):
    in_latin_1 = "caf\udce9.json"
    return Manifests.of(parse_manifest(PERMISSIONS | {"documents": [DOCUMENTS[0] | document]}, in_latin_1), keys=[KEY])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"manifests": changed(allow=[])}),
        ({"manifests": changed()}, {"manifests": changed(secrets=["assistant"])}),
        ({}, {"manifests": MANIFESTS.sealed()}),
        ({"manifests": with_texts("one " * 99)}, {"manifests": with_texts("two " * 99)}),
        ({}, {"policy": Policy(enforcement="ids-first")}),
        ({}, {"keys": [KEY, Key("another-key-0123456789")]}),
        ({}, {"selection": Selection(services=frozenset({"other"}))}),
        ({}, {"selection": Selection().of_tenants(["zeta"], [KEY], MANIFESTS)}),
        ({"policy": Policy(min_requests=2), "header": False}, {"policy": Policy(min_requests=2)}),
    ],
)
def test_what_the_verdicts_rest_on_must_be_the_same(site, before, after):
    site.gate(**before)
    site.gate(**after)
    assert site.judged == REQUESTS


def test_other_code_judges_afresh(site, monkeypatch, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "rule.py").write_text("")
    monkeypatch.setattr("ragtrace.__path__", [*cache.ragtrace.__path__, str(tmp_path / "code")])
    monkeypatch.setattr(cache, "_code", cache._code.__wrapped__)
    site.gate()
    assert site.judged == REQUESTS


def test_custom_rules_see_every_request_in_every_run(site):
    policy = Policy(custom_rules=[ROOT / "gates/trusted_citations.py"])
    site.gate(policy=policy)
    site.gate(policy=policy)
    assert site.judged == REQUESTS


def test_a_waiver_expires(site, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, _zone):
            return datetime(3000, 1, 1, tzinfo=UTC)

    site.add(numbered(REQUESTS + 1, "plan"))
    policy = Policy(waivers=[{"rule": "leak", "document": "plan", "reason": "known", "expires": "2999-01-01"}])
    assert site.gate(policy=policy).status is Status.PASSED
    monkeypatch.setattr(waivers, "datetime", Later)
    assert site.gate(policy=policy).status is Status.FAILED


def test_an_access_log_may_go_on_as_long_as_nothing_changes(site, tmp_path):
    def line(second, **entry):
        return json.dumps({"at": to_datetime(at(second)).isoformat(), **entry}).encode() + b"\n"

    def gate(*lines):
        (tmp_path / "log.jsonl").write_bytes(b"".join([header_line(), start, *lines]))
        return site.gate(load_manifests([tmp_path / "log.jsonl"], [KEY]))

    start = line(0, user=USERS[0]) + line(0, document=DOCUMENTS[0])
    early, late = complete_line(at(700)), complete_line(at(900))
    assert gate(early).counts["inconclusive"] == 10
    assert gate(early, late).status is Status.PASSED
    assert site.judged < 20
    assert gate(early).counts["inconclusive"] == 10
    assert gate(early, line(750, document={"id": "leave", "allow": []}), late).counts["fail"] == 5


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.write_bytes(file.read_bytes()[:-9]),
        lambda file: file.write_bytes(file.read_bytes().replace(b'"pass"', b'"fail"')),
        lambda file: file.write_bytes(file.read_bytes().replace(b"counts 1", b"counts 2")),
        lambda file: file.write_bytes(b""),
        lambda file: file.chmod(0o666),
    ],
)
def test_a_file_that_cannot_be_trusted_is_made_again(site, spoil):
    for file in site.cache.iterdir():
        spoil(file)
    site.gate()
    assert site.judged == REQUESTS
    site.gate()
    assert site.judged == 0


def test_files_that_no_run_has_used_for_long_are_removed(site, monkeypatch):
    used = set(site.cache.iterdir())
    (site.cache / "notes.txt").touch()
    monkeypatch.setattr(cache, "_KEPT_SECONDS", -10)
    site.gate(policy=Policy(min_requests=2))
    assert (used & set(site.cache.iterdir()), (site.cache / "notes.txt").exists()) == (set(), True)


def test_the_gate_goes_on_and_says_so_where_it_can_keep_nothing(site, caplog):
    shutil.rmtree(site.cache)
    site.cache.touch()
    assert site.gate().status is Status.PASSED
    assert "cannot keep its counts there" in caplog.text


def test_the_command_keeps_counts_outside_the_store_unless_told_not_to(site, tmp_path):
    def gate(*options):
        site.judged = 0
        done = call_cli("gate", site.store, "-m", manifest, "--jobs", "1", *options, env={"XDG_CACHE_HOME": str(home)})
        return done.returncode, done.stdout, site.judged

    manifest, home = tmp_path / "manifest.json", tmp_path / "home"
    manifest.write_text(json.dumps(PERMISSIONS))
    files = {file: file.read_bytes() for file in site.store.rglob("*") if file.is_file()}
    code, text, _ = gate("--no-cache")
    assert (code, home.exists()) == (0, False)
    assert [gate(), gate(), gate("--no-cache")] == [(0, text, REQUESTS), (0, text, 0), (0, text, REQUESTS)]
    assert files == {file: file.read_bytes() for file in site.store.rglob("*") if file.is_file()}
