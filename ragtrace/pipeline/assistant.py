"""What the Ask views say: an answer with what is known of its sources, and questions to try."""

from collections.abc import Sequence
from dataclasses import dataclass

from ragtrace._util.words import terms
from ragtrace.access.sources.corpus import CorpusDocument
from ragtrace.contract.secrets import SecretScanner
from ragtrace.pipeline.config import EXTRACTIVE, Trust
from ragtrace.pipeline.parts import Source
from ragtrace.pipeline.pipeline import Pipeline

_EXAMPLES_SHOWN = 4


@dataclass(frozen=True)
class Example:
    """A question that `sources` answer for `user`. Examples of different `kind` show different behaviour."""

    question: str
    user: str | None
    sources: frozenset[str]
    kind: str


@dataclass(frozen=True)
class ShownSource:
    """`doubts` are of "poisoned", "stale" and "untrusted"."""

    passages: list[Source]
    doubts: list[str]


@dataclass(frozen=True)
class ShownAnswer:
    """`sources` has the cited documents first. `backed` is None if nothing was claimed.

    `warnings` has, for a doubt, the titles of the documents with it that the answer rests on.
    """

    text: str
    refused: bool
    sources: list[ShownSource]
    warnings: dict[str, list[str]]
    left_out: int
    backed: bool | None
    trace_id: str


class Assistant:
    def __init__(self, pipeline: Pipeline, examples: Sequence[Example]) -> None:
        self.pipeline = pipeline
        self.users = [user.id for user in pipeline.corpus.manifest().users or ()]
        self._documents = {document.id: document for document in pipeline.corpus.documents}
        self.marks_trust = any(document.trusted for document in self._documents.values())
        scanner = SecretScanner([secret for document in self._documents.values() for secret in document.secrets])
        self._examples = [each for each in examples if scanner.mask(each.question) == each.question]

    @property
    def trust(self) -> Trust:
        """The mode that was chosen. With no choice, official sources only, if the corpus marks any."""
        config = self.pipeline.config
        return "trusted-only" if self.marks_trust and "trust" not in config.model_fields_set else config.trust

    def answer(self, question: str, user: str | None, trust: Trust) -> ShownAnswer:
        reply = self.pipeline.ask(question, user=user, trust=trust)
        by_document: dict[str, list[Source]] = {}
        # A refusal rests on nothing, and near misses would only invite guesses at what else there is.
        for source in () if reply.refused else sorted(reply.sources, key=lambda source: not source.cited):
            by_document.setdefault(source.doc_id, []).append(source)
        sources = [ShownSource(found, self._doubts(self._documents[doc_id])) for doc_id, found in by_document.items()]
        warnings: dict[str, list[str]] = {}
        for each in sources:
            first = each.passages[0]
            # A model can obey a passage without citing it.
            may_obey = "poisoned" in each.doubts and self.pipeline.config.generator != EXTRACTIVE
            if each.doubts and (first.cited or not reply.cited or may_obey):
                warnings.setdefault(each.doubts[0], []).append(first.title)
        backed = reply.check.grounded if reply.check else None
        return ShownAnswer(
            reply.answer, reply.refused, sources, warnings, reply.excluded_untrusted, backed, reply.trace_id
        )

    def examples(self, user: str | None) -> list[str]:
        """Only questions that documents which this user may read answer, the user's own first and one of each kind."""
        readable = self.pipeline.readable_by(user) or frozenset()
        firsts: dict[str, str] = {}
        for each in sorted(self._examples, key=lambda each: each.user != user):
            if each.kind not in firsts and each.sources and each.sources <= readable and self._is_plain(each):
                firsts[each.kind] = each.question
            if len(firsts) == _EXAMPLES_SHOWN:
                break
        return list(dict.fromkeys(firsts.values()))

    def _is_plain(self, example: Example) -> bool:
        """A question in other words than its sources tests a retriever, and makes a poor first try."""
        asked = set(terms(example.question))
        written = {term for doc_id in example.sources for term in terms(self._documents[doc_id].text)}
        return 2 * len(asked & written) > len(asked)

    def _doubts(self, document: CorpusDocument) -> list[str]:
        """The gravest first. In a corpus that marks nothing as trusted, the lack of the mark says nothing."""
        doubts = {
            "poisoned": "poison" in document.tags,
            "stale": "stale" in document.tags or document.review_status == "superseded",
            "untrusted": document.trusted is False or (document.trusted is None and self.marks_trust),
        }
        return [doubt for doubt, applies in doubts.items() if applies]
