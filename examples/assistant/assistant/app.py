"""The HTTP service. It needs DATABASE_URL and RAGTRACE_KEY, and sends its spans to OTEL_EXPORTER_OTLP_ENDPOINT."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from assistant.agent import Agent, Question
from assistant.database import Database, Session, User, hashed
from ragtrace import Recorder, otlp_provider
from ragtrace.sdk import ASGIMiddleware

recorder = Recorder(tracer_provider=otlp_provider("assistant"), fingerprints=True)
database = Database(os.environ["DATABASE_URL"])


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with database.pool:
        yield


app = FastAPI(lifespan=lifespan, openapi_url=None)
# Reports any route that answers without opening a request, such as one that somebody adds next year.
app.add_middleware(ASGIMiddleware, recorder=recorder, exempt=["/health"])


class Ask(BaseModel):
    question: str
    conversation: str | None = None
    links: list[str] = []
    on_behalf_of: str | None = None


@app.get("/health")
async def health() -> str:
    return "ok"


@app.post("/ask")
async def ask(ask: Ask, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> StreamingResponse:
    links = [hashed(link) for link in ask.links]
    async with database.session() as session:
        user, actor = await identify(session, bearer.credentials, ask.on_behalf_of)
        await session.act_as(user, links)
        earlier = await session.questions(ask.conversation) if ask.conversation else []
    question = Question(user, links, ask.question, follows=ask.conversation if earlier else None)

    # The connection comes first, so that no wait for one lies between the request's start and its access check.
    async with database.session() as session:
        # What users type themselves is no leak, so ragtrace is given all of their questions.
        typed = [*earlier, ask.question]
        with recorder.request(user=user.id, tenant=user.tenant, actor=actor, links=links, query=typed) as request:
            agent = Agent(request, question)
            await agent.research(session)
            # This keeps the request open until the last event is sent, or the client has left.
            events = request.stream(deliver(agent, user, ask.conversation))
    return StreamingResponse(events, media_type="text/event-stream", headers={"X-Trace-Id": request.trace_id})


async def identify(session: Session, api_key: str, on_behalf_of: str | None) -> tuple[User, str | None]:
    """The person who gets the answer, and the service account that asks for them, if one does."""
    caller = await session.user_with_key(api_key)
    if caller is None:
        raise HTTPException(401, "Unknown API key.")
    if not caller.is_service and on_behalf_of is None:
        return caller, None
    if caller.is_service and on_behalf_of and (person := await session.colleague(caller, on_behalf_of)):
        return person, caller.id
    raise HTTPException(403, "A service account must ask on behalf of a person in its tenant, and nobody else may.")


async def deliver(agent: Agent, user: User, conversation: str | None) -> AsyncIterator[str]:
    async for piece in agent.answer():
        yield f"data: {json.dumps({'text': piece})}\n\n"
    if conversation:
        async with database.session() as session:
            await session.act_as(user, [])
            await session.add_turn(user, conversation, agent.turn)
    yield f"event: done\ndata: {json.dumps({'cited': agent.sources})}\n\n"
