"""What a reader gets until every trace is judged: a browser sees the progress, and a program waits."""

import asyncio

from fastapi import Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ragtrace.console.guard import LIVE_POLICY, STATIC_PREFIX
from ragtrace.console.listing import PAGE_SIZE, summaries
from ragtrace.console.pages import API_PREFIX, page, problem
from ragtrace.console.routes import Console
from ragtrace.console.watching import Progress, WatchedFiles

_NEED_NO_DATA = (STATIC_PREFIX, "/sign-in", "/sign-out", "/docs", "/openapi.json")
_DOWNLOADS = ("/csv", "/download", "/fixture")
_POLL_SECONDS = 0.05


class Waiting:
    """Covers every path, so that a new page cannot show a part of the traces as if it were all of them."""

    def __init__(self, app: ASGIApp, files: WatchedFiles, console: Console) -> None:
        self._app, self._files, self._console = app, files, console
        self._sections = tuple(start + each.path for each in console.sections for start in ("", "/api/v1"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        while True:
            with self._files.reading() as progress:
                reply = self._app if progress is None else self._reply(scope, progress)
                if reply is not None:
                    return await reply(scope, receive, send)
            await asyncio.sleep(_POLL_SECONDS)

    def _reply(self, scope: Scope, progress: Progress) -> ASGIApp | None:
        """None if the caller has to wait."""
        request, path = Request(scope), scope["path"]
        if self._is_whole(path, progress):
            return self._app
        if not (path.startswith(API_PREFIX) or path.endswith(_DOWNLOADS)):
            return self._progress_page(request, progress)
        if progress.error:
            return problem(request, 409, "Not every trace was judged", str(progress.error))
        if self._files.has_stopped:
            return problem(request, 503, "Not every trace was judged", "The console was stopped before it was done.")
        return None

    def _is_whole(self, path: str, progress: Progress) -> bool:
        """Runs do not rest on the traces, and a request that has failed rests only on its own."""
        failures = tuple(f"/requests/{row.trace_id}/{row.span_id}" for row in progress.failures)
        return path.startswith(_NEED_NO_DATA) or (
            not progress.is_loading and path.startswith(self._sections + failures)
        )

    def _progress_page(self, request: Request, progress: Progress) -> Response:
        rows = progress.failures[:PAGE_SIZE]
        found = {"progress": progress, "failures": summaries(self._files, rows) if rows else []}
        response = page(request, "progress.html", 409 if progress.error else 200, show=self._console.view, **found)
        response.headers["Content-Security-Policy"] = LIVE_POLICY
        return response
