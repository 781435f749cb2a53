"""Spans of other instrumentation, read as steps and text, and turned into tokens and fingerprints."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import NamedTuple

from ragtrace.contract import attributes as names
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.fingerprints import Fingerprinter, put_bounded
from ragtrace.contract.tokens import KEY_VARIABLE, Key
from ragtrace.traces.conventions.calls import USER_KEYS, delivers_nothing, recognise
from ragtrace.traces.conventions.reading import SpanReading, read_span
from ragtrace.traces.conventions.steps import (
    DROPPED,
    NO_ID,
    TWO_USERS,
    Convention,
    ForeignStep,
    as_name,
    is_blank,
    parsed,
)
from ragtrace.traces.conventions.steps import FAULTS as FAULTS
from ragtrace.traces.span import STATUS_ERROR, Attributes, Span

# Each has a `CONVENTION`. Of several that read one span, the first gives its stage and its user.
_MODULES = (
    "openinference",
    "openllmetry",
    "genai",
)

_CONVENTIONS: list[Convention] = [import_module(f"{__name__}.{name}").CONVENTION for name in _MODULES]
_USER_KEYS = tuple(dict.fromkeys([*(key for each in _CONVENTIONS for key in each.user_keys), *USER_KEYS]))
_NEEDS_KEY = (
    "these traces have spans of other instrumentation, whose documents and users stand in clear. "
    f"Set {KEY_VARIABLE}: to the key that sealed the manifest, or else to any from `ragtrace keygen`."
)


class Known(NamedTuple):
    """What the manifests and the policy add: whether a token is a listed document's, and the secrets in a text."""

    lists: Callable[[str], bool] = lambda token: False
    secrets: Callable[[str], set[str]] | None = None
    user_attribute: str | None = None
    wants_fingerprints: bool = False
    fingerprinter: Callable[[Key], Fingerprinter] = Fingerprinter  # the spans of a batch may share one


_NOTHING_KNOWN = Known()
_NOTHING_READ = SpanReading(None)


def foreign_attributes(
    span: Span, key: Key | None, doc_id_field: str = "doc_id", known: Known = _NOTHING_KNOWN
) -> Attributes:
    """The `ragtrace.foreign.*` attributes of one span: its own if it was scrubbed before, empty if it says nothing."""
    attributes = span.attributes
    if own := {name: value for name, value in attributes.items() if name.startswith(names.FOREIGN_PREFIX)}:
        return own
    step = _step(span, doc_id_field)
    if known.wants_fingerprints and key is None and _may_have_text(span):
        raise RagtraceError(_NEEDS_KEY)
    reading = read_span(span, step, doc_id_field, partial(_is_listed, key, known)) if key else SpanReading(step)
    named = list(_users(attributes, known.user_attribute))
    users = [user for user in named if user]
    # An unusable name beside a usable one may be another user's.
    faults = {TWO_USERS} if len(set(named)) > 1 else set()
    result = _content(reading, key, known) if key and reading != _NOTHING_READ else {}
    if step := reading.step:
        result[names.FOREIGN_STAGE] = step.stage
        faults |= step.faults | ({NO_ID} if step.passages and not key else set())
        if step.docs is not None:
            result[names.FOREIGN_DOCS] = [_required(key).token("doc", doc) for doc in step.docs]
    if users and (key or step):
        is_anonymous = users[0] == names.ANONYMOUS
        result[names.FOREIGN_USER] = names.ANONYMOUS if is_anonymous else _required(key).token("user", users[0])
    if key and not {names.FOREIGN_CALL, names.FOREIGN_STAGE, names.FOREIGN_BY_SHAPE}.issuperset(result):
        result[names.FOREIGN_KEY_ID] = key.id
    if faults and result:
        result[names.FOREIGN_FAULTS] = sorted(faults)
    return result


def _is_listed(key: Key, known: Known, name: str) -> bool:
    return known.lists(key.token("doc", name))


def _required(key: Key | None) -> Key:
    if key is None:
        raise RagtraceError(_NEEDS_KEY)
    return key


def _may_have_text(span: Span) -> bool:
    """Whether it is a call whose text would be checked, and which no collector has scrubbed."""
    seen = recognise(span)
    return bool(seen and seen.call) and names.SCRUB_SCANNED not in span.attributes and not delivers_nothing(span)


def _users(attributes: Attributes, user_attribute: str | None) -> Iterable[str | None]:
    for name in (user_attribute,) if user_attribute else _USER_KEYS:
        if (value := attributes.get(name)) is None:
            continue
        # MLflow writes every value as JSON.
        if type(value) is str and value.startswith('"') and any(it.startswith("mlflow.") for it in attributes):
            value = parsed(value)
        if not is_blank(value):
            yield as_name(value)


def _content(reading: SpanReading, key: Key, known: Known) -> Attributes:
    doc, fingerprinter = partial(key.token, "doc"), known.fingerprinter(key)
    result: Attributes = {}
    lists = {
        names.FOREIGN_DIGESTS: sorted(set(map(fingerprinter.passage, reading.whole_texts))),
        names.FOREIGN_CHUNKS: sorted({doc(chunk) + doc(owner) for chunk, owner in reading.chunks}),
        names.FOREIGN_PROMPT_DOCS: sorted(map(doc, reading.prompt_docs)),
        names.FOREIGN_PASSAGES: list(map(fingerprinter.passage, reading.step.passages)) if reading.step else [],
    }
    for name, texts in reading.texts.items():
        if known.secrets:
            secrets = set().union(*map(known.secrets, texts))
            lists[names.FOREIGN_SECRETS[name]] = sorted(key.token("secret", secret) for secret in secrets)
        # An empty list says that a call's text was checked.
        found = fingerprinter.fingerprints(texts) if known.wants_fingerprints else None
        if found or (found is not None and reading.call):
            put_bounded(result, names.FOREIGN_FINGERPRINTS[name], found)
    if reading.is_query_cut and known.wants_fingerprints:
        # What is lost of the question counts as one more, so the list is seen to be cut.
        name = names.FOREIGN_FINGERPRINTS["query"]
        result[name + names.LENGTH_SUFFIX] = len(result.setdefault(name, [])) + 1
    for name, values in lists.items():
        if values:
            put_bounded(result, name, values)
    marks = {
        names.FOREIGN_CALL: reading.call,
        names.FOREIGN_BY_SHAPE: reading.is_by_shape,
        names.FOREIGN_TEXT_CUT: reading.is_cut,
        names.FOREIGN_ID_FIELD: reading.id_field,
    }
    return result | {name: value for name, value in marks.items() if value}


def _step(span: Span, doc_id_field: str) -> ForeignStep | None:
    found = [step for each in _CONVENTIONS if (step := each.read(span.attributes, doc_id_field))]
    if not found:
        return None
    # A span may follow two conventions at once.
    step, *others = found
    for other in others:
        step.faults |= other.faults
        step.passages += other.passages
        if other.docs is not None:
            step.docs = list(dict.fromkeys([*(step.docs or ()), *other.docs]))
    if span.dropped_attributes:
        step.faults.add(DROPPED)
    if step.docs is None and not step.faults and span.status == STATUS_ERROR and step.stage == names.STAGE_RETRIEVAL:
        step.docs = []
    return step
