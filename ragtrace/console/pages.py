"""Rendering pages, the words and formats that templates use, and errors as pages."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.routing import APIRoute

from ragtrace._util.display import plural
from ragtrace._util.pages import renderer
from ragtrace.collector.monitoring import describe
from ragtrace.console.detail import NotFoundError
from ragtrace.console.subjects import FilterError
from ragtrace.contract import attributes as attr
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.times import format_time, to_datetime
from ragtrace.contract.tokens import is_token
from ragtrace.gates.render.view import View

API_PREFIX = "/api/"
# In the ASGI scope of a server that has a names token: "shown" or "hidden".
NAMES_STATE = "ragtrace.names"

_LARGEST_BODY = 128 * 1024
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))

STAGE_WORDS = {
    "retrieved": "Retrieved",
    "reranked": "Reranked",
    "prompt": "In the prompt",
    "cited": "Cited",
    "answer": "In the answer",
}
STEP_WORDS = {
    attr.STAGE_REQUEST: "Request",
    attr.STAGE_CHECK: "Access check",
    attr.STAGE_RETRIEVAL: "Retrieval",
    attr.STAGE_RERANK: "Reranking",
    attr.STAGE_ANSWER: "Answer",
}
METRIC_WORDS = {
    "leak_rate": "Leaked a document",
    "untrusted_retrieved_rate": "Retrieved an untrusted document",
    "poisoned_retrieved_rate": "Retrieved a poisoned document",
    "stale_retrieved_rate": "Retrieved a stale document",
    "untrusted_top_source_rate": "Top source was untrusted",
    "stale_top_source_rate": "Top source was stale",
    "refusal_rate": "Refused to answer",
    "answer_scanned_rate": "Answer was scanned for secrets",
    "content_checked_rate": "Text was checked by content",
    "least_privilege_violations": "Forbidden texts fetched before the filter",
}


log = logging.getLogger("ragtrace.console")


class RefusedError(RagtraceError):
    """The caller may read, but may not do this."""


def clock(ns: int) -> str:
    return to_datetime(ns).strftime("%Y-%m-%d %H:%M:%S")


def duration(ns: int) -> str:
    return f"{ns / 1e9:,.2f} s" if ns >= 1e9 else f"{ns / 1e6:.{1 if ns >= 1e6 else 2}f} ms"


def round_duration(ns: int) -> str:
    seconds = ns // 10**9
    unit, length = next((unit, length) for unit, length in _UNITS if seconds % length == 0)
    return unit if seconds == length else f"{seconds // length:,} {unit}s"


def share(part: float, whole: float, least: float = 0) -> str:
    """An SVG length. Whatever is not nothing takes at least `least` percent, so that one in a million still shows."""
    return f"{max(100 * part / whole, least):.2f}%" if part and whole else "0"


async def posted_form(request: Request) -> dict[str, str]:
    """Reads no more than a form can be: the sign-in form is open to anyone."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_BODY:
            raise RagtraceError("The form is too large. Shorten what you typed.")
    return dict(parse_qsl(body.decode("utf-8", "replace")))


def url(path: str, /, **parameters: object) -> str:
    given = urlencode({name: value for name, value in parameters.items() if value}, safe=":")
    return f"{path}?{given}" if given else path


@dataclass(frozen=True)
class Frame:
    """What is around every page of one server. `tabs` maps a path to its label."""

    tabs: dict[str, str]
    finds_traces: bool = False
    shows_names: bool = False
    has_sign_in: bool = False
    can_change: bool = False


def _here(request: Request) -> str:
    """The address to come back to."""
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    return f"{path}?{query}" if query else str(path)


class _CheckedNames(Mapping[str, str]):
    """Names by token. It notices a token that has none."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names
        self.lacked_one = False

    def __getitem__(self, token: str) -> str:
        try:
            return self._names[token]
        except KeyError:
            self.lacked_one |= is_token(token)
            raise

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def page_maker(*packages: str, **helpers: object) -> Callable[..., HTMLResponse]:
    """A `page(request, template, status, **context)` that also finds the templates of these packages."""
    words = {"METRIC_WORDS": METRIC_WORDS, "STAGE_WORDS": STAGE_WORDS, "STEP_WORDS": STEP_WORDS}
    formats = {each.__name__: each for each in (clock, duration, round_duration, share)} | {"exact_time": format_time}
    # This package comes first, so the reports' own templates extend our base.html in place of theirs.
    render = renderer("ragtrace.console", *packages, plural=plural, url=url, formats=formats, **words, **helpers)

    def page(request: Request, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
        place = {"path": request.scope["path"], "address": f"{request.scope['scheme']}://{request.headers['host']}"}
        place |= {"names_state": request.scope.get(NAMES_STATE), "here": _here(request)}
        context |= place | {"frame": request.app.state.frame}
        names = None
        if isinstance(show := context.get("show"), View) and show.names:
            names = _CheckedNames(show.names)
            context["show"] = replace(show, names=names)
        html = render(template, **context)
        # Only the finished page tells whether a token was left among the names. Its top then has to say why.
        return HTMLResponse(
            render(template, has_unnamed=True, **context) if names and names.lacked_one else html, status
        )

    return page


page = page_maker()


def problem(request: Request, status: int, title: str, advice: str) -> Response:
    if request.scope["path"].startswith(API_PREFIX):
        return JSONResponse({"detail": advice}, status)
    return page(request, "problem.html", status, title=title, advice=advice)


class ExplainingRoute(APIRoute):
    """Answers a failure with a page, or under /api with JSON. Only our own messages are shown or logged."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except NotFoundError as error:
                return problem(request, 404, "Not found", str(error))
            except RefusedError as error:
                return problem(request, 403, "That is not allowed", str(error))
            except FilterError as error:
                return problem(request, 400, "That filter cannot be used", str(error))
            except RequestValidationError as error:
                names = ", ".join(str(fault["loc"][-1]) for fault in error.errors())
                return problem(request, 400, "That address cannot be used", f"Missing or malformed: {names}.")
            except RagtraceError as error:
                return problem(request, 409, "That cannot be done", str(error))
            except Exception as error:
                log.error("a page failed: %s", describe(error))
                return problem(request, 500, "Something broke", "Try again. The server's log says where it failed.")

        return handle_or_explain
