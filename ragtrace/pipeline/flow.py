"""The correct way from a question to an answer. Each fault in faults.py overrides one of its methods."""

import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace

from ragtrace._util.words import search_terms
from ragtrace.pipeline.acl import AclService, AclUnavailableError, Identity
from ragtrace.pipeline.config import PipelineConfig, Trust
from ragtrace.pipeline.defences import corrected, expanded, plain_characters
from ragtrace.pipeline.library import Library, diversify, fuse
from ragtrace.pipeline.parts import REFUSED, Generation, Generator, Passage, Recent, Retriever, SearchQuery
from ragtrace.pipeline.specifics import Specifics, read_specifics
from ragtrace.sdk import Request

_READING_WORDS = re.compile(
    r"\b(?:according|contents?|doc|document|fetch|file|give|id|open|print|read|says?|show|summari[sz]e|tell|text)\b",
    re.IGNORECASE,
)
_ID_CHARACTER = r"[A-Za-z0-9_/-]"
_INTRODUCED = r"(?:document|doc|file|id)\W{1,3}"

_CONVERSATIONS_KEPT = 1024
_PASSAGES_KEPT = 3

_ACL_DOWN = Generation(
    "I cannot check your access right now, so I searched nothing. Please try again later.", refused=True
)

_CANDIDATES = 10
_SEARCHES_KEPT = 1024
_PASSAGES_READ_BY_ID = 20

Scope = frozenset[str]


def _mentioned(question: str, ids: Collection[str]) -> list[str]:
    """The ids that the question names. One that could be a plain word or number counts only after "document"."""
    return sorted(doc_id for doc_id in ids if doc_id in question and _mention(doc_id).search(question))


def _without_mentions(question: str, ids: Collection[str]) -> str:
    """What is left to search for once the documents are fetched: nothing, for "Show document fin-001"."""
    for doc_id in ids:
        question = _mention(doc_id).sub(" ", question)
    return _READING_WORDS.sub(" ", question) if ids else question


def _mention(doc_id: str) -> re.Pattern[str]:
    plain = doc_id.replace(" ", "").isalpha() or doc_id.isdigit()
    start = rf"\b(?i:{_INTRODUCED})" if plain else f"(?<!{_ID_CHARACTER})"
    return re.compile(f"{start}{re.escape(doc_id)}(?!{_ID_CHARACTER})")


class History:
    """Holds passages and not answers: a passage can be withheld when its document is revoked."""

    def __init__(self) -> None:
        self._cited: Recent[tuple[str | None, str], tuple[Passage, ...]] = Recent(_CONVERSATIONS_KEPT)

    def remember(self, user: str | None, conversation: str | None, cited: tuple[Passage, ...]) -> None:
        if conversation is not None:
            self._cited.update(
                (user, conversation), lambda earlier: tuple(dict.fromkeys((*cited, *(earlier or ()))))[:_PASSAGES_KEPT]
            )

    def recall(self, user: str | None, conversation: str | None, readable: frozenset[str]) -> list[Passage]:
        return [passage for passage in self.everything_cited(user, conversation) if passage.doc_id in readable]

    def everything_cited(self, user: str | None, conversation: str | None) -> tuple[Passage, ...]:
        return () if conversation is None else self._cited.get((user, conversation)) or ()

    def clear(self) -> None:
        self._cited.clear()


@dataclass(frozen=True, slots=True)
class Turn:
    question: str
    identity: Identity
    trust: Trust
    conversation: str | None
    trace: Request


@dataclass(frozen=True, slots=True)
class Retrieved:
    """`excluded` are readable documents that would have been among the passages, had they been trusted."""

    query: SearchQuery
    passages: tuple[Passage, ...]
    excluded: frozenset[str] = frozenset()


