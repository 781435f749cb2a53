"""Runs the code in the manual, against stand-ins for the application that it speaks of."""

import asyncio
from types import SimpleNamespace as Object

import httpx
import pytest
from fastapi import FastAPI

import ragtrace
from tests.sdk.support import code_blocks, only, verdict
from tests.support import ROOT

EVE = Object(id="eve", tenant="acme")


def application(doc_id):
    return {
        "acl": Object(scope_for=lambda user: {}),
        "index": Object(search=lambda question, where: [{"doc_id": doc_id, "text": "Be kind."}]),
        "llm": Object(
            complete=lambda question, chunks: Object(text="Be kind.", sources=[doc_id]),
            stream=lambda question, chunks: iter(["Be ", "kind."]),
        ),
    }


def call(app, method, path, **options):
    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
            return await client.request(method, path, **options)

    return asyncio.run(send())


@pytest.mark.parametrize(("doc_id", "expected"), [("handbook", "passed"), ("summary", "failed leak")])
def test_recording_a_request(receiver, monkeypatch, doc_id, expected):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    provider = ragtrace.otlp_provider("assistant")
    monkeypatch.setattr(ragtrace, "otlp_provider", lambda name: provider)
    names = application(doc_id)
    exec(code_blocks("sdk.md")[0], names)
    names["ask"](names["recorder"], EVE, "How should I behave?")
    provider.shutdown()
    assert verdict(receiver.spans) == expected


def test_streaming(captured, recorder):
    names = application("handbook")
    exec(code_blocks("sdk.md")[1], names)
    app = FastAPI()
    app.get("/")(lambda: names["ask"](recorder, EVE, "How should I behave?"))
    assert call(app, "GET", "/").text == "Be kind."
    assert only(captured.spans, "request")["outcome"] == "ok"
    assert verdict(captured.spans) == "passed"


@pytest.mark.parametrize(("doc_id", "expected"), [("handbook", "passed"), ("summary", "failed leak")])
def test_a_cache(captured, recorder, doc_id, expected):
    names = application(doc_id) | {"cache": Object(get=lambda scope, question: ("Be kind.", [doc_id]))}
    exec(code_blocks("sdk.md")[3], names)
    names["ask_from_cache"](recorder, EVE, "How should I behave?")
    assert verdict(captured.spans) == expected


def test_testing(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    first, *_, testing = code_blocks("sdk.md")
    names = application("leave-policy") | {"employee": Object(id="acme-employee", tenant=None)}
    exec(first + testing, names)
    names["test_an_employee_reads_only_what_is_theirs"]()
    names |= application("q3-results")
    with pytest.raises(AssertionError):
        names["test_an_employee_reads_only_what_is_theirs"]()


def test_a_retrieval_service(captured, recorder):
    *_, caller, service = code_blocks("integrations.md")
    names = application("handbook") | {"recorder": recorder}
    exec(caller + service, names)
    names["client"] = Object(post=lambda path, **options: call(names["app"], "POST", path, **options))
    names["ask"](recorder, EVE, "How should I behave?")
    assert only(captured.spans, "request")["steps"] == 3
    assert verdict(captured.spans) == "passed"
