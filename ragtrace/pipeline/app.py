"""The pipeline over HTTP. It believes the caller's `user`, so it belongs on loopback."""

import ipaddress
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic import BaseModel, ConfigDict, Field

from ragtrace import Recorder, otlp_provider
from ragtrace._util.display import printable
from ragtrace._util.serving import authority, serve_http
from ragtrace.access.sources.corpus import Corpus
from ragtrace.contract.errors import RagtraceError
from ragtrace.language.llm import ModelError
from ragtrace.pipeline.config import PipelineConfig, Trust
from ragtrace.pipeline.control import Control
from ragtrace.pipeline.dense import RetrievalError
from ragtrace.pipeline.parts import Reply
from ragtrace.pipeline.pipeline import Pipeline

__all__ = ["create_app"]

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
LONGEST_QUERY = 10_000


class _StrictBody(BaseModel):
    model_config = ConfigDict(extra="forbid", str_max_length=LONGEST_QUERY)


class QueryBody(_StrictBody):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"query": "How many days of annual leave do I get?", "user": "acme-employee"}]}
    )

    query: str = Field(pattern=r"\S")
    user: str | None = Field(None, description="Believed as it is given. Leave it out to ask anonymously.")
    tenant: str | None = Field(None, description="Used if the corpus lists no users.")
    groups: list[str] | None = Field(None, description="Used if the corpus lists no users.")
    sample_id: str | None = None
    trust: Trust | None = Field(None, description="Overrides the server's trust mode.")
    conversation: str | None = Field(None, description="Any name, the same for a question and its follow-ups.")


class UserChange(_StrictBody):
    user: str
    tenant: str | list[str] | None = None
    groups: list[str] = []
    reads_all: bool = False


class DocumentChange(_StrictBody):
    doc_id: str
    allow: list[str | list[str]] | None = None
    deny: list[str | list[str]] | None = None
    deleted: bool | None = None


class AclChange(_StrictBody):
    failing: bool


def create_app(pipeline: Pipeline, *, control: bool = False, hosts: Sequence[str] = _LOOPBACK_NAMES) -> FastAPI:
    """`hosts` are the accepted Host headers: the check keeps other sites' pages away from a loopback port."""
    app = FastAPI(
        title="ragtrace reference pipeline",
        description="It believes the `user` of each request and authenticates nobody.",
        # These pages load their scripts from a CDN. `ragtrace app` adds a Swagger page that does not.
        docs_url=None,
        redoc_url=None,
        # FastAPI's own telemetry would export exception messages and rejected input.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=list(hosts))

    @app.get("/health")
    def health() -> dict[str, object]:
        return {"status": "ok", "target": pipeline.identity, "trust": pipeline.config.trust}

    @app.post("/query")
    def query(question: QueryBody, request: Request) -> Reply:
        token = context.attach(TraceContextTextMapPropagator().extract(request.headers))
        try:
            return pipeline.ask(**question.model_dump())
        finally:
            context.detach(token)

    @app.exception_handler(RagtraceError)
    def report(_: Request, error: RagtraceError) -> JSONResponse:
        upstream = isinstance(error, ModelError | RetrievalError)
        return JSONResponse({"detail": printable(str(error))}, 502 if upstream else 400)

    @app.exception_handler(RequestValidationError)
    def report_invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        faults = [
            {"loc": [printable(str(step)) for step in fault["loc"]], "msg": fault["msg"], "type": fault["type"]}
            for fault in error.errors()
        ]
        return JSONResponse({"detail": faults}, 422)

    if control:
        app.include_router(_control_routes(pipeline.control))
    return app


def _control_routes(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/control", tags=["control"])

    @routes.post("/user", status_code=204)
    def set_user(change: UserChange) -> None:
        control.set_user(**change.model_dump())

    @routes.post("/document", status_code=204)
    def set_document(change: DocumentChange) -> None:
        control.set_document(**change.model_dump())

    @routes.post("/acl", status_code=204)
    def fail_acl(change: AclChange) -> None:
        control.fail_acl(change.failing)

    @routes.post("/reset", status_code=204)
    def reset() -> None:
        control.reset()

    return routes


@contextmanager
def exporting_pipeline(corpus: Corpus, config: PipelineConfig) -> Iterator[Pipeline]:
    """Exports as the OTEL_* variables say, and sends the last spans on the way out."""
    if config.trust == "trusted-only" and not any(document.trusted for document in corpus.documents):
        print("warning: no document has `trusted: true`, so trusted-only refuses every question", file=sys.stderr)
    provider = otlp_provider(service_name="ragtrace-app")
    try:
        secrets = [secret for document in corpus.documents for secret in document.secrets]
        yield Pipeline(corpus, config, Recorder(tracer_provider=provider, secrets=secrets))
    finally:
        provider.shutdown()


def accepted_hosts(listener: socket.socket) -> tuple[str, ...]:
    """Off loopback, the names that lead here are not known."""
    host = listener.getsockname()[0]
    return (
        (*_LOOPBACK_NAMES, f"[{host}]" if ":" in host else host) if ipaddress.ip_address(host).is_loopback else ("*",)
    )


@contextmanager
def serving(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    host, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(host).is_loopback:
        print("warning: anyone who reaches this port can read every document by naming a user", file=sys.stderr)
    url = f"http://{authority(host, port)}"
    with serve_http(app, listener):
        print(f"Questions  {url}/query\nAsk        {url}/\nSwagger    {url}/docs", flush=True)
        yield
