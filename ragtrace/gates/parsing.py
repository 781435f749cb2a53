"""Turns a span of ours into a request or a step. A value that does not fit is noted as damage, and reads as absent."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, field

from ragtrace.contract import attributes as attr
from ragtrace.contract.fingerprints import DIGITS, PASSAGE_PATTERN
from ragtrace.gates.request import NO_TOKENS, STAGE_OF_STEP, Content, Damage, Request, Step
from ragtrace.traces.conventions.steps import ID_FIELD_PATTERN
from ragtrace.traces.coverage import LARGEST_NUMBER
from ragtrace.traces.span import Attributes, Span

_SET_ATTRIBUTE = (
    "With the SDK, the application's log says what could not be recorded, in a line that starts with `ragtrace:`. "
    "Without it, set the attribute as docs/contract.md describes."
)
RAISE_LIMITS = "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT in the application, and any limit in its exporter or backend."
FIND_CUT = (
    "With the SDK, look in the application's log for a chunk that had no document id. "
    "Otherwise raise the limit that cut the list, in the exporter or the backend."
)

# Their digits are checked for a whole span at once, in a third of the time that a pattern for each takes.
Token = Annotated[str, Meta(min_length=32, max_length=32)]
KeyId = Annotated[str, Meta(min_length=8, max_length=8)]
SequenceId = Annotated[str, Meta(min_length=16, max_length=16)]
Fingerprint = Annotated[str, Meta(min_length=DIGITS, max_length=DIGITS)]
Passage = Annotated[str, Meta(pattern=f"^{PASSAGE_PATTERN}$")]
Count = Annotated[int, Meta(ge=0)]
HoldingStage = Literal["documents_retrieved", "documents_reranked"]

RECORD_DOCUMENTS = "Pass the step's chunks to the SDK, with `doc_id=` if it cannot find their document ids."

# A span that has one of these is ours even if it lost its stage.
_TELLING_ATTRIBUTES = frozenset({attr.REQUEST, attr.DOCS, attr.ACL_DECISION, attr.STEPS})
_HEX_OR_ZERO = bytes(byte if byte in b"0123456789abcdef" else 0 for byte in range(256))


def are_hex(digits: str) -> bool:
    return digits.isascii() and 0 not in digits.encode().translate(_HEX_OR_ZERO)


def _user_digits(user: str | None) -> str:
    """Text that is no hex if the user is of a wrong length."""
    return "" if user is None or user in (attr.ANONYMOUS, attr.ERASED) else user if len(user) == 32 else "?"


def _named(name: str) -> Any:
    return field(default=None, name=name)


class RequestFields(msgspec.Struct, gc=False):
    schema: Count | None = _named(attr.SCHEMA)
    key_id: KeyId | None = _named(attr.KEY_ID)
    user: str | None = _named(attr.USER)
    steps: Count | None = _named(attr.STEPS)
    query: Token | None = _named(attr.QUERY)
    outcome: Literal["ok", "error", "cancelled", "rejected"] | None = _named(attr.OUTCOME)
    tenant: Token | None = _named(attr.TENANT)
    groups: list[Token] | None = _named(attr.GROUPS)
    query_secrets: list[Token] | None = _named(attr.QUERY_SECRETS)
    corpus_version: str | None = _named(attr.CORPUS_VERSION)
    sample_id: str | None = _named(attr.SAMPLE_ID)
    sequence: SequenceId | None = _named(attr.SEQUENCE_ID)
    number: Annotated[int, Meta(ge=1, le=LARGEST_NUMBER)] | None = _named(attr.SEQUENCE_NUMBER)
    previous_end: Count | None = _named(attr.SEQUENCE_PREVIOUS_END)
    sampled: bool | None = _named(attr.SEQUENCE_SAMPLED)
    actor: Annotated[str, Meta(pattern=f"^([0-9a-f]{{32}}|{attr.ERASED})$")] | None = _named(attr.ACTOR)
    links: list[Token] | None = _named(attr.LINKS)
    audience: list[str] | None = _named(attr.AUDIENCE)
    audience_groups: list[Token] | None = _named(attr.AUDIENCE_GROUPS)
    fingerprints: frozenset[Fingerprint] | None = _named(attr.QUERY_FINGERPRINTS)

    def digits(self) -> str:
        listed = self.sequence or ""
        if self.groups or self.query_secrets or self.fingerprints:
            listed += "".join([*(self.groups or ()), *(self.query_secrets or ()), *(self.fingerprints or ())])
        if self.actor or self.links or self.audience or self.audience_groups:
            users = map(_user_digits, self.audience or ())
            listed += "".join([_user_digits(self.actor), *(self.links or ()), *users, *(self.audience_groups or ())])
        return f"{_user_digits(self.user)}{self.key_id or ''}{self.query or ''}{self.tenant or ''}{listed}"


class StepFields(msgspec.Struct, gc=False):
    """Span ids need no pattern: a malformed one names no span, and that is damage too."""

    stage: Literal[HoldingStage, "acl_checked", "answer_generated"] | None = _named(attr.STAGE)
    request: str | None = _named(attr.REQUEST)
    after: tuple[str, ...] | None = _named(attr.AFTER)
    docs: list[Token] | None = _named(attr.DOCS)
    count: Count | None = _named(attr.COUNT)
    cited: frozenset[Token] | None = _named(attr.CITED)
    refused: bool | None = _named(attr.REFUSED)
    answer: Token | None = _named(attr.ANSWER)
    secrets: frozenset[Token] | None = _named(attr.ANSWER_SECRETS)
    decision: Literal["allow", "deny", "error"] | None = _named(attr.ACL_DECISION)
    allowed: frozenset[Token] | None = _named(attr.ACL_ALLOWED)
    denied: frozenset[Token] | None = _named(attr.ACL_DENIED)
    cached: bool | None = _named(attr.ACL_CACHED)
    digests: list[Token] | None = _named(attr.DIGESTS)
    origin: Literal["index", "cache", "tool", "history", "public", "external"] | None = _named(attr.ORIGIN)
    content: bool | None = _named(attr.CONTENT)
    excluded: frozenset[Token] | None = _named(attr.EXCLUDED)
    owners: list[str] | None = _named(attr.OWNERS)
    passages: list[Passage] | None = _named(attr.PASSAGES)
    fingerprints: frozenset[Fingerprint] | None = _named(attr.FINGERPRINTS)
    of_prompt: frozenset[Fingerprint] | None = _named(attr.PROMPT_FINGERPRINTS)
    of_answer: frozenset[Fingerprint] | None = _named(attr.ANSWER_FINGERPRINTS)

    def digits(self) -> str:
        digits = self.answer or ""
        for tokens in (self.docs, self.cited, self.secrets, self.allowed, self.denied, self.digests, self.excluded):
            if tokens:
                digits += "".join(tokens)
        if self.fingerprints or self.of_prompt or self.of_answer:
            digits += "".join([*(self.fingerprints or ()), *(self.of_prompt or ()), *(self.of_answer or ())])
        if self.owners:
            digits += "".join(owner if len(owner) in (0, 32) else "?" for owner in self.owners if owner != attr.ERASED)
        return digits


class ForeignFields(msgspec.Struct, gc=False):
    stage: HoldingStage | None = _named(attr.FOREIGN_STAGE)
    docs: list[Token] | None = _named(attr.FOREIGN_DOCS)
    user: str | None = _named(attr.FOREIGN_USER)
    key_id: KeyId | None = _named(attr.FOREIGN_KEY_ID)
    faults: list[str] | None = _named(attr.FOREIGN_FAULTS)
    passages: list[Passage] | None = _named(attr.FOREIGN_PASSAGES)
    id_field: Annotated[str, Meta(pattern=f"^{ID_FIELD_PATTERN}$")] | None = _named(attr.FOREIGN_ID_FIELD)

    def digits(self) -> str:
        return "".join([_user_digits(self.user), self.key_id or "", *(self.docs or ())])


class ForeignTextFields(msgspec.Struct, gc=False):
    query: frozenset[Fingerprint] | None = _named(attr.FOREIGN_FINGERPRINTS["query"])
    result: frozenset[Fingerprint] | None = _named(attr.FOREIGN_FINGERPRINTS["result"])
    prompt: frozenset[Fingerprint] | None = _named(attr.FOREIGN_FINGERPRINTS["prompt"])
    answer: frozenset[Fingerprint] | None = _named(attr.FOREIGN_FINGERPRINTS["answer"])
    query_secrets: frozenset[Token] | None = _named(attr.FOREIGN_SECRETS["query"])
    result_secrets: frozenset[Token] | None = _named(attr.FOREIGN_SECRETS["result"])
    prompt_secrets: frozenset[Token] | None = _named(attr.FOREIGN_SECRETS["prompt"])
    answer_secrets: frozenset[Token] | None = _named(attr.FOREIGN_SECRETS["answer"])
    digests: frozenset[Passage] | None = _named(attr.FOREIGN_DIGESTS)
    prompt_docs: frozenset[Token] | None = _named(attr.FOREIGN_PROMPT_DOCS)
    chunks: frozenset[Annotated[str, Meta(min_length=64, max_length=64)]] | None = _named(attr.FOREIGN_CHUNKS)

    def digits(self) -> str:
        return "".join(item for items in msgspec.structs.astuple(self) for item in items or ())


Fields = TypeVar("Fields", RequestFields, StepFields, ForeignFields, ForeignTextFields)

_LIST_OF_LENGTH = {name + attr.LENGTH_SUFFIX: name for name in attr.LIST_ATTRIBUTES}
_LENGTHS = frozenset(_LIST_OF_LENGTH)


def read_fields(span: Span, kind: type[Fields], damage: list[Damage]) -> Fields:
    attributes = span.attributes
    if span.dropped_attributes:
        damage.append(Damage(span.span_id, "a span lost some attributes to a limit", RAISE_LIMITS))
    if not _LENGTHS.isdisjoint(attributes):
        for length_name in _LENGTHS.intersection(attributes):
            name = _LIST_OF_LENGTH[length_name]
            if name in kind.__struct_encode_fields__ or not name.startswith(attr.FOREIGN_PREFIX):
                _check_length(span, name, length_name, damage)
    if None not in attributes.values():
        try:
            fields = msgspec.convert(attributes, kind)
            if are_hex(fields.digits()):
                return fields
        except msgspec.ValidationError:
            pass
    return msgspec.convert(_well_formed(span, kind, damage), kind)


def require(span: Span, names: tuple[str, ...], damage: list[Damage]) -> None:
    damage += [
        Damage(span.span_id, f"a span lacks the required attribute {name}", _SET_ATTRIBUTE)
        for name in names
        if name not in span.attributes
    ]


def _check_length(span: Span, name: str, length_name: str, damage: list[Damage]) -> None:
    value, length = span.attributes.get(name), span.attributes[length_name]
    if type(value) is not list or type(length) is bool or len(value) != length:
        cause = f"the list {name} does not have as many items as {length_name} says"
        damage.append(Damage(span.span_id, cause, FIND_CUT))


def _well_formed(span: Span, kind: type[Fields], damage: list[Damage]) -> Attributes:
    """A list keeps its well-formed items, so that damage cannot hide a leak."""
    kept: Attributes = {}
    for name in span.attributes.keys() & kind.__struct_encode_fields__:
        value = span.attributes[name]
        if type(value) is float and value.is_integer():
            value = int(value)  # JavaScript has one kind of number
        if _fits(name, value, kind):
            kept[name] = value
            continue
        damage.append(Damage(span.span_id, f"the attribute {name} is of the wrong type or form", _SET_ATTRIBUTE))
        if type(value) is list and name in attr.LIST_ATTRIBUTES:
            kept[name] = [item for item in value if _fits(name, [item], kind)]
    return kept


def _fits(name: str, value: object, kind: type[Fields]) -> bool:
    try:
        return value is not None and are_hex(msgspec.convert({name: value}, kind).digits())
    except msgspec.ValidationError:
        return False


def is_ours(span: Span) -> bool:
    return attr.STAGE in span.attributes or not _TELLING_ATTRIBUTES.isdisjoint(span.attributes)


def parse_request(span: Span) -> Request:
    damage: list[Damage] = []
    fields = read_fields(span, RequestFields, damage)
    if None in (fields.schema, fields.key_id, fields.user, fields.steps):
        require(span, (attr.SCHEMA, attr.KEY_ID, attr.USER, attr.STEPS), damage)
    return request_of(span, fields, damage)


def request_of(span: Span, fields: RequestFields, damage: list[Damage]) -> Request:
    # By position, which is several times quicker than by name.
    return Request(
        span.trace_id,
        span.span_id,
        span.start_ns,
        span.end_ns,
        span.service,
        damage,
        fields.schema,
        fields.key_id,
        fields.user,
        fields.tenant,
        fields.groups,
        fields.outcome or "ok",
        fields.steps,
        fields.query,
        frozenset(fields.query_secrets) if fields.query_secrets else NO_TOKENS,
        fields.corpus_version,
        fields.sample_id,
        fields.sequence is not None and fields.number is not None,
        fields.actor,
        fields.links,
        fields.audience,
        fields.audience_groups,
        fields.fingerprints or NO_TOKENS,
        any(attr.QUERY_FINGERPRINTS in each.cause for each in damage) if damage else False,
    )


def parse_step(span: Span, request: Request) -> Step:
    """Its text and its damage go to the request."""
    fields = read_fields(span, StepFields, request.damage)
    stage = fields.stage
    step = Step(span.span_id, stage or "", span.start_ns, span.end_ns, fields.after)
    if stage == attr.STAGE_CHECK:
        step.decision = fields.decision
        if fields.decision is None:
            require(span, (attr.ACL_DECISION,), request.damage)
        if fields.allowed is not None or fields.denied:
            step.allowed, step.denied = fields.allowed, fields.denied or NO_TOKENS
        return step
    if stage is None:
        require(span, (attr.STAGE,), request.damage)
        return step

    docs = step.ranked = fields.docs
    if docs:
        step.docs = frozenset(docs)
    if docs is None or len(docs) != fields.count:
        _explain_documents(span, stage, request.damage)
    if stage == attr.STAGE_ANSWER:
        step.cited, step.refused, step.secrets = fields.cited or NO_TOKENS, fields.refused, fields.secrets
    elif stage == attr.STAGE_RETRIEVAL:
        if fields.origin or fields.excluded or fields.content is False:
            step.origin, step.content = fields.origin or "index", fields.content is not False
            step.excluded = fields.excluded or NO_TOKENS
        if docs is not None and not (fields.digests is fields.owners is None):
            _add_parallel_lists(step, span, fields, docs, request.damage)
    if fields.passages is not None or not (fields.fingerprints is fields.of_prompt is fields.of_answer is None):
        step.passages = fields.passages
        request.contents += _contents(step, fields)
    return step


def _add_parallel_lists(step: Step, span: Span, fields: StepFields, docs: list[str], damage: list[Damage]) -> None:
    if fields.digests is not None and _is_parallel(span, attr.DIGESTS, fields.digests, docs, damage):
        step.digests = fields.digests
    if fields.owners is not None and _is_parallel(span, attr.OWNERS, fields.owners, docs, damage):
        step.owners = [pair for pair in zip(docs, fields.owners, strict=True) if pair[1]]


def _contents(step: Step, fields: StepFields) -> Iterator[Content]:
    """Of the chunks that it held, then of the prompt and the answer."""
    stage = STAGE_OF_STEP[step.stage]
    if fields.fingerprints is not None or step.passages:
        passages = frozenset(step.passages or ())
        yield Content(
            step.span_id, stage, fields.fingerprints or NO_TOKENS, passages, origin=step.origin, is_of_chunks=True
        )
    for stage, found in (("prompt", fields.of_prompt), ("answer", fields.of_answer)):
        if found is not None:
            yield Content(step.span_id, stage, found)


def _is_parallel(span: Span, name: str, values: list[str], docs: list[str], damage: list[Damage]) -> bool:
    if len(values) == len(docs) == len(span.attributes[attr.DOCS]):
        return True
    cause = f"the list {name} does not have one item for each in {attr.DOCS}"
    damage.append(Damage(span.span_id, cause, _SET_ATTRIBUTE))
    return False


def _explain_documents(span: Span, stage: str, damage: list[Damage]) -> None:
    if attr.DOCS not in span.attributes:
        damage.append(Damage(span.span_id, f"the step {stage} did not record its documents", RECORD_DOCUMENTS))
    elif attr.COUNT in span.attributes:
        _check_length(span, attr.DOCS, attr.COUNT, damage)
    else:
        require(span, (attr.COUNT,), damage)
