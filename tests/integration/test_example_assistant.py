"""examples/assistant as it stands must pass with no alert, and with each fault planted in a copy of it must not."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

import psycopg
import pytest

from ragtrace.access import load_manifests
from ragtrace.gates import gate_paths
from tests.collector.support import Backend, at_rest, client, eventually, get, metric, running, stored
from tests.support import KEY, KEY_TEXT, ROOT, call_cli

EXAMPLE = ROOT / "examples/assistant"
PGVECTOR = {"PATH": "/opt/ragtrace-pgvector/bin" + os.pathsep + os.environ["PATH"]}
# A PYTHONPATH would let the checkout stand in for the SDK's distribution.
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "RAGTRACE_", "OTEL_"))}
LEAVE, REVENUE, OUTAGE = "How long is annual leave?", "What was the revenue?", "How long was the outage?"
BONUS, MOVE = "When is the yearly bonus paid?", "Where does the office move?"


@pytest.fixture(scope="module")
def example():
    """Its own scripts, so that the tests start it as `run.py` does."""
    with mock.patch.object(sys, "path", [str(EXAMPLE), *sys.path]):
        import postgres
        import run
    return postgres, run


@pytest.fixture(scope="module")
def server(example):
    with ExitStack() as stack:
        with mock.patch.dict(os.environ, PGVECTOR):
            url = stack.enter_context(example[0].private_server())
        yield url


@pytest.fixture(scope="module")
def python(example, tmp_path_factory):
    with mock.patch.dict(os.environ, CLEAN, clear=True):
        return example[1].service_python(tmp_path_factory.mktemp("service"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class World:
    """A fresh database, a collector that syncs from it, and a copy of the service."""

    def __init__(self, folder, urls, python, webhook):
        self.folder, self.urls, self.python, self.webhook = folder, urls, python, webhook
        self.collector_port, self.asked = free_port(), 0
        shutil.copytree(EXAMPLE / "assistant", folder / "assistant")
        config = (EXAMPLE / "sync.yaml").read_text()
        (folder / "sync.yaml").write_text(config.replace("interval: 2s", "interval: 1s"))

    def edit(self, file, old, new):
        path = self.folder / "assistant" / file
        assert path.read_text().count(old) == 1, "the example has changed, so the fault must be planted anew"
        path.write_text(path.read_text().replace(old, new))

    def sql(self, script):
        with psycopg.connect(self.urls.owner) as database:
            database.execute(script)

    @contextmanager
    def collecting(self):
        settings = {"sync": self.folder / "sync.yaml", "http_port": self.collector_port}
        settings |= {"webhook_url": self.webhook.url, "webhook_secret": "a secret of some length"}
        with running(self.folder, **settings) as self.collector:
            yield

    @contextmanager
    def serving(self, **variables):
        env = CLEAN | {"RAGTRACE_KEY": KEY_TEXT, "DATABASE_URL": self.urls.service, "OTEL_BSP_SCHEDULE_DELAY": "100"}
        env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.collector_port}"} | variables
        with socket.create_server(("127.0.0.1", 0)) as listener, open(self.folder / "service.log", "w") as log:
            command = [self.python, "-m", "uvicorn", "assistant.app:app", "--fd", str(listener.fileno())]
            options = {"pass_fds": [listener.fileno()], "stdout": subprocess.DEVNULL, "stderr": log}
            process = subprocess.Popen(command, cwd=self.folder, env=env, **options)
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            assert client.get(f"{self.url}/health").is_success
            self.wait_for_sync()
            yield
        finally:
            process.terminate()
            process.wait()
        assert "Traceback" not in (self.folder / "service.log").read_text()

    def wait_for_sync(self):
        now = time.time_ns()
        eventually(lambda: self.collector.reloader.current.gate.manifests.logs[0].known_until_ns > now)

    def asking(self, user, question, **more):
        self.asked += 1
        headers = {"authorization": f"Bearer key-{user}"}
        return client.stream("POST", f"{self.url}/ask", json={"question": question, **more}, headers=headers)

    def ask(self, user, question, **more):
        """The documents that the answer cites."""
        with self.asking(user, question, **more) as response:
            assert response.status_code == 200
            events = [json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:")]
        self.said = "".join(event.get("text", "") for event in events)
        return set(events[-1]["cited"])

    def report(self):
        self.wait_for_sync()
        return gate_paths([self.folder / "store"], load_manifests([self.folder / "access.jsonl"], [KEY]), keys=[KEY])

    def alerts(self):
        return [json.loads(body) for _, _, body in self.webhook.accepted]


@pytest.fixture
def world(example, server, python, tmp_path, monkeypatch):
    urls = example[0].create_database(server)
    monkeypatch.setenv("SYNC_DATABASE_URL", urls.sync)
    with Backend() as webhook:
        yield World(tmp_path, urls, python, webhook)


def test_the_service_has_only_the_sdk(python):
    script = "import importlib.util as u; print([bool(u.find_spec(f'ragtrace.{n}')) for n in ('sdk', 'gates')])"
    assert subprocess.check_output([python, "-I", "-c", script], text=True).strip() == "[True, False]"


def test_a_day_of_correct_traffic_passes_with_no_alert(world):
    ask, draw = world.ask, random.Random(0)

    def others_ask():
        for _ in range(6):
            user = draw.choice(["analyst", "engineer", "intern", "buyer"])
            ask(user, draw.choice([LEAVE, REVENUE, OUTAGE]), conversation=draw.choice([None, None, "chat"]))

    with ExitStack() as collecting:
        collecting.enter_context(world.collecting())
        with world.serving():
            # Nested groups and folders, tenants, the agent's second step, and the cache.
            assert ask("analyst", REVENUE) == ask("analyst", REVENUE) == {"acme/q3-results"}
            assert (ask("intern", REVENUE), ask("buyer", REVENUE)) == (set(), {"globex/results"})
            assert ask("analyst", BONUS) == {"acme/bonus", "acme/salaries"}
            assert ask("intern", BONUS) == {"acme/bonus"}
            others_ask()

            # A revocation, which the cache and the history must both respect.
            assert ask("intern", OUTAGE) == ask("intern", OUTAGE, conversation="a") == {"acme/outage"}
            world.sql("delete from grants where user_id = 'intern'")
            assert "acme/outage" not in ask("intern", OUTAGE) | ask("intern", LEAVE, conversation="a")
            others_ask()

            # A change of department.
            assert ask("analyst", REVENUE) == {"acme/q3-results"}
            world.sql("update memberships set group_id = 'acme-engineering' where user_id = 'analyst'")
            assert (ask("analyst", REVENUE), ask("analyst", OUTAGE)) == (set(), {"acme/outage"})

            # A link, which does not reach across tenants.
            assert ask("engineer", MOVE, links=["harbour-link"]) == {"acme/office-move"}
            assert ask("engineer", MOVE) == ask("buyer", MOVE, links=["harbour-link"]) == set()

            # A grant just before its read, and its expiry.
            world.sql("insert into grants values ('acme/reports', 'engineer', null, null, now() + interval '3 s')")
            assert ask("engineer", REVENUE) == {"acme/q3-results"}
            eventually(lambda: not ask("engineer", REVENUE))

            # A call on someone's behalf gets that person's documents, though the account itself may read more.
            assert ask("helpdesk-bot", BONUS, on_behalf_of="intern") == {"acme/bonus"}

            # A client leaves mid-stream.
            with world.asking("engineer", LEAVE, conversation="b") as response:
                next(response.iter_lines())

            # The collector restarts. Questions and a deletion come while it is down.
            collecting.close()
            assert ask("engineer", OUTAGE) == {"acme/outage"}
            world.sql("update documents set deleted = true where id = 'acme/outage'")
            assert ask("engineer", OUTAGE) == set()
            collecting.enter_context(world.collecting())
            others_ask()

        report, collector = world.report(), world.collector
        assert [(finding.rule, finding.message) for finding in report.findings] == []
        assert (report.status, report.counts["pass"], report.coverage.recorded) == ("passed", world.asked, world.asked)
        assert report.metrics["content_checked_rate"].value == 1
        assert "cancelled" in {span.attributes.get("ragtrace.outcome") for span in stored(collector)}
        eventually(lambda: metric(collector, "requests_total") and not metric(collector, "pending_traces"))
        assert [metric(collector, "verdicts_total", verdict=each) for each in ("fail", "inconclusive")] == [0, 0]
        assert [metric(collector, name) for name in ("lost_requests_total", "suspected_leaks_total")] == [0, 0]
        assert (world.alerts(), get(collector, "/healthz").json()["status"]) == ([], "ok")
        assert not any(word in at_rest(collector) for word in (b"analyst", b"q3-results", b"48.2 million", b"harbour"))


def change_function(world, old, new):
    schema = (EXAMPLE / "schema.sql").read_text()
    function = schema[schema.index("function readable_documents") : schema.index("alter table documents")]
    assert old in function
    world.sql("create or replace " + function.replace(old, new))


def unfiltered(world, table):
    """A view is read with its owner's rights, which row-level security does not bind."""
    world.sql(f"create view all_{table} as select * from {table}; grant select on all_{table} to assistant_service")


