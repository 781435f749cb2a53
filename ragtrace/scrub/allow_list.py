"""The attributes that may be stored: ours when well formed, and of others the labels that describe code, never data."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from ragtrace.contract import attributes as attr
from ragtrace.contract.fingerprints import DIGITS, PASSAGE_PATTERN
from ragtrace.contract.tokens import Key
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import STAGES
from ragtrace.traces.conventions import FAULTS
from ragtrace.traces.conventions.calls import CALLS, CHAIN, INSTRUMENTATIONS
from ragtrace.traces.conventions.steps import ID_FIELD_PATTERN

NUMBERS = frozenset(
    {
        "gen_ai.request.max_tokens",
        "gen_ai.request.temperature",
        "gen_ai.request.top_k",
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.output_tokens",
        "http.response.status_code",
        "http.status_code",
        "llm.token_count.completion",
        "llm.token_count.prompt",
        "llm.token_count.total",
        "reranker.top_k",
        "rpc.grpc.status_code",
    }
)
# Values are identifiers from source code, so they pass by the rule for span names.
CODE_NAMES = frozenset(
    {
        "db.system",
        "db.system.name",
        "error.type",
        "exception.type",
        "gen_ai.operation.name",
        "gen_ai.provider.name",
        "gen_ai.system",
        "http.method",
        "http.request.method",
        "llm.provider",
        "openinference.span.kind",
        "rpc.method",
        "rpc.service",
        "rpc.system",
        "traceloop.span.kind",
    }
)
# Values are chosen by whoever deploys the application, such as `gpt-4o-2024-08-06` or `assistant-7d9f-x2k`.
LABELS = frozenset(
    {
        "deployment.environment",
        "deployment.environment.name",
        "embedding.model_name",
        "gen_ai.request.model",
        "gen_ai.response.model",
        "k8s.deployment.name",
        "k8s.namespace.name",
        "k8s.pod.name",
        "llm.model_name",
        "reranker.model_name",
        "service.instance.id",
        "service.namespace",
        "service.version",
        "telemetry.sdk.language",
        "telemetry.sdk.name",
        "telemetry.sdk.version",
    }
)
ROUTE = "http.route"
SERVICE = "service.name"

HTTP_METHODS = frozenset({"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"})
# The first word of a span name under the semantic conventions.
OPERATIONS = frozenset({"chat", "embeddings", "retrieval", "rerank", "text_completion", "generate_content"}) | {
    *("create_agent", "invoke_agent", "invoke_workflow", "execute_task", "execute_tool", "vector_db_retrieve"),
    *("SELECT", "INSERT", "UPDATE"),
}

MAX_LENGTH = 200

# Ids mostly have a hyphen, an at sign or a number that stands alone or is long; `BM25Retriever` and `v1` have none.
_WORD = r"[A-Za-z]++(?:[0-9]{1,2}+[A-Za-z]*+)?+"
_CODE = rf"_*+{_WORD}(?:[._:<>,]++{_WORD})*+[_>]*+"
_SEGMENT = rf"{_CODE}(?:-[a-z]++)*+|\{{[\w:.]++\}}|<[\w:]++>|:\w++|\*++"

is_code = re.compile(_CODE).fullmatch
is_label = re.compile(r"[\w.:/+-]+", re.ASCII).fullmatch
is_route = re.compile(rf"/?(?:(?:{_SEGMENT})(?:/|\Z))*+", re.ASCII).fullmatch
is_known_library = re.compile(r"(?:@(?:opentelemetry|traceloop|arizeai)|go\.opentelemetry\.io)/[a-z./-]+").fullmatch

_Check = Callable[[Any], object]

# One stand-in for all of a span's unknown `ragtrace.*` attributes, whose names could be text too.
UNKNOWN = "ragtrace.unknown"
VERDICT_RULES = f"{attr.VERDICT}.rules"
# The application chooses these, and the contract lets them be plain names.
PLAIN_NAMES = frozenset(
    {attr.CORPUS_VERSION, attr.SAMPLE_ID, attr.UNRECORDED_ROUTE, *(attr.TARGET_PREFIX + p for p in attr.TARGET_PARTS)}
)

_BY_CONTENT = f"{attr.VERDICT}.by_content"
_STAND_IN_PREFIX = "removed:"
_STAND_IN = re.compile(_STAND_IN_PREFIX + "[0-9a-f]{32}")
_STAGES = {attr.STAGE_REQUEST, attr.STAGE_CHECK, attr.STAGE_RETRIEVAL, attr.STAGE_RERANK, attr.STAGE_ANSWER}


def _text(pattern: str) -> _Check:
    matches = re.compile(pattern).fullmatch
    return lambda value: type(value) is str and matches(value)


def _one_of(choices: set[str] | frozenset[str]) -> _Check:
    return lambda value: type(value) is str and value in choices


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_flag(value: Any) -> bool:
    return type(value) is bool


def is_stand_in(value: Any) -> bool:
    return type(value) is str and _STAND_IN.fullmatch(value) is not None


class ListOf:
    """A list whose items all match a pattern that takes no line break."""

    def __init__(self, pattern: str) -> None:
        self._is_item = _text(pattern)
        self._are_items = re.compile(f"(?:(?:{pattern})\n)*+").fullmatch

    @classmethod
    def choices(cls, choices: Iterable[str]) -> "ListOf":
        return cls("|".join(map(re.escape, choices)))

    def is_well_formed(self, value: Any) -> object:
        """One match for the whole list, which may hold thousands of fingerprints."""
        if type(value) is not list:
            return False
        try:
            lines = "\n".join([*value, ""])
        except TypeError:
            return False
        return self._are_items(lines) and lines.count("\n") == len(value)

    def scrub(self, value: Any, key: Key) -> Any:
        """Well-formed items stay, so that one bad item cannot hide a leak."""
        if type(value) is not list:
            return stand_in(value, key)
        return [item if self._is_item(item) else stand_in(item, key) for item in value]


_TOKEN, _SPAN_ID = "[0-9a-f]{32}", "[0-9a-f]{16}"
_USER = f"{_TOKEN}|{attr.ANONYMOUS}|{attr.ERASED}"

SCALARS: dict[str, _Check] = {
    **dict.fromkeys((*attr.INTEGER_ATTRIBUTES, f"{_BY_CONTENT}.fingerprints", f"{_BY_CONTENT}.chunks"), _is_number),
    **dict.fromkeys(attr.BOOLEAN_ATTRIBUTES, _is_flag),
    **dict.fromkeys((attr.TENANT, attr.QUERY, attr.ANSWER, attr.SCRUB_NAME), _text(_TOKEN)),
    **dict.fromkeys((attr.STAGE, attr.FOREIGN_STAGE), _one_of(_STAGES)),
    **dict.fromkeys((attr.KEY_ID, attr.FOREIGN_KEY_ID), _text("[0-9a-f]{8}")),
    **dict.fromkeys((attr.USER, attr.FOREIGN_USER), _text(_USER)),
    **dict.fromkeys((attr.REQUEST, attr.SEQUENCE_ID), _text(_SPAN_ID)),
    attr.ACTOR: _text(f"{_TOKEN}|{attr.ERASED}"),
    attr.CHECKPOINT: _one_of(attr.CHECKPOINTS),
    attr.SCRUB_INSTRUMENTATION: _one_of(INSTRUMENTATIONS),
    attr.SCRUB_CALL: _one_of(CALLS),
    attr.FOREIGN_CALL: _one_of(CALLS | {CHAIN}),
    attr.FOREIGN_ID_FIELD: _text(ID_FIELD_PATTERN),
    attr.OUTCOME: _one_of(attr.OUTCOMES),
    attr.ACL_DECISION: _one_of(attr.DECISIONS),
    attr.ORIGIN: _one_of(attr.ORIGINS),
    attr.VERDICT: _one_of({verdict.value for verdict in Verdict}),
    UNKNOWN: is_stand_in,
}
LISTS: dict[str, ListOf] = {
    **dict.fromkeys((*attr.LIST_ATTRIBUTES, f"{attr.VERDICT}.leaked_docs", f"{_BY_CONTENT}.docs"), ListOf(_TOKEN)),
    **dict.fromkeys(attr.FINGERPRINT_ATTRIBUTES, ListOf(f"[0-9a-f]{{{DIGITS}}}")),
    **dict.fromkeys((attr.PASSAGES, attr.FOREIGN_PASSAGES, attr.FOREIGN_DIGESTS), ListOf(PASSAGE_PATTERN)),
    attr.FOREIGN_CHUNKS: ListOf(2 * _TOKEN),
    attr.AFTER: ListOf(_SPAN_ID),
    attr.AUDIENCE: ListOf(_USER),
    attr.OWNERS: ListOf(f"{_TOKEN}|{attr.ERASED}|"),
    attr.FOREIGN_FAULTS: ListOf.choices(FAULTS),
    **dict.fromkeys((f"{attr.VERDICT}.leak_stages", f"{_BY_CONTENT}.stages"), ListOf.choices(STAGES)),
}


def stand_in(value: Any, key: Key) -> str:
    """Never well formed, and equal only for equal values: damage stays damage, and copies that differ still do."""
    return value if is_stand_in(value) else _STAND_IN_PREFIX + key.digest(repr(value))


def scrub_scalar(value: Any, key: Key) -> Any:
    """For a value that failed its check. One that was not text must not become text, which a plain name accepts."""
    if type(value) is str:
        return stand_in(value, key)
    if type(value) is list and len(value) == 1 and is_stand_in(value[0]):
        return value
    return [stand_in([value], key)]
