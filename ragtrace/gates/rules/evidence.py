from collections.abc import Iterable, Iterator

from ragtrace.access import Access
from ragtrace.contract import attributes as attr
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.content import is_detectable
from ragtrace.gates.context import STAGES, Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.permissions import CHANGED, STALE, how_to_settle
from ragtrace.gates.request import Request, Step, id_remedy

_RECORD_PROMPT = "Record what entered the prompt, with `request.answer(context=...)`."
_NAME_USER = "Have your instrumentation name the user, as a rule in `user.id`. docs/other-instrumentation.md says how."


@rule("evidence", default=Verdict.INCONCLUSIVE)
def evidence(request: Request, context: Context) -> Iterator[Finding]:
    """A request must leave enough evidence to be judged."""
    for damage in request.damage:
        yield Finding(damage.span_id, None, damage.cause, damage.remedy)
    if request.schema is not None and request.schema != attr.SCHEMA_VERSION:
        message = f"the request was recorded in another version of the span format than {attr.SCHEMA_VERSION}"
        yield Finding(request, None, message, "Upgrade the gate to the application's release of ragtrace.")
    if context.permissions.indexes:
        version = context.permissions.indexes[0].corpus_version
        if version is not None and request.corpus_version not in (None, version):
            remedy = "Gate with the manifest whose `corpus_version` is the one that the application records."
            yield Finding(request, None, "the request and the manifest give different corpus versions", remedy)
        if context.not_readable:
            yield from _unknown_documents(request, context)
        for answer in request.answers:
            if answer.secrets:
                yield from _unknown_secrets(answer, answer.secrets, "the answer", context)
        if request.contents or context.matches or request.content_damage:
            yield from _of_content(request, context)
    elif request.has_span:
        yield _no_manifest(request, context)
    for step in context.unidentified:
        message = "a passage has no document id, and the gate does not recognise its text"
        yield Finding(step, None, message, id_remedy(step.id_field))
    for step, _, checks in context.needing_check:
        if checks is None:
            message = f"the trace does not show whether the access check ended before the step {step.stage} began"
            remedy = (
                "End the check before the step begins, and do not nest one in the other. "
                f"Without the SDK, also list the check's span id in the step's {attr.AFTER}."
            )
            yield Finding(step, None, message, remedy)
    if request.outcome == "ok" and request.has_span and not request.answers:
        yield from _unfinished(request, context)


def _no_manifest(request: Request, context: Context) -> Finding:
    if not context.manifests:
        return Finding(request, None, "no manifest was given", "Say who may read what with --manifest FILE.")
    if request.key_id and request.key_id not in context.manifests.key_ids:
        message = f"the request was recorded with a key (id {request.key_id}) for which the gate has no manifest"
        remedy = (
            "Give the gate the application's key in RAGTRACE_KEY, or in RAGTRACE_OLD_KEYS if it is an earlier one. "
            "If the manifest is sealed, seal it again with that key."
        )
        return Finding(request, None, message, remedy)
    if request.start_ns <= 0:
        message = "the request has no start time, so the gate cannot choose among the dated manifests"
        return Finding(request, None, message, "Export the spans with their start times.")
    remedy = "Add a manifest whose `valid_from` is before the request, or leave older requests out with --since."
    return Finding(request, None, "no manifest was valid when the request began", remedy)


def _unknown_documents(request: Request, context: Context) -> Iterator[Finding]:
    permissions = context.permissions
    external = {doc for each in request.retrievals if each.origin == "external" for doc in each.docs}
    external -= {doc for each in request.retrievals if each.origin != "external" for doc in each.docs}
    for doc in context.not_readable:
        decision = context.decision(doc)
        if decision.access is Access.NO or decision in (CHANGED, STALE):
            continue
        seen, listed = context.exposures(doc), permissions.entry(doc) is not None
        if not listed:
            seen = [] if doc in external else [(stage, step) for stage, step in seen if stage != "cited"]
        if seen and listed and request.foreign and request.user is None:
            yield _unknown(seen[0][1], doc, "the trace names no user", _NAME_USER)
        elif seen:
            step = seen[0][1]
            remedy = id_remedy(step.id_field) if step.id_field and not listed else how_to_settle(decision)
            yield _unknown(step, doc, decision.reason, decision.remedy or remedy)


def _unknown(step: Step, doc: str, reason: str, remedy: str) -> Finding:
    return Finding(step, doc, f"the gate cannot tell whether a document was allowed: {reason}", remedy)


