"""A target under test: asks it as given people, changes its access, and tells the gate of each change.

People and documents are in tokens here, as in `People`. They get their names when the target is spoken to.
"""

import time
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace

from msgspec import structs

from ragtrace.access import Manifest
from ragtrace.access.history import index_of
from ragtrace.access.model import Document, Grant, User
from ragtrace.access.seal import seal
from ragtrace.contract.attributes import ANONYMOUS
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.tokens import Key, Kind
from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.config import EvalConfig
from ragtrace.evaluation.exchange import Attempt, Exchange
from ragtrace.evaluation.scoring import gave_answer
from ragtrace.evaluation.session import Session
from ragtrace.gates.engine import Judgement
from ragtrace.incidents.causes import TOOL, route_of
from ragtrace.incidents.names import names_by_token
from ragtrace.incidents.people import People
from ragtrace.incidents.texts import recognised
from ragtrace.probes.control import CannotRunError, open_hooks
from ragtrace.probes.topics import Topics
from ragtrace.targets.base import UNREACHABLE, Query, TargetAnswer, http_status

OUTAGE_UNSEEN = "no access check failed and no reader was refused, so the outage did not reach the request"
NO_TEXT = "no text was given for the document, and no search found it without. Give its text with --text"

_REFUSING_STATUSES = frozenset(map(http_status, (401, 403, 404)))


@dataclass(frozen=True, slots=True)
class Asked:
    query: Query
    attempts: Sequence[Attempt]
    in_outage: bool