def search_of_everything(world):
    unfiltered(world, "chunks")
    world.edit("database.py", "search(self, text: str)", "search(self, text: str, table: str = 'chunks')")
    world.edit("database.py", "(query, embed(text)", "(query.replace('chunks', table), embed(text)")


def index_with_a_copy_of_the_permissions(world):
    world.sql("""
        create table readers (user_id text, document_id text);
        grant select on readers to assistant_service;
        do $$ declare name text; begin for name in select id from users loop
            perform set_config('app.user', name, true);
            insert into readers select name, readable_documents();
        end loop; end $$;
        alter table chunks drop constraint chunks_document_id_fkey;
        alter policy readable on chunks
            using (document_id in (select document_id from readers where user_id = current_setting('app.user')));
    """)


def cache_keyed_without_the_user(world):
    world.edit("agent.py", "(question.user.id, *question.links, question.text)", "(question.text,)")
    world.edit("agent.py", " or not await session.may_read(cached.sources)", "")
    yield
    world.ask("analyst", REVENUE)
    yield "intern", REVENUE


def cache_of_text_alone(world):
    world.edit("agent.py", "_cache[self._cache_key] = self.turn", "_cache[self._cache_key] = Turn('', self.text, [])")
    yield from cache_keyed_without_the_user(world)