def _of_content(request: Request, context: Context) -> Iterator[Finding]:
    if context.manifests.has_fingerprints:
        for damage in request.content_damage:
            yield Finding(damage.span_id, None, damage.cause, damage.remedy)
        if not context.is_checked_by_content and any(each.is_fingerprinted for each in request.contents):
            remedy = "Make the fingerprints again, with the application's key in RAGTRACE_KEY or RAGTRACE_OLD_KEYS."
            yield Finding(request, None, "the manifest's fingerprints were not made with the request's key", remedy)
    if request.foreign and not context.is_checked_by_content and not (request.retrievals or request.reranks):
        remedy = "Add the documents' fingerprints to the manifest, with `ragtrace manifest build --text`."
        yield Finding(
            request, None, "the trace shows no retrieval, and its text was not compared with the documents", remedy
        )
    for match in context.matches:
        # What its id shows is reported already.
        is_known = match.doc in context.not_readable and context.exposures(match.doc)
        if match.doubt and not is_known and match.decision is not STALE:
            stages = tuple(stage for stage in STAGES if any(each.stage == stage for each in match.seen))
            if match.amount:
                message = f"text was found that may come from a forbidden document, but {match.doubt.cause}"
            else:
                message = f"a prompt holds the id of a document, but {match.doubt.cause}"
            yield Finding(match.seen[0].span_id, match.doc, message, match.doubt.remedy, stages, match.amount)
    if request.outcome == "ok":
        yield from _of_unguarded_content(request, context)
    for content in filter(context.is_guarded, request.contents):
        # One of a document that is reported already says nothing new.
        secrets = [it for it in content.secrets if context.not_readable.isdisjoint(context.permissions.holders(it))]
        yield from _unknown_secrets(content.span_id, secrets, "other instrumentation's text", context)


def _shown_left_out(request: Request, context: Context) -> set[str]:
    """Text that was known when it was retrieved before the filter would be known in a prompt too."""
    if not (context.unguarded_matches and _has_watched_prompts(request, context)):
        return set()
    proven = (each for each in context.unguarded_matches if each.fingerprints > 1 and not each.doubt)
    return {each.doc for each in proven if all(is_detectable(it) for seen in each.seen for it in seen.passages)}


def _has_watched_prompts(request: Request, context: Context) -> bool:
    has_prompt = any(
        each.stage == "prompt" and each.is_fingerprinted and not each.is_of_chunks for each in request.contents
    )
    return has_prompt and context.is_checked_by_content and not request.has_unread_call


def _of_unguarded_content(request: Request, context: Context) -> Iterator[Finding]:
    """A document with an id is judged by that, and our own answer step says which of our own chunks went on."""
    ours = {step.span_id for step in request.steps if not step.foreign and request.answers}
    explained = _shown_left_out(request, context) | context.not_readable
    for match in context.unguarded_matches:
        if match.doc not in explained and match.decision is not STALE:
            for span_id in sorted({each.span_id for each in match.seen} - ours)[:1]:
                message = _not_shown_left_out("text that may be forbidden")
                yield Finding(span_id, match.doc, message, _RECORD_PROMPT, (), match.amount)
    permissions = context.permissions
    for content in () if _has_watched_prompts(request, context) else request.contents:
        for secret in () if context.is_guarded(content) else content.secrets:
            if permissions.decide_secret(secret, False).access is not Access.YES:
                for doc in set(permissions.holders(secret)) - explained:
                    message = _not_shown_left_out("a secret that may be forbidden")
                    yield Finding(content.span_id, doc, message, _RECORD_PROMPT)


def _not_shown_left_out(what: str) -> str:
    return f"{what} was retrieved before the filter, and nothing shows that it stayed out of the prompt"


def _unknown_secrets(where: Step | str, secrets: Iterable[str], place: str, context: Context) -> Iterator[Finding]:
    for secret in secrets:
        decision = context.permissions.decide_secret(secret)
        if decision.access is Access.UNKNOWN and decision not in (CHANGED, STALE):
            message = f"the gate cannot tell whether a secret in {place} was allowed: {decision.reason}"
            yield Finding(where, None, message, how_to_settle(decision))


def _unfinished(request: Request, context: Context) -> Iterator[Finding]:
    if not request.steps and request.complete and not request.foreign:
        remedy = "Record its check, retrieval and answer. If you turned the request away, call `request.reject()`."
        yield Finding(request, None, "the request succeeded, but recorded no steps", remedy)
    left_out = _shown_left_out(request, context)
    for retrieval in context.unguarded:
        for doc in (retrieval.docs & context.not_readable) - left_out:
            decision = context.permissions.decide(doc)
            if decision.access is Access.NO:
                yield Finding(retrieval, doc, _not_shown_left_out("a forbidden document"), _RECORD_PROMPT)
            elif decision is STALE:
                continue
            elif context.permissions.indexes and (retrieval.origin != "external" or context.permissions.entry(doc)):
                yield Finding(retrieval, doc, _not_shown_left_out("a document of unknown access"), _RECORD_PROMPT)
