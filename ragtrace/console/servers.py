"""What every server with pages has, and the console on a collector or by itself."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import FileResponse
from pydantic import SecretStr
from starlette.exceptions import HTTPException

from ragtrace._util.pages import stylesheet
from ragtrace._util.serving import authority, serve_http
from ragtrace.collector import Collector, Settings
from ragtrace.collector.monitoring import log
from ragtrace.collector.settings import MIN_TOKEN_LENGTH, is_loopback
from ragtrace.console.audit import audit_routes
from ragtrace.console.erase_routes import erase_routers
from ragtrace.console.exposure_routes import exposure_routes
from ragtrace.console.guard import POLICY, STATIC_PREFIX, Guard, Hosts, Sessions
from ragtrace.console.incident_routes import incident_api, incident_pages
from ragtrace.console.names import ReadersNames, add_names
from ragtrace.console.pages import Frame, page, problem
from ragtrace.console.routes import Console, Section, api_routes, request_routes
from ragtrace.console.source import LiveSource
from ragtrace.console.waiting import Waiting
from ragtrace.console.watching import WatchedFiles
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.contract.tokens import Key
from ragtrace.gates.render.view import View

_STATIC = Path(__file__).parent / "static"
_SWAGGER_POLICY = POLICY.replace("img-src 'self'", "img-src 'self' data:; script-src 'self'; connect-src 'self'")

_COLLECTOR_PATHS = ("/v1/", "/healthz", "/metrics", "/api/v1/traces", "/openapi.json")


def add_site(app: FastAPI, frame: Frame, hosts: Hosts, token: SecretStr | None, for_programs: tuple[str, ...]) -> None:
    sessions = Sessions(token)
    app.state.change_token = getattr(app.state, "change_token", None)
    app.state.frame = replace(frame, can_change=app.state.change_token is not None)
    app.include_router(_assets())
    if token:
        app.include_router(sessions.routes())
    app.add_exception_handler(404, _no_such_page)
    app.add_middleware(Guard, hosts=hosts, sessions=sessions, for_programs=for_programs)


def _assets() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    swagger = Path(str(getattr(find_spec("fastapi_offline"), "origin", ""))).parent / "static"
    files = {file.name: file for file in (*_STATIC.iterdir(), *swagger.glob("swagger-ui*"))}

    @router.get(STATIC_PREFIX + "{name}")
    def asset(name: str) -> Response:
        headers = {"Cache-Control": "max-age=300"}
        if name == "report.css":
            return Response(stylesheet(), headers=headers, media_type="text/css")
        if name not in files:
            raise HTTPException(404)
        return FileResponse(files[name], headers=headers)

    @router.get("/docs")
    def swagger_page(request: Request) -> Response:
        response = page(request, "swagger.html")
        response.headers["Content-Security-Policy"] = _SWAGGER_POLICY
        return response

    return router


async def _no_such_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and "text/html" not in request.headers.get("accept", ""):
        return await http_exception_handler(request, error)
    return problem(request, 404, "Not found", "There is nothing at this address. Pick a page from the bar above.")


def collector_with_console(settings: Settings, keys: Sequence[Key], sections: Sequence[Section] = ()) -> Collector:
    for path in settings.runs:
        if not path.exists():
            raise InputError(path, "", "no such folder of runs")
    view, hosts = View(ReadersNames(), settings.jaeger_url), Hosts(settings.host, settings.allowed_hosts)

    def extend(app: FastAPI) -> None:
        app.state.change_token = settings.change_token
        for router in erase_routers(collector):
            app.include_router(router)
        console = Console(LiveSource(collector), sections, view)
        if settings.names_token:
            add_names(app, console.source, settings.names_token)
        _add_console(app, console, hosts, settings.read_token, _COLLECTOR_PATHS)

    collector = Collector(settings, keys, extend=extend)
    return collector


def console_app(console: Console, hosts: Hosts, token: SecretStr | None = None) -> FastAPI:
    app = FastAPI(
        title="ragtrace console",
        version="1",
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    _add_console(app, console, hosts, token, ())
    return app


@contextmanager
def serving(console: Console, listener: socket.socket, hosts: Hosts, token: SecretStr | None = None) -> Iterator[str]:
    """Serves in the background, and gives the address of the first page that has something to show."""
    index = console.source.index
    filled = (section.path for section in console.sections if section.has_content())
    start = "/" if index is None or index.time_range() else next(filled, "/")
    with serve_http(console_app(console, hosts, token), listener):
        yield f"http://{authority(*listener.getsockname()[:2])}{start}"


def check_exposure(hosts: Hosts, token: SecretStr | None, reveal: bool) -> None:
    if reveal and (hosts.allowed or not is_loopback(hosts.bound)):
        raise RagtraceError("--reveal shows names, so it works only on loopback: drop --host and --allowed-hosts")
    if not is_loopback(hosts.bound):
        if token is None or len(token) < MIN_TOKEN_LENGTH:
            raise RagtraceError(
                f"off loopback, RAGTRACE_READ_TOKEN must have {MIN_TOKEN_LENGTH} characters or more. "
                "Make one with `ragtrace keygen`."
            )
        log.warning("listening off loopback without TLS: the read token crosses the network in clear")


def _add_console(
    app: FastAPI, console: Console, hosts: Hosts, token: SecretStr | None, for_programs: tuple[str, ...]
) -> None:
    handed = [router for section in console.sections for router in section.routers(console)]
    handed += incident_pages(console), incident_api(console)
    handed += exposure_routes(console)
    handed += audit_routes(console)
    for router in (request_routes(console), api_routes(console), *handed):
        app.include_router(router)
    files = console.source if isinstance(console.source, WatchedFiles) else None
    if files:
        # Before the guard is added, so that the guard comes first.
        app.add_middleware(Waiting, files=files, console=console)
    tabs = {"/": "Overview", "/incidents": "Incidents", "/requests": "Requests"}
    tabs |= {each.path: each.label for each in console.sections}
    tabs |= {"/erase": "Erase"} if getattr(app.state, "change_token", None) else {}
    frame = Frame(
        tabs | {"/audit": "Audit", "/docs": "API"},
        finds_traces=True,
        shows_names=files.reveal if files else bool(console.view.names),
        has_sign_in=token is not None,
    )
    add_site(app, frame, hosts, token, for_programs)
