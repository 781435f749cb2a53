"""The collector's web application: OTLP/HTTP, health, metrics and what the read token opens."""

import asyncio
import io
from typing import Annotated

import fastapi
from fastapi import APIRouter, FastAPI, HTTPException
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from prometheus_client import generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ragtrace.collector.auth import ReadGuard, is_authorized
from ragtrace.collector.ingest import JSON, PROTOBUF, STORE_TASK, Ingest
from ragtrace.collector.monitoring import Health, Metrics, describe, log
from ragtrace.collector.refusals import ENCODINGS, RETRY_AFTER_SECONDS, Refusal, RefusalReason, Reserve, decompress
from ragtrace.collector.settings import Settings
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.times import parse_time
from ragtrace.contract.verdicts import Verdict
from ragtrace.store import Hit, Query, Store
from ragtrace.traces.formats import otlp_json

_TRACES_PATH = "/v1/traces"
_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"

_HEALTH_PATH = "/healthz"
# An application that also exports metrics and logs should hear 404, not that its token is wrong.
_NO_READ_TOKEN = frozenset({_HEALTH_PATH, _TRACES_PATH, "/v1/metrics", "/v1/logs"})

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_Time = Annotated[str | None, fastapi.Query(description="Such as 2026-12-01T09:00:00Z, or an age such as 12h.")]


class HttpReceiver:
    def __init__(self, settings: Settings, ingest: Ingest) -> None:
        self._settings = settings
        self._ingest = ingest

    async def export(self, request: Request) -> Response:
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        try:
            with self._ingest.attempt("http") as reserve:
                encoding = self._check_headers(request, media_type)
                body = await self._read(request, reserve)
                reply = await run_in_threadpool(self._accept, body, media_type, encoding, reserve)
        except Refusal as refusal:
            return _refuse(refusal, media_type)
        except asyncio.CancelledError:
            # The server cancels what outlasts its shutdown, and would answer 500, which exporters do not retry.
            return _refuse(Refusal(RefusalReason.STOPPING), media_type)
        return _respond(reply, media_type, 200, {})

    def _check_headers(self, request: Request, media_type: str) -> str:
        headers = request.headers
        if not is_authorized(self._settings.ingest_token, headers.get("authorization", "")):
            raise Refusal(RefusalReason.UNAUTHENTICATED)
        if media_type not in (_JSON, _PROTOBUF):
            raise Refusal(RefusalReason.WRONG_TYPE)
        encoding = ",".join(headers.getlist("content-encoding")).strip().lower() or "identity"
        if encoding not in ENCODINGS:
            raise Refusal(RefusalReason.WRONG_ENCODING)
        if int(headers.get("content-length", 0)) > self._settings.max_request_size:
            raise Refusal(RefusalReason.TOO_LARGE)
        return encoding

    async def _read(self, request: Request, reserve: Reserve) -> bytes:
        body = io.BytesIO()
        try:
            async with asyncio.timeout(self._settings.body_timeout):
                async for chunk in request.stream():
                    if body.tell() + len(chunk) > self._settings.max_request_size:
                        raise Refusal(RefusalReason.TOO_LARGE)
                    reserve(len(chunk))
                    body.write(chunk)
        except TimeoutError:
            raise Refusal(RefusalReason.TOO_SLOW) from None
        except ClientDisconnect:
            raise Refusal(RefusalReason.DISCONNECTED) from None
        return body.getvalue()

    def _accept(self, body: bytes, media_type: str, encoding: str, reserve: Reserve) -> Message:
        data = decompress(body, encoding, self._settings.max_request_size, reserve)
        return self._ingest.accept(data, JSON if media_type == _JSON else PROTOBUF)


