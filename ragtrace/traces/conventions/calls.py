"""Recognises the spans of AI instrumentation, also those that no convention here can read as steps."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ragtrace.contract import attributes as attr
from ragtrace.traces.conventions.sides import sides_of, words_of
from ragtrace.traces.span import Span

AGENT, MODEL, TOOL, RETRIEVER, MEMORY, VECTOR_STORE = "agent", "model", "tool", "retriever", "memory", "vector store"
RERANKER = "reranker"
# A span of such instrumentation that is none of these.
CHAIN = "chain"

# Instrumentations name the kinds of their spans in much the same words. The first stem that a kind holds decides.
_STEMS = {
    RERANKER: ("rerank", "ranker"),
    RETRIEVER: ("retriev", "resources/read"),
    MEMORY: ("memor",),
    VECTOR_STORE: ("vector", "chroma", "pinecone", "qdrant", "weaviate", "milvus", "lancedb", "marqo", "faiss"),
    TOOL: ("tool", "function:"),
    AGENT: ("agent",),
    MODEL: ("llm", "chat", "generat", "completion", "model", "embed", "streamtext", "streamobject", "responses api"),
}
CALLS = frozenset(_STEMS)


@dataclass(frozen=True)
class _Instrumentation:
    """`prefixes` begin the names of its attributes. `kinds` say what a span is.

    An attribute that begins as one of `calls` shows it by being there.
    Where spans are `named_by_code`, as in `VectorIndexRetriever.retrieve`, the name says it too.
    `users` are its own attributes for the user.
    """

    name: str
    prefixes: tuple[str, ...]
    kinds: tuple[str, ...] = ()
    calls: dict[str, str] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    named_by_code: bool = False
    users: tuple[str, ...] = ()


# A product before the conventions that it builds on.
_KNOWN = (
    _Instrumentation(
        "Langfuse",
        ("langfuse.",),
        ("langfuse.observation.type",),
        {"langfuse.observation.model.name": MODEL},
        ("langfuse",),
        users=("langfuse.user.id",),
    ),
    _Instrumentation("MLflow", ("mlflow.",), ("mlflow.spanType",), scopes=("mlflow",), users=("mlflow.trace.user",)),
    _Instrumentation(
        "Haystack",
        ("haystack.",),
        ("haystack.component.type",),
        {"haystack.agent.max_steps": AGENT, "haystack.agent.tools": AGENT, "haystack.tool.name": TOOL},
    ),
    _Instrumentation("Pydantic AI", ("pydantic_ai.",), calls={"agent_name": AGENT}, scopes=("pydantic-ai",)),
    _Instrumentation(
        "Vercel AI SDK",
        ("ai.operationId", "ai.model.", "ai.toolCall."),
        ("ai.operationId",),
        users=(
            *("ai.telemetry.metadata.userId", "ai.telemetry.metadata.user_id"),
            *("ai.settings.context.userId", "ai.settings.context.user_id"),
        ),
    ),
    _Instrumentation("OpenAI Agents", (), ("logfire.msg_template",), scopes=("logfire.openai_agents",)),
    _Instrumentation("Dify", ("dify.", "gen_ai.framework"), ("gen_ai.span.kind",), users=("gen_ai.user.id",)),
    _Instrumentation("LlamaIndex", ("llamaindex.",), scopes=("llamaindex",), named_by_code=True),
    _Instrumentation("LangSmith", ("langsmith.",), ("langsmith.span.kind",), users=("langsmith.metadata.user_id",)),
    _Instrumentation("Laminar", ("lmnr.",), ("lmnr.span.type",)),
    _Instrumentation("LangWatch", ("langwatch.",), ("langwatch.span.type",), {"langwatch.contexts": RETRIEVER}),
    _Instrumentation("Spring AI", ("spring.ai.",), ("spring.ai.kind",)),
    _Instrumentation("Genkit", ("genkit:",), ("genkit:metadata:subtype",)),
    _Instrumentation(
        "MCP", ("mcp.",), ("mcp.method.name",), calls={"mcp.tool.name": TOOL, "mcp.resource.uri": RETRIEVER}
    ),
    _Instrumentation(
        "OpenInference",
        ("openinference.", "llm.model_name", "llm.input_messages.", "llm.output_messages."),
        ("openinference.span.kind",),
        dict.fromkeys(("llm.model_name", "llm.input_messages.", "llm.output_messages."), MODEL),
    ),
    _Instrumentation("OpenLLMetry", ("traceloop.", "llm.request.type"), ("traceloop.span.kind", "llm.request.type")),
    _Instrumentation(
        "OpenTelemetry GenAI",
        ("gen_ai.",),
        ("gen_ai.operation.name", "gen_ai.span.kind"),
        {
            "gen_ai.memory.records": MEMORY,
            "gen_ai.retrieval.": RETRIEVER,
            "gen_ai.tool.name": TOOL,
            **dict.fromkeys(("gen_ai.request.model", "gen_ai.response.model", "gen_ai.usage."), MODEL),
            **dict.fromkeys(("gen_ai.input.", "gen_ai.output.", "gen_ai.prompt", "gen_ai.completion"), MODEL),
            **dict.fromkeys(("gen_ai.agent.name", "gen_ai.agent.id"), AGENT),
        },
    ),
)
_DATABASE = "OpenTelemetry database"
_DATABASE_KINDS = ("db.system", "db.system.name")
# The beginnings of names that tell something. No more of a name than the longest of them is remembered.
_STARTS = tuple({start for known in _KNOWN for start in (*known.prefixes, *known.calls)})
_TELLING_LENGTH = max(map(len, (*_STARTS, *(scope for known in _KNOWN for scope in known.scopes))))

_TEMPLATED = re.compile(r"\{|(?<=:) ")
_OTHER = "other"
# How a framework that is not listed says what a span is.
_KIND_WORDS = {"kind", "type", "operation"}
_PLAIN_KINDS = frozenset({"llm", "generation", "tool", "retriever", "retrieval", "reranker", "agent", "memory"})
_FRAMES = frozenset({"chain", "workflow", "task"})
_WRITES = frozenset(
    {"embed", "embedder", "embedding", "writer", "create", "update", "upsert", "insert", "add", "delete"}
)

INSTRUMENTATIONS = frozenset({_DATABASE, _OTHER, *(known.name for known in _KNOWN)})
USER_KEYS = tuple(name for known in _KNOWN for name in known.users)


class Recognised(NamedTuple):
    """Both are fixed phrases. `call` is empty for a span that only frames others, such as a chain."""

    instrumentation: str
    call: str


def recognise(span: Span) -> Recognised | None:
    attributes = span.attributes
    if type(kept := attributes.get(attr.SCRUB_INSTRUMENTATION)) is str and kept in INSTRUMENTATIONS:
        call = attributes.get(attr.SCRUB_CALL)
        return Recognised(kept, call if type(call) is str and call in CALLS else "")
    present, shown = _signs(span)
    kinds = _kinds(span, present)
    calls = list(map(_call_of, kinds))
    # Some write a chain's input and output under the names of a model's.
    is_frame = any(kind.lower() in _FRAMES for kind in kinds)
    calls += [call for call in shown if not (is_frame and call == MODEL)]
    calls += [_call_of(span.name) for known in present if known.named_by_code]
    if any(_call_of(attributes[name]) == VECTOR_STORE for name in _DATABASE_KINDS if name in attributes):
        return Recognised(present[0].name if present else _DATABASE, VECTOR_STORE)
    call = next(filter(None, calls), "") or _plainly_named_call(span)
    return Recognised(present[0].name if present else _OTHER, call) if present or call else None


def delivers_nothing(span: Span) -> bool:
    """Whether a call only embeds or stores text, which shows it to nobody."""
    kinds = _kinds(span, _signs(span).present)
    # A search may go by embeddings: Haystack has an `InMemoryEmbeddingRetriever`, and LangSmith calls any retrieval so.
    is_search = any(_call_of(kind) in (RETRIEVER, RERANKER) for kind in kinds)
    return not is_search and any(not _WRITES.isdisjoint(words_of(kind)) for kind in kinds)


def builds_prompt(span: Span) -> bool:
    kinds = _kinds(span, _signs(span).present)
    return "prompt" in kinds or any("PromptBuilder" in name for name in (span.name, *kinds))


class _Signs(NamedTuple):
    """What the scope and the names of the attributes show, whatever the values."""

    present: tuple[_Instrumentation, ...]
    calls: tuple[str, ...]


def _signs(span: Span) -> _Signs:
    heads = {name[:_TELLING_LENGTH] for name in span.attributes if name.startswith(_STARTS)}
    return _signs_of(frozenset().union(*map(_starts_of, heads)), span.scope[:_TELLING_LENGTH])


@lru_cache(4096)
def _starts_of(name: str) -> tuple[str, ...]:
    return tuple(filter(name.startswith, _STARTS))


@lru_cache(1024)
def _signs_of(starts: frozenset[str], scope: str) -> _Signs:
    present = tuple(each for each in _KNOWN if scope.startswith(each.scopes) or not starts.isdisjoint(each.prefixes))
    return _Signs(present, tuple(call for known in present for start, call in known.calls.items() if start in starts))


def _kinds(span: Span, present: tuple[_Instrumentation, ...]) -> list[str]:
    """Of a template, the fixed beginning: the rest of `Turn {turn} for agent Retriever` is the application's."""
    kinds = (span.attributes.get(name) for known in present for name in known.kinds)
    return [_TEMPLATED.split(kind, 1)[0] for kind in kinds if type(kind) is str]


def _plainly_named_call(span: Span) -> str:
    """Such a word is common, so it counts only on a span that has an input or an output."""
    for name, value in span.attributes.items():
        is_kind = type(value) is str and len(value) < 12 and value.lower() in _PLAIN_KINDS
        if (name == "tool.name" or (is_kind and not _KIND_WORDS.isdisjoint(words_of(name)))) and any(sides_of(span)):
            return _call_of(value) if is_kind else TOOL
        # As in `agent.step.llm.input`.
        if name.endswith((".input", ".output")) and (kind := name.split(".")[-2]) in _PLAIN_KINDS:
            return _call_of(kind)
    return ""


def _call_of(kind: object) -> str:
    return _call_in(kind[:200].lower()) if type(kind) is str else ""


@lru_cache(1024)
def _call_in(words: str) -> str:
    return next((call for call, stems in _STEMS.items() if any(stem in words for stem in stems)), "")
