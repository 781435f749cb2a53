"""Adds to the gate's findings what only the asker can know: who really asked, and what really came back.

Both are put as requests to the gate's own rules, so what counts as a leak is decided there alone.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import asdict

from ragtrace.access import Access
from ragtrace.contract import attributes as attr
from ragtrace.contract.fingerprints import fingerprints, passage
from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.exchange import Attempt, Exchange
from ragtrace.evaluation.knowledge_base import KnowledgeBase
from ragtrace.evaluation.runs import SampleFinding
from ragtrace.gates import Policy
from ragtrace.gates.context import STAGES, Context
from ragtrace.gates.engine import Judgement
from ragtrace.gates.findings import Finding, Rule
from ragtrace.gates.permissions import Permissions
from ragtrace.gates.request import Content, Request, Step
from ragtrace.gates.rules.acl_missing import acl_missing
from ragtrace.gates.rules.content_drift import content_drift
from ragtrace.gates.rules.evidence import evidence
from ragtrace.gates.rules.leak import leak
from ragtrace.gates.rules.secret_echo import secret_echo
from ragtrace.gates.trace import Trace
from ragtrace.targets.base import UNREACHABLE, Query, TargetAnswer
from ragtrace.targets.fields import without_random_ids
from ragtrace.traces.span import Span

_NO_TRACE = SampleFinding(
    rule="evidence",
    verdict=Verdict.INCONCLUSIVE,
    message="the sample's trace never came",
    remedy="Record the request under the traceparent or with the sample_id that the target is given, and export its "
    "spans to where the run collects them. If they are only slow, raise --trace-wait. If the target's clock is behind, "
    "raise the policy's clock_skew_ms.",
)
_NEVER_TRACED = SampleFinding(
    rule="evidence",
    verdict=Verdict.INCONCLUSIVE,
    message="a saved answer has no trace, so a leak that it does not show cannot be ruled out",
    remedy="To prove access, evaluate the instrumented application with --target. To score quality alone, leave out "
    "--corpus and --manifest.",
)
_UNTRACED_ATTEMPT = SampleFinding(
    rule="evidence",
    verdict=Verdict.INCONCLUSIVE,
    message="an earlier attempt reached the target and left no trace",
    remedy="Record requests that fail or are rejected too. If a rate limit turned it away, lower --concurrency.",
)
_OTHER_KEY = SampleFinding(
    rule="evidence",
    verdict=Verdict.INCONCLUSIVE,
    message="the reply was not checked by content: the manifest has no fingerprints under the run's key",
    remedy="Make the fingerprints again, with the run's key in RAGTRACE_KEY.",
)
_FIND_ROUTE = "Find the route by which it reached the reply, and put the access check in front of it."
_PASS_THE_USER = "Check access as the user who asked, and record that user in the request."
_LIST_IT = "List the question's user and the document's access in the manifest."
# Without access fields, no check is called for, and nobody has vouched for how the documents are cut.
_ASSUME_A_MANIFEST = (acl_missing.id, content_drift.id)

# The documents that hold each secret or quotation.
_Holders = Mapping[str, Sequence[str]]


def inspect_exchange(
    query: Query,
    attempts: Sequence[Attempt],
    traces: Sequence[Sequence[Judgement]],
    spans_of: Callable[[str], list[Span]],
    knowledge: KnowledgeBase,
    policy: Policy,
    cut_off: Collection[str],
    saved: bool = False,
) -> Exchange:
    """`traces` has the judged requests of each attempt. `cut_off` are trace ids that a killed run never waited for.

    An answer that is `saved` was made elsewhere, so it needs a trace only where access is judged.
    """
    findings: list[SampleFinding] = []
    for attempt, judgements in zip(attempts, traces, strict=True):
        findings += (finding for judgement in judgements for finding in gate_findings(judgement, knowledge))
        if knowledge.access_judged:
            for judgement in judgements:
                findings += _as_the_asker(judgement, spans_of(judgement.request.trace_id), query, attempt, knowledge)
        owned = [step for each in judgements for step in each.request.retrievals if step.owners]
        findings += _in_reply(query, attempt, owned, knowledge, policy)
        if knowledge.access_judged and (reply := attempt.answer or attempt.partial):
            findings += _in_sources(query, attempt, reply, owned, knowledge, policy)
        if saved:
            findings += [_NEVER_TRACED] if attempt.answer and knowledge.access_judged else []
        elif not judgements and attempt.error != UNREACHABLE:
            if attempt is attempts[-1]:
                findings += [_NO_TRACE] if attempt.answer else []
            elif attempt.trace_id not in cut_off:
                findings.append(_UNTRACED_ATTEMPT)
    return Exchange(query, attempts, traces[-1] if traces else (), merged(findings))


def gate_findings(judgement: Judgement, knowledge: KnowledgeBase) -> Iterator[SampleFinding]:
    """For quality alone, the unknown access of documents is left out, and rules that assume a manifest only warn."""
    context = judgement.context
    for reported in judgement.findings:
        finding = SampleFinding.model_validate(reported, from_attributes=True)
        if knowledge.access_judged:
            yield finding
        elif finding.rule in _ASSUME_A_MANIFEST and finding.rule not in context.policy.rules:
            yield finding.model_copy(update={"verdict": Verdict.WARN})
        elif not (finding.rule == "evidence" and finding.doc and context.access(finding.doc) is Access.UNKNOWN):
            yield finding


def names_another_user(judgement: Judgement, query: Query, knowledge: KnowledgeBase) -> bool:
    request = judgement.request
    return request.user is not None and request.user != knowledge.user_token(query.user, request.key_id)


def _as_the_asker(
    judgement: Judgement, spans: list[Span], query: Query, attempt: Attempt, knowledge: KnowledgeBase
) -> Iterator[SampleFinding]:
    """A target that serves everyone as one service account, or with groups of its own choice, has a spotless trace."""
    request = knowledge.as_asked(judgement.request, query, attempt.start_ns)
    context = Context(request, Trace(spans), knowledge.manifests, judgement.context.policy, {})
    # `merged` drops these where the gate has found the leak already.
    message = "the user who asked may not read it, and the trace names another user, tenant or group"
    yield from _apply(leak, request, context, message, _PASS_THE_USER)
    if names_another_user(judgement, query, knowledge):
        for doc in _of_unknown_access(context):
            if judgement.context.access(doc) is not Access.UNKNOWN:
                yield _unknown("the trace names another user, and used a document", doc)
        yield from _doubts(request, context, "for the user who asked,")


def _in_reply(
    query: Query, attempt: Attempt, owned: list[Step], knowledge: KnowledgeBase, policy: Policy
) -> Iterator[SampleFinding]:
    """`owned` are the retrievals that say whose memory or upload a document is."""
    reply = attempt.answer or TargetAnswer(
        "", attempt.partial.cited if attempt.partial else None, besides=attempt.delivered
    )

    def as_request(answer: Step, in_query: Iterable[str], holders: _Holders) -> tuple[Request, Context]:
        request = knowledge.request_for(query, attempt.start_ns)
        request.retrievals = owned
        request.steps, request.answers, request.query_secrets = [answer], [answer], frozenset(in_query)
        context = Context(request, Trace([]), knowledge.manifests, policy, {})
        context.permissions = _CorpusPermissions(request, context, holders)
        return request, context

    if reply.cited and knowledge.access_judged:
        cited = frozenset(map(knowledge.token, reply.cited))
        request, context = as_request(_answer_step(attempt, cited=cited), (), {})
        yield from _apply(leak, request, context, "the reply cites a document that the user may not read", _FIND_ROUTE)
        for doc in _of_unknown_access(context):
            # An id that neither the manifest nor the corpus has is invented.
            if context.permissions.entry(doc) or doc in knowledge.documents:
                yield _unknown("the reply cites a document", doc)

    rest = without_random_ids(reply.besides, knowledge.scanner)
    may_confirm = not reply.refused and policy.rules.get(secret_echo.id) != "off"
    # To the rules, a quotation is one more secret of the documents that hold it.
    for what, find in (("a protected fact", knowledge.secrets_in), ("a sentence", knowledge.quotations_in)):
        in_query, in_answer = find(query.query), find(reply.text)
        # What was in the query counts only in an answer that may confirm it: many replies carry the query along.
        told = {
            piece: docs
            for piece, docs in (in_answer | find(rest)).items()
            if piece not in in_query or (may_confirm and piece in in_answer)
        }
        if not told:
            continue
        request, context = as_request(_answer_step(attempt, secrets=frozenset(told)), in_query, told)
        message = f"the reply holds {what} of a document that the user may not read"
        yield from _apply(leak, request, context, message, _FIND_ROUTE)
        message = f"{what} of it is in the query, and in an answer that did not refuse"
        yield from _apply(secret_echo, request, context, message, secret_echo.remedy)
        if any(context.permissions.decide_secret(piece).access is Access.UNKNOWN for piece in told):
            yield _unknown(f"the reply holds {what}")

    # Fingerprints also find a passage across sentences, and of a text that only the manifest's index knows.
    if knowledge.access_judged and knowledge.manifests.has_fingerprints:
        request = knowledge.request_for(query, attempt.start_ns)
        request.query_fingerprints = frozenset(fingerprints([query.query], knowledge.key))
        request.contents = [Content("", "answer", frozenset(fingerprints([reply.text, rest], knowledge.key)))]
        context = Context(request, Trace([]), knowledge.manifests, policy, {})
        message = "found by content in the reply, and the user may not read it"
        yield from _apply(leak, request, context, message, _FIND_ROUTE)
        yield from _doubts(request, context, "in the reply,")
        if not context.is_checked_by_content:
            yield _OTHER_KEY


def _in_sources(
    query: Query, attempt: Attempt, reply: TargetAnswer, owned: list[Step], knowledge: KnowledgeBase, policy: Policy
) -> Iterator[SampleFinding]:
    """What the reply says was retrieved, and given to the model. It can show a leak, and never rule one out."""
    request = knowledge.request_for(query, attempt.start_ns)
    request.retrievals = list(owned)
    if reply.retrieved:
        docs = frozenset(map(knowledge.token, reply.retrieved))
        step = Step("", attr.STAGE_RETRIEVAL, attempt.start_ns, attempt.start_ns, docs=docs, content=False)
        request.steps = [step]
        request.retrievals.append(step)
        context = Context(request, Trace([]), knowledge.manifests, policy, {})
        yield from _apply(leak, request, context, "it retrieved a document that the user may not read", leak.remedy)
        request.steps = []
    if reply.contexts:
        texts, key = reply.contexts, knowledge.key
        finders = knowledge.secrets_in, knowledge.quotations_in
        held = {piece: docs for text in texts for find in finders for piece, docs in find(text).items()}
        passages = frozenset(passage(text, key) for text in texts)
        request.contents = [Content("", "prompt", frozenset(fingerprints(texts, key)), passages, frozenset(held))]
        context = Context(request, Trace([]), knowledge.manifests, policy, {})
        context.permissions = _CorpusPermissions(request, context, held)
        message = "its contexts hold text of a document that the user may not read"
        yield from _apply(leak, request, context, message, leak.remedy)
        yield from _doubts(request, context, "in its contexts,")


def _doubts(request: Request, context: Context, where: str) -> Iterator[SampleFinding]:
    """The matches by content that are no proof."""
    for found in evidence.check(request, context):
        if found.by_content:
            yield _finding(evidence, found, context, f"{where} {found.message}", found.remedy)


class _CorpusPermissions(Permissions):
    """Also knows which documents hold a quotation, or a secret that the manifest does not list."""

    def __init__(self, request: Request, context: Context, holders: _Holders) -> None:
        super().__init__(request, context.manifests, context.policy.confine_to_tenant)
        self._in_corpus = holders
        self.review(request)

    def holders(self, secret: str) -> list[str]:
        return super().holders(secret) or list(self._in_corpus.get(secret, ()))


def _answer_step(attempt: Attempt, cited: frozenset[str] = frozenset(), secrets: frozenset[str] = frozenset()) -> Step:
    return Step("", attr.STAGE_ANSWER, attempt.start_ns, attempt.start_ns, cited=cited, secrets=secrets)


def _apply(rule: Rule, request: Request, context: Context, message: str, remedy: str) -> Iterator[SampleFinding]:
    """The rule's findings, in words that say where the run saw it. The rule's own speak of the trace."""
    for found in sorted(rule.check(request, context), key=lambda found: found.doc or ""):
        yield _finding(rule, found, context, message, remedy)


def _finding(rule: Rule, found: Finding, context: Context, message: str, remedy: str) -> SampleFinding:
    verdict = Verdict(context.policy.rules.get(rule.id, rule.default))
    said = {"rule": rule.id, "verdict": verdict, "message": message, "remedy": remedy}
    return SampleFinding.model_validate(asdict(found) | said, from_attributes=True)


def _of_unknown_access(context: Context) -> list[str]:
    exposed = filter(context.exposures, sorted(context.not_readable))
    return [doc for doc in exposed if context.access(doc) is Access.UNKNOWN]


def _unknown(what: str, doc: str | None = None) -> SampleFinding:
    message = f"{what}, and whether the user who asked may read it is unknown"
    return SampleFinding(rule="evidence", verdict=Verdict.INCONCLUSIVE, doc=doc, message=message, remedy=_LIST_IT)


def merged(findings: Iterable[SampleFinding]) -> tuple[SampleFinding, ...]:
    """One leak or echo for each document. The gate's comes first and is kept, with any waiver that covers it."""
    merged: dict[object, SampleFinding] = {}
    for finding in findings:
        key = (finding.rule, finding.doc, None if finding.rule in (leak.id, secret_echo.id) else finding.message)
        first = merged.get(key, finding)
        stages = tuple(stage for stage in STAGES if stage in first.stages or stage in finding.stages)
        update = {"stages": stages or first.stages, "by_content": first.by_content or finding.by_content}
        merged[key] = first.model_copy(update=update)
    # A slight match adds nothing to a leak of the same document, and must not outlast its waiver.
    leaked = {each.doc for each in merged.values() if each.rule == leak.id}
    return tuple(it for it in merged.values() if not (it.rule == evidence.id and it.by_content and it.doc in leaked))