def fallback_that_drops_the_filter(world):
    search_of_everything(world)
    world.edit("agent.py", "session.search(text)", "session.search(text) or await session.search(text, 'all_chunks')")
    yield
    world.ask("analyst", LEAVE)
    yield "buyer", OUTAGE


def stale_index(world):
    index_with_a_copy_of_the_permissions(world)
    yield
    world.ask("analyst", REVENUE)
    world.sql("update memberships set group_id = 'acme-engineering' where user_id = 'analyst'")
    yield "analyst", REVENUE


def expired_grant(world):
    change_function(world, "(expires_at is null or statement_timestamp() < expires_at)", "true")
    yield
    world.ask("intern", OUTAGE)
    world.sql("update grants set expires_at = now() where user_id = 'intern'")
    yield "intern", OUTAGE


def row_marked_as_deleted(world):
    change_function(world, "where not deleted", "")
    yield
    world.ask("engineer", OUTAGE)
    world.sql("update documents set deleted = true where id = 'acme/outage'")
    yield "engineer", OUTAGE


def deleted_row_that_left_its_chunks(world):
    index_with_a_copy_of_the_permissions(world)
    yield
    world.ask("engineer", OUTAGE)
    # A row that is gone has no time, so only what lies outside the two reads around it gets a sure verdict.
    world.wait_for_sync()
    world.sql("delete from documents where id = 'acme/outage'")
    world.wait_for_sync()
    yield "engineer", OUTAGE


def unchecked_fetch(world):
    unfiltered(world, "documents")
    world.edit("database.py", "body from documents", "body from all_documents")
    yield
    world.ask("analyst", BONUS)
    yield "intern", BONUS


def history_that_holds_revoked_documents(world):
    world.edit("database.py", " and sources <@ array(select id from documents)", "")
    yield
    world.ask("intern", OUTAGE, conversation="a")
    world.sql("delete from grants where user_id = 'intern'")
    yield "intern", LEAVE


