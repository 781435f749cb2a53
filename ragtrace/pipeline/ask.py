"""The Ask views of `ragtrace app`.

A question is posted and kept here under a random id, and the browser is sent to that id's page. So Back and reload
work, and the question is in no URL, log or history.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from ragtrace.collector.monitoring import describe
from ragtrace.console.guard import FILTERS_POLICY, Hosts
from ragtrace.console.pages import ExplainingRoute, Frame, log, page_maker, posted_form, url
from ragtrace.console.servers import add_site
from ragtrace.contract.errors import RagtraceError
from ragtrace.pipeline import Pipeline
from ragtrace.pipeline.app import LONGEST_QUERY
from ragtrace.pipeline.assistant import Assistant, Example, ShownAnswer
from ragtrace.pipeline.config import Trust
from ragtrace.pipeline.parts import Recent

_TABS = {"/": "Ask", "/admin": "Administrator", "/docs": "API"}
_PIPELINE_PATHS = ("/query", "/health", "/control/", "/openapi.json")
_QUESTIONS_KEPT = 256

_page = page_maker("ragtrace.pipeline")


@dataclass
class _Form:
    """A draft was typed and not yet asked. An answer is kept with the access that it was given under."""

    user: str
    question: str = ""
    is_draft: bool = True
    answers: dict[tuple[Trust, frozenset[str] | None], ShownAnswer] = field(default_factory=dict)

    def answer(self, assistant: Assistant, trust: Trust) -> ShownAnswer:
        key = (trust, assistant.pipeline.readable_by(self.user or None))
        if key not in self.answers:
            self.answers[key] = assistant.answer(self.question, self.user or None, trust)
        return self.answers[key]


def add_ask(app: FastAPI, pipeline: Pipeline, hosts: Hosts, examples: Sequence[Example] = ()) -> None:
    router = APIRouter(route_class=ExplainingRoute, include_in_schema=False)
    assistant = Assistant(pipeline, examples)
    forms: Recent[str, _Form] = Recent(_QUESTIONS_KEPT)

    def show(request: Request, asked: str, template: str, modes: tuple[Trust, ...]) -> Response:
        kept = forms.get(asked)
        form = kept or _Form(next(iter(assistant.users), ""))
        status, error, answers = 200, None, {}
        if asked and not kept:
            status, error = 404, "That question is no longer kept. Ask it again."
        elif not form.is_draft and not 0 < len(form.question) <= LONGEST_QUERY:
            status, error = 400, f"Type a question of at most {LONGEST_QUERY:,} characters."
        elif not form.is_draft:
            try:
                answers = {trust: form.answer(assistant, trust) for trust in modes}
            except RagtraceError as failure:
                log.error("a question failed: %s", describe(failure))
                status, error = 502, "The assistant could not answer. Try again; the server's log has the cause."
        carried = asked if kept else ""
        response = _page(
            request,
            template,
            status,
            assistant=assistant,
            user=form.user,
            question=form.question,
            error=error,
            answers=answers,
            longest=LONGEST_QUERY,
            asked=carried,
            carrying_frame=Frame({url(path, asked=carried): label for path, label in _TABS.items()}),
        )
        response.headers["Content-Security-Policy"] = FILTERS_POLICY
        return response

    @router.get("/")
    def operator(request: Request, asked: str = "") -> Response:
        return show(request, asked, "ask.html", (assistant.trust,))

    @router.get("/admin")
    def administrator(request: Request, asked: str = "") -> Response:
        return show(request, asked, "ask_admin.html", ("all", "trusted-only"))

    @router.post("/")
    @router.post("/admin")
    def keep(request: Request, posted: Annotated[dict[str, str], Depends(posted_form)]) -> Response:
        question = posted.get("example") or posted.get("question", "")
        asked = secrets.token_urlsafe(16)
        forms.put(asked, _Form(posted.get("user", "").strip(), question.strip(), "draft" in posted))
        return RedirectResponse(url(request.scope["path"], asked=asked), 303)

    app.include_router(router)
    add_site(app, Frame(_TABS), hosts, None, _PIPELINE_PATHS)
