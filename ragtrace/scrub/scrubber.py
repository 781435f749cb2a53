"""Leaves of a span only what may be stored and forwarded, without changing what the gate makes of it."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from ragtrace.access import Manifests
from ragtrace.contract import attributes as attr
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.fingerprints import Fingerprinter
from ragtrace.contract.tokens import MISSING_KEY, Key, is_token
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.foreign import known_to
from ragtrace.gates.plaintext import span_texts
from ragtrace.gates.policy import Policy
from ragtrace.gates.rulebook import load_rules
from ragtrace.scrub.allow_list import (
    LISTS,
    MAX_LENGTH,
    PLAIN_NAMES,
    ROUTE,
    SCALARS,
    UNKNOWN,
    VERDICT_RULES,
    ListOf,
    scrub_scalar,
    stand_in,
)
from ragtrace.scrub.plain_text import PlainText
from ragtrace.traces.conventions import Known, foreign_attributes
from ragtrace.traces.conventions.calls import recognise
from ragtrace.traces.formats.jaeger import clock_is_off
from ragtrace.traces.span import Attributes, Event, Link, Span

_Find = Callable[[str], set[str]]

_MAX_SERVICES = 1024
_VERDICT_NAME = re.compile(rf"verdict: (?:{'|'.join(Verdict)})(?: \((.+)\))?")


class Scrubber:
    """Thread-safe and idempotent. With a plain manifest, what is removed is first searched for its secrets."""

    def __init__(
        self,
        keys: Sequence[Key],
        *,
        manifests: Manifests | None = None,
        policy: Policy | None = None,
        keep_attributes: Collection[str] = (),
        keep_span_names: Collection[str] = (),
    ) -> None:
        if not keys:
            raise RagtraceError(MISSING_KEY)
        # As in the gate, a key that a sealed manifest knows comes first.
        self._key = next((key for key in keys if manifests and key.id in manifests.key_ids), keys[0])
        self._keys = {key.id: key for key in keys}
        self._key_of_service: dict[str, Key] = {}
        self._policy = policy or Policy()
        self._manifests = manifests
        self._keep_attributes = frozenset(name for name in keep_attributes if not name.startswith(attr.PREFIX))
        self._keep_span_names = frozenset(keep_span_names)
        self._scanner = manifests.scanner if manifests and manifests.plain_secrets() is not None else None
        self._plain = PlainText(self._scanner, manifests)
        self._rules = frozenset(load_rules(self._policy))
        self._lists = LISTS | {VERDICT_RULES: ListOf.choices(self._rules)}
        self._checks = SCALARS | dict.fromkeys(PLAIN_NAMES, self._plain.is_plain)
        self._checks |= {name: kind.is_well_formed for name, kind in self._lists.items()}

    def scrub(self, spans: Iterable[Span]) -> list[Span]:
        spans = list(spans)
        key_of_trace = self._keys_in_use(spans) if len(self._keys) > 1 else {}
        # The spans of a batch share a few resources, so each is scrubbed and searched once.
        resources: dict[int, tuple[Attributes, set[str] | None]] = {}
        # Frameworks repeat one prompt in many attributes and spans.
        known = known_to(self._manifests, self._policy)._replace(fingerprinter=cache(Fingerprinter))
        find = known.secrets
        scrubbed = []
        for span in spans:
            if id(span.resource) not in resources:
                kept = self._others(span.resource)
                lost = len(kept) < len(span.resource)
                found = _secrets_in(Span("", "", resource=span.resource), find) if lost else None
                resources[id(span.resource)] = kept, found
            resource, resource_secrets = resources[id(span.resource)]
            if resource_secrets is None and self._is_clean(span):
                scrubbed.append(span)
            else:
                key = key_of_trace.get(span.trace_id, self._key)
                scrubbed.append(self._span(span, key, known, resource, resource_secrets))
        return scrubbed

    def _is_clean(self, span: Span) -> bool:
        """Whether it is as the SDK makes it. Most spans are, and need no copy."""
        if span.attributes.get(attr.STAGE) != span.name or span.events or span.status_message:
            return False
        checks = self._checks
        for name, value in span.attributes.items():
            if name not in checks or not checks[name](value):
                return False
        for link in span.links:
            if link.attributes:
                return False
        return not span.scope or self._plain.scope(span.scope) == span.scope

    def _keys_in_use(self, spans: list[Span]) -> dict[str, Key]:
        """During a rotation, tokens need their request's key. Its span may come later: then the service's last one."""
        named = {}
        for span in spans:
            key_id = span.attributes.get(attr.KEY_ID)
            if type(key_id) is str and key_id in self._keys:
                named[span.trace_id] = self._keys[key_id]
                if len(self._key_of_service) >= _MAX_SERVICES:
                    self._key_of_service.clear()
                self._key_of_service[span.service[:MAX_LENGTH]] = self._keys[key_id]
        return {span.trace_id: self._key_of_service.get(span.service, self._key) for span in spans} | named

    def _span(
        self, span: Span, key: Key, known: Known, resource: Attributes, resource_secrets: set[str] | None
    ) -> Span:
        """`resource_secrets` is None if the resource lost nothing."""
        attributes = self._attributes(span.attributes)
        name = self._name(span, attributes.get(ROUTE))
        scope = self._plain.scope(span.scope)
        events = span.events and tuple(
            Event(self._plain.name(event.name), event.time_ns, self._others(event.attributes)) for event in span.events
        )
        links = span.links
        if links and any(link.attributes for link in links):
            links = tuple(Link(link.trace_id, link.span_id, self._others(link.attributes)) for link in links)
        lost = bool(span.status_message) or (
            (attributes, name, scope, events, links)
            != (span.attributes, span.name, span.scope, span.events, span.links)
        )
        if attr.STAGE not in attributes:
            foreign = foreign_attributes(span, key, self._policy.doc_id_field, known)
            attributes = attributes | self._attributes(foreign) if foreign else attributes
        elif not lost and resource_secrets is None:
            return span

        if name != span.name:
            attributes[attr.SCRUB_NAME] = self._key.digest(span.name)
        if lost or resource_secrets is not None:
            found = _secrets_in(replace(span, resource={}), known.secrets) if lost else set()
            self._mark(attributes, found | (resource_secrets or set()))
        scrubbed = replace(
            span,
            name=name,
            attributes=attributes,
            resource=resource,
            status_message="",
            scope=scope,
            events=events,
            links=links,
        )
        if lost:
            attributes |= _lost_marks(span, scrubbed)
        return scrubbed

    def _attributes(self, attributes: Attributes) -> Attributes:
        kept: Attributes = {}
        unknown = []
        for name, value in attributes.items():
            if check := self._checks.get(name):
                if not check(value):
                    value = (self._lists[name].scrub if name in self._lists else scrub_scalar)(value, self._key)
                kept[name] = value
            elif name.startswith(attr.PREFIX):
                unknown.append(repr((name, value)))
            elif self._allows(name, value):
                kept[name] = value
        if unknown:
            kept[UNKNOWN] = stand_in([kept.get(UNKNOWN), sorted(unknown)], self._key)
        return kept

    def _others(self, attributes: Attributes) -> Attributes:
        return {name: value for name, value in attributes.items() if self._allows(name, value)}

    def _allows(self, name: str, value: Any) -> bool:
        if name in self._keep_attributes:
            return not any(map(self._plain.holds_secret, span_texts(Span("", "", attributes={name: value}))))
        return self._plain.allows(name, value)

    def _name(self, span: Span, route: Any) -> str:
        name = self._plain.name(span.name, route)
        if name == span.name:
            return name
        verdict = _VERDICT_NAME.fullmatch(span.name)
        if verdict and self._rules.issuperset(verdict[1].split(", ") if verdict[1] else ()):
            return span.name
        listed = span.name in self._keep_span_names or span.name in self._policy.for_service(span.service).acl_spans
        return span.name if listed and not self._plain.holds_secret(span.name) else name

    def _mark(self, attributes: Attributes, secrets: set[str]) -> None:
        """Adds to what an earlier collector found. Text that it removed unsearched stays unsearched."""
        attributes[attr.SCRUB_SCANNED] = self._scanner is not None and attributes.get(attr.SCRUB_SCANNED, True) is True
        earlier = attributes.get(attr.SCRUB_SECRETS)
        tokens = {key.token("secret", secret) for secret in secrets for key in self._keys.values()}
        attributes[attr.SCRUB_SECRETS] = sorted(
            tokens.union(filter(is_token, earlier if type(earlier) is list else ()))
        )


def _lost_marks(span: Span, scrubbed: Span) -> Attributes:
    """What the gate would have made of the text that is gone."""
    marks: Attributes = {attr.SCRUB_CLOCK_OFF: True} if clock_is_off(span) else {}
    if (known := recognise(span)) and known != recognise(scrubbed):
        marks[attr.SCRUB_INSTRUMENTATION] = known.instrumentation
        if known.call:
            marks[attr.SCRUB_CALL] = known.call
    return marks


def _secrets_in(span: Span, find: _Find | None) -> set[str]:
    return set().union(*map(find, span_texts(span))) if find else set()