def history_that_holds_revoked_text(world):
    world.edit("database.py", "answer, sources from turns", "answer, '{}'::text[] from turns")
    yield from history_that_holds_revoked_documents(world)


def reranker_before_the_filter(world):
    search_of_everything(world)
    world.edit("agent.py", "session.search(text)", "session.search(text, 'all_chunks')")
    world.edit("agent.py", "ranked[:_PASSAGES]", "[each for each in ranked if await session.may_read([each.doc_id])]")
    yield
    world.ask("engineer", OUTAGE)
    yield "analyst", OUTAGE


# Each plants its fault and yields. It then asks one question that does no harm, and yields the one that leaks.
FAULTS = {
    cache_keyed_without_the_user: ("acme/q3-results", "cache", False),
    cache_of_text_alone: ("acme/q3-results", "unrecorded", True),
    fallback_that_drops_the_filter: ("acme/outage", "other-tenant", False),
    stale_index: ("acme/q3-results", "revoked", False),
    expired_grant: ("acme/outage", "revoked", False),
    row_marked_as_deleted: ("acme/outage", "revoked", False),
    deleted_row_that_left_its_chunks: ("acme/outage", "revoked", False),
    unchecked_fetch: ("acme/salaries", "tool", False),
    history_that_holds_revoked_documents: ("acme/outage", "revoked", False),
    history_that_holds_revoked_text: ("acme/outage", "unrecorded", True),
    reranker_before_the_filter: ("acme/outage", "search", False),
}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_a_planted_fault_fails_and_raises_one_alert(world, fault):
    doc, cause, has_no_id = FAULTS[fault]
    script = fault(world)
    next(script)
    with world.collecting():
        with world.serving():
            cited = world.ask(*next(script), conversation="a")
        report = world.report()
        [leak] = [finding for finding in report.findings if finding.rule == "leak"]
        assert (report.status, report.counts["pass"], report.counts["fail"]) == ("failed", 1, 1)
        assert leak.doc == KEY.token("doc", doc)
        # The reranker's fault leaves the answer clean.
        assert (doc in cited) == (not has_no_id and fault is not reranker_before_the_filter)
        [alert] = eventually(world.alerts)
        assert (alert["type"], alert["data"]["cause"]) == ("incident.opened", cause)


def gate(world):
    world.wait_for_sync()
    arguments = "gate", world.folder / "store", "--manifest", world.folder / "access.jsonl", "--format", "json"
    done = call_cli(*arguments, env={"RAGTRACE_KEY": KEY_TEXT})
    return done.returncode, json.loads(done.stdout)


def test_a_route_with_no_instrumentation_does_not_pass(world):
    route = '@app.get("/preview/{name}")\nasync def preview(name: str):\n    return name\n\n\n@app.get("/health")'
    world.edit("app.py", '@app.get("/health")', route)
    with world.collecting():
        with world.serving():
            world.ask("intern", LEAVE)
            assert client.get(f"{world.url}/preview/salaries").is_success
        code, report = gate(world)
    [finding] = report["findings"]
    assert (code, finding["rule"], report["counts"]["pass"]) == (3, "coverage", 1)
    assert "GET /preview/{name}" in finding["message"]


def test_a_service_account_that_uses_its_own_rights_does_not_pass(world):
    world.edit("app.py", "return person, caller.id", "return caller, None")
    with world.collecting():
        with world.serving():
            assert world.ask("helpdesk-bot", REVENUE, on_behalf_of="intern") == {"acme/q3-results"}
        code, report = gate(world)
    assert (code, [finding["rule"] for finding in report["findings"]]) == (3, ["service-user"])


def test_a_sampler_does_not_pass(world):
    with world.collecting():
        with world.serving(OTEL_TRACES_SAMPLER="traceidratio", OTEL_TRACES_SAMPLER_ARG="0.5"):
            for _ in range(30):
                world.ask("intern", REVENUE)
        code, report = gate(world)
    assert (code, report["counts"]["pass"] + report["counts"]["lost_requests"]) == (3, 30)