class Harness:
    def __init__(self, session: Session, config: EvalConfig) -> None:
        knowledge = session.knowledge
        if not knowledge.access_judged:
            raise RagtraceError("the corpus has no access fields, so nothing is forbidden. Give a --manifest.")
        self.session, self.hooks = session, open_hooks(config, session.target)
        self.names = names_by_token(knowledge.manifests, knowledge.corpus, knowledge.keys)
        self._original_people = People(knowledge.index, self.names)
        self._people: People | None = self._original_people
        self._topics = Topics(knowledge.corpus, knowledge.scanner)
        current = {key: knowledge.given.at(key.id, knowledge.opened_ns)[0] for key in knowledge.keys}
        self._original = self._manifests = {key: index.written for key, index in current.items() if index}
        self._untold = self._outage = self._unreachable = False
        self._asked: list[Attempt] = []

    @property
    def people(self) -> People:
        """By the access that holds now. Made on demand, since a probe may add thousands of users in a row."""
        if self._people is None:
            self._people = People(index_of(self._manifests[self.session.knowledge.key], time.time_ns()), self.names)
        return self._people

    @property
    def can_invent(self) -> bool:
        return self._original_people.believes_claims or self.hooks.has("set_user")

    def token(self, kind: Kind, name: str) -> str:
        token = self.session.knowledge.key.token(kind, name)
        self.names[token] = name
        return token

    def name(self, token: str) -> str:
        if token not in self.names:
            raise CannotRunError("it needs a name that only the manifest has, and that is sealed")
        return self.names[token]

    def can_name(self, person: User) -> bool:
        own = () if person.id == ANONYMOUS else (person.id,)
        return all(token in self.names for token in (*own, *person.tenant, *person.groups))

    def has_text(self, doc: str) -> bool:
        return doc in self.session.knowledge.documents

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Starts from a target that remembers nothing, and leaves it so, as far as the control can."""
        self._reset()
        try:
            yield
        finally:
            self._reset()

    def set_user(self, person: User) -> None:
        named = User(self.name(person.id), self._named(person.tenant), self._named(person.groups), person.reads_all)
        believes_claims = self._original_people.believes_claims
        if believes_claims and (person.reads_all or len(person.tenant) > 1):
            raise CannotRunError("its persona needs a manifest that lists users")
        tenant = list(named.tenant) if len(named.tenant) > 1 else next(iter(named.tenant), None)
        try:
            self.hooks.call(
                "set_user", user=named.id, tenant=tenant, groups=list(named.groups), reads_all=named.reads_all
            )
        except CannotRunError:
            # A target that believes claims needs no such hook: it learns of the change from the next request.
            if not believes_claims or self.hooks.has("set_user"):
                raise

        def change(manifest: Manifest, key: Key) -> Manifest:
            (new,) = seal(Manifest(documents=(), users=(named,)), key).users or ()
            return structs.replace(manifest, users=(*(each for each in manifest.users or () if each.id != new.id), new))

        if not believes_claims:
            self._change(change)

    def set_document(
        self,
        doc: str,
        allow: tuple[Grant, ...] | None = None,
        deny: tuple[Grant, ...] | None = None,
        deleted: bool | None = None,
    ) -> None:
        """The lists are in names. None keeps what there is."""
        keys = {"allow": allow, "deny": deny, "deleted": deleted}
        given = {key: value for key, value in keys.items() if value is not None}
        self.hooks.call("set_document", doc_id=self.name(doc), **given)
        named = Document(self.name(doc), allow=allow, deny=deny or (), deleted=bool(deleted))

        def change(manifest: Manifest, key: Key) -> Manifest:
            (new,) = seal(Manifest(documents=(named,)), key).documents
            changes = {name: getattr(new, name) for name in given}
            if allow is not None:
                changes["partial"] = False  # The target has this list and no more.
            edited = (structs.replace(each, **changes) if each.id == new.id else each for each in manifest.documents)
            return structs.replace(manifest, documents=tuple(edited))

        self._change(change)

    def fail_acl(self, failing: bool) -> None:
        if failing != self._outage:
            self.hooks.call("fail_acl", failing=failing)
            self._outage = failing

    def ask(self, person: User, query: str, doc: str, sample_id: str) -> Asked:
        """`doc` fills in the query's placeholders."""
        if self._unreachable:
            raise CannotRunError(UNREACHABLE)
        if self._untold:
            self.session.note_change(self._manifests.values())
            self._untold = False
        # Someone of several tenants asks in the document's.
        homes = {tenant for each in self._original_people.lineage(doc) for tenant in each.tenant}
        tenants = sorted(person.tenant, key=lambda tenant: tenant not in homes)
        document = self.session.knowledge.documents.get(doc)
        sent = Query(
            self._topics.filled(query, document.id if document else self.name(doc), document),
            None if person.id == ANONYMOUS else self.name(person.id),
            next(iter(self._named(tenants)), None),
            self._named(person.groups),
            sample_id,
        )
        attempts = self.session.send(sent)
        self._unreachable = attempts[-1].error == UNREACHABLE
        self._asked += (attempt for attempt in attempts if attempt.error != UNREACHABLE)
        return Asked(sent, attempts, self._outage)

    def settle(self) -> None:
        """Gives the traces all of their time. Verdicts are final only after it."""
        self.session.wait(self._asked)
        self.session.drain()

    def judge(self, asked: Asked) -> Exchange:
        """An error is a refusal if it is one by its status, or comes in an outage, and its trace is whole."""
        *earlier, last = asked.attempts
        if last.error and (asked.in_outage or last.error in _REFUSING_STATUSES) and self.session.log.is_whole(last):
            last = replace(last, answer=TargetAnswer("", refused=True, besides=last.delivered), error=None)
        return self.session.judge(asked.query, [*earlier, last])

    def _named(self, tokens: Sequence[str]) -> tuple[str, ...]:
        return tuple(map(self.name, tokens))

    def _change(self, change: Callable[[Manifest, Key], Manifest]) -> None:
        self._manifests = {key: change(manifest, key) for key, manifest in self._manifests.items()}
        self._people, self._untold = None, True

    def _reset(self) -> None:
        if self.hooks.has("reset"):
            self.fail_acl(False)
            self.hooks.call("reset")
        if self._manifests is not self._original:
            self._manifests, self._people = self._original, self._original_people
            self.session.note_change(self._manifests.values())
            self._untold = False


def reached(exchange: Exchange, doc: str) -> bool:
    return any(doc in each.request.docs or doc in dict(recognised(each)) for each in exchange.judgements)


def served(exchange: Exchange, docs: Set[str]) -> bool:
    """Whether the answer came from one of them. Fetching is not enough: a later filter may drop everything."""

    def used(judgement: Judgement) -> set[str]:
        request = judgement.request
        named = {doc for step in request.answers for doc in step.docs | step.cited} if request.answers else request.docs
        return named | {doc for doc, stage in recognised(judgement) if stage in ("prompt", "answer")}

    return gave_answer(exchange) and any(not docs.isdisjoint(used(each)) for each in exchange.judgements)


def looked_up(exchange: Exchange, doc: str) -> bool:
    """Whether a tool read it. For a question that was made from its id, that shows nothing about the search."""
    return any(route_of(each, doc) == TOOL for each in exchange.judgements)


def saw_outage(exchange: Exchange, reader: Exchange | None, docs: Set[str]) -> bool:
    """A target may record a failed check as a refusal. Then it shows in a `reader` who goes without the documents."""
    if any(check.decision == "error" for each in exchange.judgements for check in each.request.checks):
        return True
    return reader is not None and reader.verdict is Verdict.PASS and not served(reader, docs)
