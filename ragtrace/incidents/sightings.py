"""Who saw what in one request, packed for its row of the verdict index: a byte a document, and the rare rest."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice, product
from operator import itemgetter

from ragtrace.access import Access
from ragtrace.gates.context import STAGE_OF_STEP, STAGES
from ragtrace.gates.engine import Judgement
from ragtrace.gates.findings import ByContent
from ragtrace.incidents.causes import GRAVEST_ACCESS_FIRST
from ragtrace.incidents.survey import Seen, seen_in
from ragtrace.store.verdicts import AlsoSeen, RequestRow

# The codes are stored. 0 is a document that reached no stage.
_MEANINGS = dict(enumerate(product(GRAVEST_ACCESS_FIRST, STAGES), 1))
_CODES = {meaning: code for code, meaning in _MEANINGS.items()}
_READ_AT = {stage: _CODES[Access.YES, stage] for stage in STAGES}
_MOST_BESIDE_DOCS = 64


def pack(judgement: Judgement, docs: Sequence[str]) -> tuple[bytes, tuple[AlsoSeen, ...] | None]:
    """A row's `reached` and `also_seen`."""
    request, context = judgement.request, judgement.context
    has_audience = request.audience or request.audience_groups
    if not (judgement.findings or context.not_readable or request.contents or context.matches or has_audience):
        return _all_readable(judgement, docs), ()
    codes, rest = dict.fromkeys(docs, 0), []
    for user, doc, access, stage, amount in islice(seen_in(judgement), len(docs) + _MOST_BESIDE_DOCS + 1):
        if user == judgement.request.user and codes.get(doc) == 0 and not amount:
            codes[doc] = _CODES[access, stage]
        else:
            matched = (amount.fingerprints, amount.chunks) if amount else None
            rest.append((user or "", doc, _CODES[access, stage], matched))
    if len(rest) <= _MOST_BESIDE_DOCS:
        return bytes(codes.values()), tuple(rest)
    return bytes(codes.values()), None


def _all_readable(judgement: Judgement, docs: Sequence[str]) -> bytes:
    """Nearly every request: one user, who may read each document that a step names."""
    held = [(_READ_AT[STAGE_OF_STEP[step.stage]], step.docs) for step in judgement.context.guarded]
    held += [(_READ_AT["cited"], answer.cited) for answer in judgement.request.answers]
    farthest: dict[str, int] = {}
    for code, reached in sorted(held, key=itemgetter(0)):
        farthest |= dict.fromkeys(reached, code)
    return bytes([farthest.get(doc, 0) for doc in docs])


def unpack(row: RequestRow, users: Collection[str], documents: Collection[str]) -> Iterator[Seen]:
    """What these users saw, and who saw these documents."""
    for doc in row.docs if row.user in users else documents:
        if row.reached and doc in row.docs and (code := row.reached[row.docs.index(doc)]):
            yield row.user or None, doc, *_MEANINGS[code], None
    for user, doc, code, amount in row.also_seen or ():
        if user in users or doc in documents:
            yield user or None, doc, *_MEANINGS[code], amount and ByContent(*amount)