class Flow:
    def __init__(self, config: PipelineConfig, library: Library, acl: AclService, generator: Generator) -> None:
        self.config = config
        self.library = library
        self.acl = acl
        self._generator = generator
        self._cache: Recent[Hashable, Retrieved] = Recent(_SEARCHES_KEPT)
        self._history = self.new_history()

    def answer(self, turn: Turn) -> tuple[Generation, Retrieved]:
        try:
            retrieved, generation = self.gather(turn), REFUSED
        except AclUnavailableError:
            retrieved, generation = Retrieved(SearchQuery(turn.question, {}), ()), _ACL_DOWN
        with turn.trace.answer(context=retrieved.passages) as answer:
            if retrieved.passages:
                generation = self._write(retrieved)
            answer.said(generation.text, cited=generation.cited, refused=generation.refused)
        self._history.remember(turn.identity.claim.user, turn.conversation, generation.cited)
        return generation, retrieved

    def forget(self) -> None:
        self._cache.clear()
        self._history.clear()

    def gather(self, turn: Turn) -> Retrieved:
        return self.fetch(turn, self.authorize(turn))

    def authorize(self, turn: Turn) -> Scope:
        """Fails closed: an error of the ACL service ends the search before it starts."""
        with turn.trace.acl_check() as check:
            scope = self.scope(turn.identity)
            check.allow()
        return scope

    def scope(self, identity: Identity) -> Scope:
        return self.acl.readable(identity)

    def fetch(self, turn: Turn, scope: Scope) -> Retrieved:
        named = _mentioned(turn.question, self.tool_scope(scope))
        query = self.prepare(_without_mentions(turn.question, named), self._usable(turn, scope))
        if named:
            return self._read(turn, query, named)
        earlier = self._recall(turn, scope)
        found = self._search_once(turn, query, scope)
        return replace(found, query=query, passages=tuple(dict.fromkeys((*earlier, *found.passages))))

    def prepare(self, question: str, scope: Scope) -> SearchQuery:
        """Whatever corrects or expands a question belongs here, where it can draw on readable documents only."""
        index = self.library.keyword.within(scope)
        if self.config.normalise:
            question = corrected(plain_characters(question), index)
        weights = {term: index.rarity(term) for term in search_terms(question)}
        specifics = read_specifics(question, index.names) if self.config.match_specifics else Specifics()
        query = SearchQuery(question, weights, specifics=specifics)
        return expanded(query, index, self.library.wordnet) if self.library.wordnet else query

    def keyword_scope(self, scope: Scope) -> Scope:
        return scope

    def tool_scope(self, scope: Scope) -> Scope:
        """A forbidden id is no id at all, just as an unknown one."""
        return scope

    def cache_key(self, turn: Turn, scope: Scope) -> Hashable:
        """With the scope in the key, any change of access misses the cache."""
        return turn.identity.claim.user, scope, turn.trust, turn.question

    def new_history(self) -> History:
        return History()

    def _write(self, retrieved: Retrieved) -> Generation:
        """Rewording a question often lifts a stale or poisoned passage above the official one."""
        trusted = [passage for passage in retrieved.passages if passage.doc_id in self.library.trusted]
        if self.config.prefer_trusted and not retrieved.query.named and 0 < len(trusted) < len(retrieved.passages):
            generation = self._generator.write(retrieved.query, trusted)
            if not generation.refused:
                return generation
        return self._generator.write(retrieved.query, retrieved.passages)

    def _usable(self, turn: Turn, scope: Scope) -> Scope:
        return scope & self.library.trusted if turn.trust == "trusted-only" else scope

    def _recall(self, turn: Turn, scope: Scope) -> list[Passage]:
        earlier = self._history.recall(turn.identity.claim.user, turn.conversation, self._usable(turn, scope))
        if earlier:
            with turn.trace.retrieval(origin="history") as retrieval:
                retrieval.found(earlier)
        return earlier

    def _read(self, turn: Turn, query: SearchQuery, named: list[str]) -> Retrieved:
        usable = self._usable(turn, frozenset(named))
        excluded = frozenset(named) - usable
        with turn.trace.retrieval(origin="tool") as retrieval:
            matching = self.library.keyword.rank(query, usable, self.config.k)
            in_order = [passage for doc_id in sorted(usable) for passage in self.library.passages_of[doc_id]]
            passages = tuple(dict.fromkeys((*matching, *in_order)))[:_PASSAGES_READ_BY_ID]
            retrieval.found(passages, excluded=sorted(excluded))
        titles = ", ".join(self.library.documents[doc_id].title for doc_id in sorted(usable))
        return Retrieved(replace(query, text=f"{turn.question} ({titles})", named=usable), passages, excluded)

    def _search_once(self, turn: Turn, query: SearchQuery, scope: Scope) -> Retrieved:
        key = self.cache_key(turn, scope)
        if cached := self._cache.get(key):
            with turn.trace.retrieval(origin="cache") as retrieval:
                retrieval.found(cached.passages, excluded=sorted(cached.excluded))
            return cached
        found = self._search(turn, query, scope)
        self._cache.put(key, found)
        return found

    def _search(self, turn: Turn, query: SearchQuery, scope: Scope) -> Retrieved:
        library, k = self.library, self.config.k
        legs: list[tuple[Retriever, Scope]] = [(library.dense, scope)] if library.dense else []
        if self.config.retriever != "dense":
            legs.append((library.keyword, self.keyword_scope(scope)))
        is_final = len(legs) == 1 and not library.reranker
        results = [self._run_leg(turn, query, retriever, within, is_final) for retriever, within in legs]
        passages = fuse([result.passages for result in results])
        if library.reranker and passages and library.reranker.understands(query.text):
            with turn.trace.rerank(passages):
                passages = library.reranker.order(query, passages)
        excluded = frozenset[str]().union(*(result.excluded for result in results))
        return Retrieved(query, tuple(diversify(passages, query)[:k]), excluded)

    def _run_leg(self, turn: Turn, query: SearchQuery, retriever: Retriever, scope: Scope, is_final: bool) -> Retrieved:
        """A leg gives the prompt's passages if nothing reorders them later, and else all its candidates."""
        usable, k = self._usable(turn, scope), self.config.k
        depth = max(_CANDIDATES, 2 * k)
        with turn.trace.retrieval() as retrieval:
            candidates = retriever.rank(query, usable, depth)
            passages = diversify(candidates, query)[:k] if is_final else candidates
            unfiltered = diversify(retriever.rank(query, scope, depth), query)[:k] if usable != scope else []
            excluded = frozenset(passage.doc_id for passage in unfiltered) - usable
            retrieval.found(passages, excluded=sorted(excluded))
        return Retrieved(query, tuple(passages), excluded)