def _refuse(refusal: Refusal, media_type: str) -> Response:
    reason, headers = refusal.reason, {}
    if reason.retryable:
        headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
    elif reason is RefusalReason.UNAUTHENTICATED:
        headers["WWW-Authenticate"] = "Bearer"
    if reason in (RefusalReason.TOO_SLOW, RefusalReason.STOPPING):
        headers["Connection"] = "close"
    return _respond(Status(code=reason.grpc_code, message=refusal.message), media_type, reason.http_status, headers)


def _respond(message: Message, media_type: str, status: int, headers: dict[str, str]) -> Response:
    if media_type == _JSON:
        return Response(json_format.MessageToJson(message, indent=None), status, headers, _JSON)
    return Response(message.SerializeToString(), status, headers, _PROTOBUF)


def create_app(settings: Settings, ingest: Ingest, reading: APIRouter, health: Health) -> FastAPI:
    app = FastAPI(
        title="ragtrace collector",
        version="1",
        # These pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        # In a process with a tracer provider, each export would make a span that needs another export.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.router.add_route(_TRACES_PATH, HttpReceiver(settings, ingest).export, methods=["POST"])

    @app.head(_HEALTH_PATH, include_in_schema=False)
    @app.get(_HEALTH_PATH)
    async def healthz() -> JSONResponse:
        """503 only while spans cannot be stored. Any other trouble would only grow if the collector were restarted."""
        failing = health.failing
        if STORE_TASK in failing:
            return JSONResponse({"status": "unavailable", "failing": failing}, 503)
        return JSONResponse({"status": "degraded" if failing else "ok", "failing": failing})

    app.include_router(reading)
    app.add_middleware(ReadGuard, token=settings.read_token, exempt=_NO_READ_TOKEN)
    app.add_middleware(_QuietErrors)
    return app


class _QuietErrors:
    """Keeps exceptions from the server, which would log their messages."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except Exception as error:
            log.error("a read failed: %s", describe(error))
        else:
            return
        await JSONResponse({"detail": "the collector failed; its log says why"}, 500)(scope, receive, send)


def read_routes(store: Store, metrics: Metrics, gating: bool) -> APIRouter:
    """What the read token opens. Users and documents are asked for by token: a name in a URL would end up in logs."""
    router = APIRouter()

    @router.get("/metrics", response_class=Response)
    def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=_PROMETHEUS_TEXT)

    @router.get("/api/v1/traces/{trace_id}")
    def get_trace(trace_id: Annotated[str, fastapi.Path(pattern="^[0-9a-fA-F]{16,32}$")]) -> Response:
        """The trace's scrubbed spans as OTLP JSON."""
        for spans in store.traces([trace_id.lower().zfill(32)]).values():
            return Response(otlp_json.encode(spans), media_type="application/json")
        raise HTTPException(404, "the store has no such trace")

    @router.get("/api/v1/traces")
    def search_traces(
        since: _Time = None,
        until: _Time = None,
        user: Annotated[str | None, fastapi.Query(pattern="^([0-9a-f]{32}|anonymous)$")] = None,
        doc: Annotated[str | None, fastapi.Query(pattern="^[0-9a-f]{32}$")] = None,
        verdict: Verdict | None = None,
        rule: str | None = None,
        limit: Annotated[int, fastapi.Query(ge=1, le=1000)] = 50,
    ) -> dict[str, list[Hit]]:
        """The newest traces that match every filter."""
        query = Query(_time(since), _time(until), (user,) if user else (), (doc,) if doc else (), verdict, rule)
        with store.reader() as reader:
            if (verdict or rule is not None) and not (reader.verdicts and reader.verdicts.time_range()):
                if gating:
                    return {"traces": []}
                raise HTTPException(409, "there are no verdicts: start the collector with --manifest")
            return {"traces": reader.search(query, limit)}

    return router


def _time(text: str | None) -> int | None:
    try:
        return parse_time(text) if text else None
    except (RagtraceError, OverflowError):
        raise HTTPException(
            422, "since and until take a time such as 2026-12-01T09:00:00Z or an age such as 12h"
        ) from None
