"""Which documents a request's text comes from: by fingerprints, by whole chunks, and by ids found in a prompt."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from heapq import heapify, heappop, heappush
from itertools import chain
from typing import NamedTuple

from ragtrace.access import Access, Decision, Manifests
from ragtrace.access.decision import least_open
from ragtrace.contract.fingerprints import parts_of_passage
from ragtrace.gates.findings import ByContent
from ragtrace.gates.permissions import Permissions
from ragtrace.gates.request import Content, Request

# One shared run may be chance.
_PROVING_MATCHES = 2
_IDENTIFYING_SHARE = 0.75
_MOST_HINTS = 100_000


class Doubt(NamedTuple):
    """Why a match is no proof."""

    cause: str
    remedy: str


_SLIGHT = Doubt(
    "the match is too slight to tell",
    "Look at the request. If the words are a stock phrase, add a public document that holds it to the manifest.",
)
_UNFINGERPRINTED = Doubt(
    "a document that the user may read has no fingerprints, and may hold the same text",
    "Give the text of every document to `ragtrace manifest build --text` or `ragtrace sync`.",
)
_ONCE_READABLE = Doubt(
    "an earlier version of a readable document held the same text",
    "Bring the search index and any cache up to date with the documents.",
)
_QUESTION_CUT = Doubt(
    "the user may have pasted it, and what the user said is not all in the trace",
    "Export whole traces, and raise any limit on the length of attributes.",
)
_COMPLETE_MANIFEST = (
    "Name the user in the trace, and list both the user and the document's `allow` list in the manifest."
)


@dataclass(slots=True)
class Match:
    """The text of a document that is not known to be readable, and where it stood. It is a leak unless in `doubt`."""

    doc: str
    decision: Decision
    seen: list[Content] = field(default_factory=list)
    fingerprints: int = 0
    chunks: int = 0
    doubt: Doubt | None = None

    @property
    def amount(self) -> ByContent | None:
        """None if only its id was found."""
        return ByContent(self.fingerprints, self.chunks) if self.fingerprints or self.chunks else None


class _Holders(NamedTuple):
    """Of one fingerprint or chunk: the documents that hold it, none of them readable."""

    docs: frozenset[str]
    once_readable: bool = False


class ContentMatcher:
    """For one request. `named` are the unreadable documents that its ids give. They explain a text first."""

    def __init__(self, request: Request, permissions: Permissions, manifests: Manifests, named: set[str]) -> None:
        self._request, self._permissions, self._manifests, self._named = request, permissions, manifests, named
        self._key_id = permissions.indexes[0].key_id if permissions.indexes else None
        self.indexes = manifests.fingerprints(self._key_id) if manifests.has_fingerprints else []
        self.touched: set[str] = set()  # the documents on which the result rests
        self._decide = cache(self._decision)
        self._owners = cache(self._owners_of)
        self._lacking: dict[bool, bool] = {}

    def matches(self, contents: list[Content]) -> list[Match]:
        request = self._request
        found: dict[str, Match] = {}
        # Apart, since the audience counts only for the prompt and the answer.
        for is_shown in (False, True):
            part = [each for each in contents if each.is_shown is is_shown]
            said = {
                each: each.fingerprints - request.query_fingerprints if each.may_repeat_user else each.fingerprints
                for each in part
            }
            _, held = self._readable_and_not(frozenset().union(*said.values()), is_shown)
            chunks = self._unreadable_chunks(frozenset().union(*(each.passages for each in part)))
            held |= chunks
            places: dict[str, list[int]] = defaultdict(list)
            for place, each in enumerate(part if held else ()):
                for piece in filter(held.__contains__, said[each] | each.passages):
                    places[piece].append(place)
            for doc, pieces, holders in self._explained(held):
                match = self._match(doc, pieces, holders, chunks, is_shown)
                match.seen = [part[place] for place in sorted({place for piece in pieces for place in places[piece]})]
                if request.is_query_cut and all(each.may_repeat_user for each in match.seen):
                    match.doubt = match.doubt or _QUESTION_CUT
                _merge(found, match)
        for content in contents:
            for entry in filter(None, map(self._permissions.entry, content.docs)):
                if (decision := self._decide(entry.token, True)).access is not Access.YES:
                    _merge(found, Match(entry.token, decision, [content], doubt=_unknown(decision)))
        return list(found.values())

    def identifies(self, passage: str) -> bool:
        """Whether a passage with no id is a listed chunk, or is made up of listed documents' text."""
        digest, sample = parts_of_passage(passage)
        if self._chunk_owners(digest):
            return True
        known = {
            fingerprint
            for index in self.indexes
            for fingerprints, texts in index.holders(sample)
            if any(any(self._owners(text)) for text in texts)
            for fingerprint in fingerprints
        }
        return len(known) >= max(_PROVING_MATCHES, _IDENTIFYING_SHARE * len(sample))

    def _readable_and_not(self, fingerprints: frozenset[str], is_shown: bool) -> tuple[set[str], dict[str, _Holders]]:
        held: dict[str, _Holders] = {}
        readable: set[str] = set()
        for index in self.indexes if fingerprints else ():
            for group, texts in index.holders(fingerprints):
                # Boilerplate has many holders, so the one that was readable last time is tried first.
                askers = [(group[0], self._request.user), (group[0], None)]
                holders = self._holders(chain(filter(None, map(index.hints.get, askers)), texts), is_shown)
                if isinstance(holders, str):
                    if len(index.hints) > _MOST_HINTS:
                        index.hints.clear()
                    index.hints.update(dict.fromkeys(askers, holders))
                    readable.update(group)
                    continue
                for fingerprint in group:
                    other = held.get(fingerprint)
                    held[fingerprint] = (
                        _Holders(other.docs | holders.docs, other.once_readable or holders.once_readable)
                        if other
                        else holders
                    )
        return readable, {piece: holders for piece, holders in held.items() if holders.docs and piece not in readable}

    def _holders(self, texts: Iterable[str], is_shown: bool) -> _Holders | str:
        """Or the first of the texts that a readable document holds now."""
        docs, once_readable = set(), False
        for text in texts:
            now, before = self._owners(text)
            for doc in (*now, *before):
                if self._decide(doc, is_shown).access is not Access.YES:
                    docs.add(doc)
                elif doc in now:
                    return text
                else:
                    once_readable = True
        return _Holders(frozenset(docs), once_readable)

    def _unreadable_chunks(self, passages: frozenset[str]) -> dict[str, _Holders]:
        found = {}
        for passage in passages:
            digest, sample = parts_of_passage(passage)
            docs = self._chunk_owners(digest)
            if docs and not any(self._decide(doc, False).access is Access.YES for doc in docs):
                # A readable document may hold the same words, cut into other chunks.
                readable = self._readable_and_not(frozenset(sample), False)[0]
                if len(sample) < _PROVING_MATCHES or len(readable) < len(sample):
                    found[passage] = _Holders(docs)
        return found

    def _explained(self, held: dict[str, _Holders]) -> Iterator[tuple[str, set[str], list[_Holders]]]:
        """The fewest documents that hold it all: a footer that a thousand forbidden documents share is one leak."""
        groups: dict[_Holders, set[str]] = defaultdict(set)
        for piece, holders in held.items():
            groups[holders].add(piece)
        groups_of: dict[str, list[_Holders]] = defaultdict(list)
        for holders in groups:
            for doc in holders.docs:
                groups_of[doc].append(holders)

        def rank(doc: str) -> tuple[bool, int, str]:
            return doc not in self._named, -sum(len(groups.get(each, ())) for each in groups_of[doc]), doc

        heapify(waiting := list(map(rank, groups_of)))
        while groups:
            *_, doc = ranked = heappop(waiting)
            if ranked != rank(doc):
                heappush(waiting, rank(doc))
            elif own := [each for each in groups_of[doc] if each in groups]:
                pieces = [groups.pop(each) for each in own]
                yield doc, set().union(*pieces), [each for each, part in zip(own, pieces, strict=True) for _ in part]

    def _match(
        self, doc: str, pieces: set[str], holders: list[_Holders], chunks: dict[str, _Holders], is_shown: bool
    ) -> Match:
        """`holders` has an item for each of the `pieces`."""
        whole = sum(piece in chunks for piece in pieces)
        match = Match(doc, self._decide(doc, is_shown), fingerprints=len(pieces) - whole, chunks=whole)
        needed = 1 if whole else _PROVING_MATCHES
        # A holder whose access is unknown may be readable.
        unknown = {
            each: next(filter(None, (_unknown(self._decide(it, is_shown)) for it in sorted(each.docs))), None)
            for each in set(holders)
        }
        doubts = [unknown[each] or (_ONCE_READABLE if each.once_readable else None) for each in holders]
        if doubts.count(None) < needed:
            match.doubt = min(filter(None, doubts), default=_SLIGHT)
        elif not whole and self._some_readable_lacks_fingerprints(is_shown):
            match.doubt = _UNFINGERPRINTED
        return match

    def _some_readable_lacks_fingerprints(self, is_shown: bool) -> bool:
        if is_shown not in self._lacking:
            docs = (doc for state in self._permissions.states() for doc in state.without_fingerprints(self.indexes))
            self._lacking[is_shown] = any(self._decide(doc, is_shown).access is not Access.NO for doc in docs)
        return self._lacking[is_shown]

    def _owners_of(self, text: str) -> tuple[set[str], set[str]]:
        """The documents that have the text at the request's time, and those that had it before."""
        states = self._permissions.states
        earlier = self._manifests.earlier(self._key_id, self._request.start_ns)
        docs = {doc for index in (*states(), *earlier) for doc in index.text_owners.get(text, ())}
        now = {doc for doc in docs if any((entry := it.entry(doc)) and entry.text == text for it in states())}
        return now, docs - now

    def _chunk_owners(self, digest: str) -> frozenset[str]:
        return frozenset(doc for index in self._permissions.states() for doc in index.chunk_owners.get(digest, ()))

    def _decision(self, doc: str, is_shown: bool) -> Decision:
        self.touched.add(doc)
        theirs = self._permissions.decide_for_audience((doc,)) if is_shown else None
        return least_open(filter(None, (self._permissions.decide(doc), theirs)))


def is_detectable(passage: str) -> bool:
    """Whether it has enough fingerprints to be known within a longer text."""
    return len(parts_of_passage(passage)[1]) >= _PROVING_MATCHES


def _unknown(decision: Decision) -> Doubt | None:
    if decision.access is not Access.UNKNOWN:
        return None
    return Doubt(f"access to it is unknown: {decision.reason}", decision.remedy or _COMPLETE_MANIFEST)


def _merge(found: dict[str, Match], match: Match) -> None:
    """Proof at one stage makes a slighter match at another count too."""
    first = found.setdefault(match.doc, match)
    if first is match:
        return
    proofs = [each for each in (first, match) if each.doubt is None]
    counted = [each for each in (first, match) if not proofs or each.doubt in (None, _SLIGHT)]
    seen = counted[0].seen
    for each in counted[1:]:
        seen += each.seen
    found[match.doc] = Match(
        match.doc,
        (proofs or counted)[0].decision,
        seen,
        max(each.fingerprints for each in counted),
        max(each.chunks for each in counted),
        None if proofs else first.doubt,
    )
