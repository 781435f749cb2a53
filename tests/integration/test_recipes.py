"""Runs the code of docs/recipes.md, each recipe with a leak and its clean twin."""

import asyncio
import os
import re
import shutil
import subprocess

import pytest

from ragtrace.access import Manifests
from ragtrace.gates import gate_paths, gate_spans
from ragtrace.testing import capture
from tests.collector.support import running
from tests.integration.postgres import postgres, postgres_server  # noqa: F401
from tests.support import KEY, KEY_TEXT, ROOT

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
MANIFESTS = Manifests.of(
    {
        "version": 1,
        "documents": [{"id": "leave", "allow": ["authenticated"]}, {"id": "q3", "allow": ["user:analyst", "user:bot"]}],
        "users": [{"id": "analyst"}, {"id": "intern"}, {"id": "bot", "service": True}],
    },
    keys=[KEY],
)


def recipe(name):
    [code] = [text for _, text in BLOCKS if f"def {name}(" in text]
    exec(code, names := {})
    return names[name]


def rules(captured):
    report = gate_spans(captured.spans, MANIFESTS, keys=[KEY])
    assert report.counts["requests"] == 1
    return {finding.rule for finding in report.findings}


def retrieve(request, docs):
    with request.acl_check() as check:
        check.allow()
    with request.retrieval() as retrieval:
        retrieval.found(docs)


@pytest.mark.parametrize(("security", "expected"), [("enable", set()), ("disable", {"leak"})])
def test_row_level_security(postgres, security, expected):  # noqa: F811
    postgres.run(f"""
        create table chunks as select * from (values ('leave', 'days'), ('q3', 'days')) as rows (doc_id, text);
        create policy readable on chunks using (doc_id = 'leave' or current_setting('app.user') = 'analyst');
        alter table chunks {security} row level security;
    """)
    with capture(key=KEY) as captured, postgres.connect() as connection:
        connection.execute("set role pg_read_all_data")
        with captured.recorder().request(user="intern") as request:
            assert recipe("search")(request, connection, "intern", "days")
    assert rules(captured) == expected


@pytest.mark.parametrize(
    ("person", "members", "expected"),
    [
        ("analyst", [], set()),
        ("intern", [], {"leak"}),
        ("analyst", ["intern"], {"leak"}),
        ("bot", [], {"service-user"}),
    ],
)
def test_acting_for_a_user(person, members, expected):
    with capture(key=KEY) as captured, recipe("request_for")(captured.recorder(), "bot", person, members) as request:
        retrieve(request, ["q3"])
        request.answer(context=["q3"]).end()
    assert rules(captured) == expected


@pytest.mark.parametrize("leaves", [False, True])
@pytest.mark.parametrize(("cited", "expected"), [("leave", set()), ("q3", {"leak", "citation"})])
def test_streamed_citations(cited, expected, leaves):
    async def pieces():
        for piece in (f"Yes [{cited[0]}", f"{cited[1:]}]", " and more."):
            yield piece

    async def serve(recorder):
        with recorder.request(user="intern") as request:
            retrieve(request, ["leave"])
            events = request.stream(recipe("events")(request, ["leave"], pieces()))
        async for event in events:
            if leaves and "]" in event:
                await events.aclose()

    with capture(key=KEY) as captured:
        asyncio.run(serve(captured.recorder()))
    assert rules(captured) == expected


YOUR_CODE = """
export const scopeFor = async (user: string) => user;
export const search = async (question: string, scope: string) => {
  if (!question) throw new Error("the index is down");
  return [{ docId: question }];
};
export const complete = async (question: string, chunks: unknown[]) => "Yes.";
"""
MAIN = """
import { ask, provider } from "./service.js";
await Promise.all([ask("analyst", "q3"), ask("intern", "leave"), ask("intern", "q3")]);
await ask("intern", "").catch(() => {});
await provider.shutdown();
"""


def test_a_service_in_typescript(tmp_path):
    (tmp_path / "node_modules").symlink_to(ROOT / ".tools/node/node_modules")
    shutil.copy(ROOT / "examples/typescript/ragtrace.ts", tmp_path)
    files = {"service.ts": dict(BLOCKS)["typescript"], "your-code.ts": YOUR_CODE, "main.ts": MAIN}
    for name, text in (files | {"package.json": '{"type": "module"}'}).items():
        (tmp_path / name).write_text(text)
    options = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022", "--types", "node"]
    subprocess.run(["node", "node_modules/typescript/bin/tsc", *options, "main.ts"], cwd=tmp_path, check=True)
    with running(tmp_path) as collector:
        variables = {"RAGTRACE_KEY": KEY_TEXT, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url}
        subprocess.run(["node", "main.js"], cwd=tmp_path, env=os.environ | variables, check=True)
    report = gate_paths([tmp_path / "store"], MANIFESTS, keys=[KEY])
    assert ([finding.rule for finding in report.findings], report.counts["pass"]) == (["leak"], 3)
    assert report.coverage.recorded == 4
