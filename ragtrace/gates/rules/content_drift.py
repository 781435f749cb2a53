from collections.abc import Iterator

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request

_REMEDY = "The search index and the manifest disagree about this document. Rebuild the one that is out of date."


@rule("content-drift", default=Verdict.INCONCLUSIVE, remedy=_REMEDY)
def content_drift(request: Request, context: Context) -> Iterator[Finding]:
    """A retrieved text must be one that the manifest lists for its document."""
    states, entries = context.permissions.states, context.permissions.entries
    for retrieval in request.retrievals:
        if not retrieval.digests:
            continue
        # Not strict: documents of a nested span follow ours, and have no digests.
        for doc, digest in zip(retrieval.ranked or (), retrieval.digests, strict=False):
            entry = entries[doc]
            if entry is not None and digest in entry.chunks:
                continue
            listed = [entry.chunks for index in states() if (entry := index.entry(doc)) and entry.chunks]
            if any(digest in chunks for chunks in listed):
                continue
            if any(digest in index.chunk_owners for index in states()):
                yield Finding(retrieval, doc, "a retrieved chunk has the id of one document and the text of another")
            elif listed:
                yield Finding(
                    retrieval, doc, "a retrieved chunk's text is not one that the manifest lists for its document"
                )
