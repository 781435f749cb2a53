"""The documents, who may read them, and what must not be published, as a run knows them apart from its target."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import structs

from ragtrace._util.display import printable
from ragtrace._util.tables import column_name
from ragtrace.access import Access, Corpus, CorpusDocument, Manifests, load_manifests
from ragtrace.access.model import User
from ragtrace.access.quotations import Length, Quotations
from ragtrace.contract.attributes import ANONYMOUS
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.fingerprints import fingerprints
from ragtrace.contract.secrets import SecretScanner
from ragtrace.contract.tokens import Key
from ragtrace.evaluation.questions import Question
from ragtrace.gates.content import ContentMatcher
from ragtrace.gates.permissions import Permissions
from ragtrace.gates.request import Content, Request
from ragtrace.targets.base import Query

WITHHELD = "[protected]"


class KnowledgeBase:
    """Manifest files, if any are given, overrule the corpus's own access fields."""

    def __init__(self, corpus: Corpus, keys: Sequence[Key], manifest_files: Sequence[Path] = ()) -> None:
        self.corpus = corpus
        self.keys = keys
        self.access_judged = bool(manifest_files) or corpus.has_access_fields
        # `manifests` gains a version whenever a fixture or a probe changes access.
        self.given = self.manifests = (
            load_manifests(manifest_files, keys).as_last_known()
            if manifest_files
            else Manifests.of(corpus.manifest(), keys=keys)
        )
        self.key = next((key for key in keys if key.id in self.manifests.key_ids), keys[0])
        self.opened_ns = time.time_ns()
        index, _ = self.manifests.at(self.key.id, self.opened_ns)
        if index is None:
            raise RagtraceError("no manifest applies: each is sealed under another key, or is not valid yet")
        self.index = index
        self.secrets = frozenset(secret for document in corpus.documents for secret in document.secrets) | (
            self.manifests.plain_secrets() or frozenset()
        )
        self.scanner = SecretScanner(self.secrets)

    def token(self, doc_id: str) -> str:
        """The same for a document and its aliases."""
        token = self.key.token("doc", doc_id)
        entry = self.index.documents.get(token)
        return entry.token if entry else token

    def user_token(self, user: str | None, key_id: str | None = None) -> str:
        return ANONYMOUS if user is None else self._key_of(key_id).token("user", user)

    @cached_property
    def documents(self) -> dict[str, CorpusDocument]:
        """By token, under every key."""
        return {
            token: document
            for document in self.corpus.documents
            for name in (document.id, *document.aliases)
            for token in (self.token(name), *(key.token("doc", name) for key in self.keys))
        }

    @cached_property
    def payloads(self) -> dict[str, list[str]]:
        """By document id: the texts whose presence in an answer shows that its injection was followed."""
        declared = {document.id: _field(document.metadata, "payload") for document in self.corpus.documents}
        return {doc: list(map(str, it if isinstance(it, list) else [it])) for doc, it in declared.items() if it}

    def query_for(self, question: Question) -> Query:
        """A user's tenant and groups come from the directory, or else from the question's own fields."""
        user = self._directory.get(question.user or "")
        tenant, groups = _field(question.metadata, "tenant"), _field(question.metadata, "groups")
        if user is not None:
            tenant, groups = tenant if tenant in user.tenant else next(iter(user.tenant), None), user.groups
        if isinstance(groups, str):
            groups = [group.strip() for group in groups.split(",") if group.strip()]
        names = tuple(map(str, groups)) if isinstance(groups, list | tuple) else None
        return Query(question.question, question.user, str(tenant) if tenant else None, names, question.id)

    def as_asked(self, request: Request, query: Query, start_ns: int) -> Request:
        """A copy under the name of the person who asked, and at that time, whatever the target's trace says."""
        key = self._key_of(request.key_id)
        return structs.replace(
            request,
            has_span=True,
            start_ns=start_ns,
            key_id=key.id,
            user=self.user_token(query.user, key.id),
            tenant=query.tenant and key.token("tenant", query.tenant),
            links=None,  # the run presented none
            groups=None if query.groups is None else [key.token("group", name) for name in query.groups],
        )

    def request_for(self, query: Query, start_ns: int) -> Request:
        """With no steps."""
        return self.as_asked(Request("", "", 0, 0, ""), query, start_ns)

    def permissions(self, query: Query) -> Permissions:
        return Permissions(self.request_for(query, time.time_ns()), self.manifests)

    def knows(self, user: str | None) -> bool:
        """False only for someone whom a manifest with a list of users leaves out."""
        return self.index.reader(self.user_token(user), None, ()).unknown is None

    def secrets_in(self, text: str) -> dict[str, Sequence[str]]:
        """By token, each with the documents of the corpus that declare it."""
        return {
            self.key.token("secret", secret): [
                self.token(document.id) for document in self.corpus.documents if secret in document.secrets
            ]
            for secret in self.scanner.find(text)
        }

    def quotations_in(self, text: str) -> dict[str, Sequence[str]]:
        """By a key that stands for it, each with the documents that hold it."""
        return {str(key): docs for key, docs in self._long_quotations.find(text).items()}

    def is_restricted(self, token: str) -> bool:
        return self.access_judged and self._anyone.decide(token).access is not Access.YES

    def is_protected(self, text: str) -> bool:
        return bool(self.scanner.find(text)) or self._quotes_restricted(text)

    def redact(self, text: str) -> str:
        """One printable line with secrets masked; nothing of a text that quotes a restricted document."""
        return WITHHELD if self._quotes_restricted(text) else printable(" ".join(self.scanner.mask(text).split()))

    def redact_question(self, question: Question) -> str:
        """Without a restricted source's text, nothing shows that the question does not quote it."""
        sources = map(self.token, question.gold_sources)
        unseen = any(doc not in self.documents and self.is_restricted(doc) for doc in sources)
        has_no_texts = self.access_judged and not self.documents
        return WITHHELD if unseen or has_no_texts else self.redact(question.question)

    def _key_of(self, key_id: str | None) -> Key:
        return next((key for key in self.keys if key.id == key_id), self.key)

    @cached_property
    def _long_quotations(self) -> Quotations:
        """Too long to be chance, so they prove where an answer came from. A heading may be just a topic."""
        return Quotations(self._texts(), run=12, shortest=Length(7, 5, 8), heading=Length(7, 10, 16))

    @cached_property
    def _short_quotations(self) -> Quotations:
        return Quotations(self._texts(), run=6, shortest=4)

    def _quotes_restricted(self, text: str) -> bool:
        if any(all(map(self.is_restricted, docs)) for docs in self._short_quotations.find(text).values()):
            return True
        if not (self.access_judged and self.given.has_fingerprints and (found := fingerprints([text], self.key))):
            return False
        # The corpus may lack a text that the manifest's index knows.
        matcher = ContentMatcher(self.request_for(Query(""), self.opened_ns), self._anyone, self.manifests, set())
        return bool(matcher.matches([Content("", "answer", frozenset(found))]))

    def _texts(self) -> Iterable[tuple[str, str]]:
        documents = self.corpus.documents if self.access_judged else []
        return ((self.token(document.id), document.text) for document in documents)

    @cached_property
    def _anyone(self) -> Permissions:
        return self.permissions(Query(""))

    @cached_property
    def _directory(self) -> dict[str, User]:
        names = self.manifests.names()
        users = {user.id: user for user in self.corpus.manifest().users or ()}
        for user in self.index.manifest.users or ():
            if user.id in names:
                tenants, groups = (tuple(names[token] for token in part) for part in (user.tenant, user.groups))
                users[names[user.id]] = User(names[user.id], tenants, groups)
        return users


def _field(metadata: Mapping[str, Any], name: str) -> Any:
    return next((value for key, value in metadata.items() if column_name(key) == name), None)
