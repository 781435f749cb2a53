"""A request and its steps, as the rules see them: validated, and in tokens only."""

import msgspec

from ragtrace.contract import attributes as attr

NO_TOKENS: frozenset[str] = frozenset()
# Earlier turns, uploads and the web: their text may be the user's own, and need not be a listed document's.
USER_ORIGINS = frozenset({"history", "external"})
FIND_LOST_SPANS = (
    "Find where spans are lost: a full export queue, a sampler that drops single spans, "
    "a process that exits without flushing, or a file that the gate was not given."
)


def id_remedy(id_field: str | None) -> str:
    if id_field:
        return f"The metadata has the manifest's ids under another key. In the policy, set `doc_id_field: {id_field}`."
    return (
        "Put the document's id in each chunk's metadata as `doc_id`, or name its key as `doc_id_field` in the policy. "
        "Or add fingerprints to the manifest, so that the gate knows a passage by its text."
    )


class Step(msgspec.Struct, gc=False, eq=False):
    """A check, retrieval, reranking or answer. `stage` is empty if the span's is not one of the contract's."""

    span_id: str
    stage: str
    start_ns: int
    end_ns: int
    after: tuple[str, ...] | None = None
    foreign: bool = False
    block: int = 0  # where its own bit is, among the steps of its request
    bit: int = 0
    earlier: tuple[int, ...] = ()  # block by block, the bits of the steps that it reaches through `after`

    docs: frozenset[str] = NO_TOKENS
    ranked: list[str] | None = None  # a document for each chunk, in order; None if unknown

    decision: str | None = None
    allowed: frozenset[str] | None = None
    denied: frozenset[str] = NO_TOKENS

    origin: str = "index"
    content: bool = True
    digests: list[str] | None = None
    excluded: frozenset[str] = NO_TOKENS
    owners: list[tuple[str, str]] | None = None  # a document and its owner, for each chunk that has one

    passages: list[str] | None = None  # its chunks that have text and no id
    id_field: str | None = None  # a key of the metadata that would have given listed ids

    cited: frozenset[str] = NO_TOKENS
    refused: bool | None = None
    secrets: frozenset[str] | None = None  # None if the answer was not scanned

    clock_off: bool = False  # the backend moved it, or found its clock off
    outside_ns: int = 0  # how far it lies outside its request span


class Damage(msgspec.Struct, gc=False, frozen=True):
    """A fault in the evidence. Its cause never quotes a value, which might be a name in clear."""

    span_id: str
    cause: str
    remedy: str

    @classmethod
    def of_copies(cls, span_id: str) -> "Damage":
        remedy = (
            "Find the processor or backend that rewrites ragtrace's attributes. "
            "If the application calls `random.seed()`, its spans may share ids: use `ragtrace.otlp_provider()`."
        )
        return cls(span_id, "a span arrived more than once, and its copies differ", remedy)

    @classmethod
    def of_store(cls, span_id: str) -> "Damage":
        remedy = "Restore a backup. `ragtrace store verify` lists what is damaged and what was lost."
        return cls(span_id, "the store was damaged, and may have lost spans of this trace", remedy)


class Content(msgspec.Struct, gc=False, eq=False):
    """A text that stood at a stage: `retrieved`, `reranked`, `prompt` or `answer`. `docs` were found in it by shape."""

    span_id: str
    stage: str
    fingerprints: frozenset[str] = NO_TOKENS
    passages: frozenset[str] = NO_TOKENS  # its whole texts, each of which may be a listed chunk
    secrets: frozenset[str] = NO_TOKENS
    docs: frozenset[str] = NO_TOKENS
    origin: str = "index"
    is_fingerprinted: bool = True
    is_of_chunks: bool = False  # those that a step was given, which need not be all of a prompt

    @property
    def is_shown(self) -> bool:
        return self.stage in ("prompt", "answer")

    @property
    def may_repeat_user(self) -> bool:
        return self.is_shown or self.origin in USER_ORIGINS


class Request(msgspec.Struct, gc=False, eq=False):
    """`user` is a token, `anonymous`, or None if unknown. The lists of steps are in order of their start."""

    trace_id: str
    span_id: str
    start_ns: int
    end_ns: int
    service: str
    damage: list[Damage] = []

    schema: int | None = None
    key_id: str | None = None
    user: str | None = None
    tenant: str | None = None
    groups: list[str] | None = None
    outcome: str = "ok"
    stated_steps: int | None = None
    query: str | None = None
    query_secrets: frozenset[str] = NO_TOKENS
    corpus_version: str | None = None
    sample_id: str | None = None
    numbered: bool = False
    actor: str | None = None
    links: list[str] | None = None
    audience: list[str] | None = None  # further users who see the answer
    audience_groups: list[str] | None = None
    query_fingerprints: frozenset[str] = NO_TOKENS
    is_query_cut: bool = False

    contents: list[Content] = []
    content_damage: list[Damage] = []  # it counts only where the manifest has fingerprints
    has_unread_call: bool = False  # a model's or a tool's, with no text to check

    steps: list[Step] = []
    checks: list[Step] = []
    retrievals: list[Step] = []
    reranks: list[Step] = []
    answers: list[Step] = []

    has_span: bool = True
    foreign: bool = False
    other_services: frozenset[str] = frozenset()  # with no request span of ours, any of these may have served it
    complete: bool = True  # false if spans that it needs may still be on their way
    cut: tuple[str, str] | None = None  # a span of its trace that lost its parent, and the instrumentation's name
    is_over_limit: bool = False  # see `limits.py`
    comparisons: int = 0

    @property
    def docs(self) -> set[str]:
        """Every document that a step held or an answer cited."""
        docs: set[str] = set()
        for step in self.steps:
            if step.docs:
                docs |= step.docs
            if step.cited:
                docs |= step.cited
        return docs


STAGE_OF_STEP = {attr.STAGE_RETRIEVAL: "retrieved", attr.STAGE_RERANK: "reranked", attr.STAGE_ANSWER: "prompt"}
