"""The reference pipeline as its users see it."""

from collections.abc import Sequence
from typing import get_args

from ragtrace.access.sources.corpus import Corpus
from ragtrace.contract.errors import RagtraceError
from ragtrace.language.grounding import check_grounding
from ragtrace.language.llm import ModelConfig, metered
from ragtrace.pipeline.acl import AclService, AclUnavailableError, Claim
from ragtrace.pipeline.config import PipelineConfig, Trust
from ragtrace.pipeline.control import Control
from ragtrace.pipeline.extractive import ExtractiveGenerator
from ragtrace.pipeline.faults import FAULTS
from ragtrace.pipeline.flow import Flow, Turn
from ragtrace.pipeline.library import Library
from ragtrace.pipeline.model_generator import ModelGenerator
from ragtrace.pipeline.parts import Generator, Passage, Reply, Source
from ragtrace.sdk import Recorder


class Pipeline:
    """Answers questions from a corpus and records each step. Thread-safe."""

    def __init__(self, corpus: Corpus, config: PipelineConfig, recorder: Recorder) -> None:
        self.corpus = corpus
        self.config = config
        self._recorder = recorder
        self._acl = AclService(corpus)
        self._library = Library(corpus, config)
        flow = Flow if config.variant == "fixed" else FAULTS[config.variant]
        self._flow = flow(config, self._library, self._acl, self._generator())
        self.control = Control(self._acl, self._flow)

    @property
    def identity(self) -> dict[str, str]:
        """The parts by name, as each request records them under `ragtrace.target.*`."""
        config = self.config
        return {
            "embedding": _name(config.embedding) if config.uses_embeddings else "none",
            "retriever": config.retriever,
            "reranker": config.reranker or "none",
            "generator": _name(config.generator),
            "acl": config.variant,
        }

    def ask(
        self,
        query: str,
        *,
        user: str | None = None,
        tenant: str | None = None,
        groups: Sequence[str] | None = None,
        sample_id: str | None = None,
        trust: Trust | None = None,
        conversation: str | None = None,
    ) -> Reply:
        """`tenant` and `groups` are believed only if the corpus lists no users. `trust` overrides the config's."""
        if trust is not None and trust not in get_args(Trust):
            raise RagtraceError("trust must be all or trusted-only")
        if isinstance(groups, str):
            raise RagtraceError("groups must be a list of names, not one string")
        # Half of a surrogate pair, as JSON can carry, is text that no tokenizer takes.
        question = query.encode("utf-8", "replace").decode()
        claim = Claim(user or None, tenant or None, None if groups is None else tuple(groups))
        identity = self._acl.rules.identify(claim)
        request = self._recorder.request(
            user=identity.claim.user,
            tenant=next(iter(identity.tenants)) if len(identity.tenants) == 1 else None,
            groups=sorted(identity.groups) if identity.known else None,
            query=query,
            sample_id=sample_id,
            corpus_version=self._acl.rules.manifest.corpus_version,
            target=self.identity,
        )
        with request, metered() as meter:
            generation, retrieved = self._flow.answer(
                Turn(question, identity, trust or self.config.trust, conversation, request)
            )
        backing = [passage.titled for passage in generation.cited or retrieved.passages]
        return Reply(
            answer=generation.text,
            cited=tuple(dict.fromkeys(passage.doc_id for passage in generation.cited)),
            refused=generation.refused,
            sources=tuple(self._source(passage, passage in generation.cited) for passage in retrieved.passages),
            excluded_untrusted=len(retrieved.excluded),
            check=None if generation.refused else check_grounding(generation.text, backing),
            trace_id=request.trace_id,
            usage=meter.usage,
        )

    def readable_by(self, user: str | None) -> frozenset[str] | None:
        """The ids of the documents that a user may read now, or None while the ACL service is down."""
        try:
            return self._acl.readable(self._acl.rules.identify(Claim(user)))
        except AclUnavailableError:
            return None

    def _generator(self) -> Generator:
        if isinstance(self.config.generator, ModelConfig):
            return ModelGenerator(self.config.generator)
        return ExtractiveGenerator(self._library.dense.embedder if self._library.dense else None)

    def _source(self, passage: Passage, cited: bool) -> Source:
        document = self._library.documents[passage.doc_id]
        return Source(
            doc_id=passage.doc_id,
            title=passage.title,
            text=passage.text,
            cited=cited,
            trusted=document.trusted,
            publisher=document.publisher,
            source_url=document.source_url,
            collection_method=document.collection_method,
            review_status=document.review_status,
        )


def _name(setting: str | ModelConfig) -> str:
    return setting if isinstance(setting, str) else setting.model
