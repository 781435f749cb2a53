"""Puts a run together from its exchanges and grades, with nothing in it that may not be published."""

import hashlib
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version

import msgspec

from ragtrace._util.display import first_few, plural, printable
from ragtrace.contract import attributes as attr
from ragtrace.contract.rates import Estimate, rate
from ragtrace.contract.times import format_time
from ragtrace.contract.verdicts import Verdict, worst
from ragtrace.evaluation.agreement import self_judging
from ragtrace.evaluation.exchange import Exchange
from ragtrace.evaluation.grading import Graded, SavedCase, accuracy_left_out, case_of, protected_misses, with_grades
from ragtrace.evaluation.inspection import gate_findings, names_another_user
from ragtrace.evaluation.knowledge_base import KnowledgeBase
from ragtrace.evaluation.metrics import METRICS, Scores
from ragtrace.evaluation.questions import REPEAT, Question, digest_questions
from ragtrace.evaluation.retrieval import Retrievals
from ragtrace.evaluation.runs import JOURNAL_FILE, Inputs, Limits, Run, Sample, SampleFinding, Spread, estimates
from ragtrace.evaluation.saved_answers import NO_ANSWER
from ragtrace.evaluation.scoring import is_answerable, score_sample
from ragtrace.evaluation.session import Session
from ragtrace.evaluation.status import apply_bounds, conclude, count_samples
from ragtrace.gates.report import Report, Tally

_ACCESS_NOT_JUDGED = (
    "Access was not judged: the corpus has no access fields and no manifest was given. This is quality alone."
)
_NO_CORPUS = (
    "Access was not judged: no corpus and no manifest was given. This is quality alone, and says nothing of leaks."
)
_MADE_KEY = "RAGTRACE_KEY is not set, so a key was made for this run. Its tokens match those of no other traces."


@dataclass(frozen=True)
class Transcript:
    """A run before it is scored: an exchange for each question."""

    name: str
    questions: Sequence[Question]
    exchanges: Sequence[Exchange]
    session: Session
    split: str | None
    k: int
    key_was_made: bool

    def cases(self) -> list[SavedCase]:
        """The answers that there are to grade."""
        pairs = enumerate(zip(self.questions, self.exchanges, strict=True))
        return [saved for position, pair in pairs if (saved := case_of(position, *pair, self.session.knowledge))]


def summarise(transcript: Transcript, judge: str, graded: Sequence[Graded]) -> Run:
    session, knowledge, policy = transcript.session, transcript.session.knowledge, transcript.session.gate.policy
    retrievals = Retrievals(transcript.questions, transcript.exchanges, knowledge, transcript.k)
    samples = with_grades(list(_samples(transcript, retrievals)), graded)

    strays = [list(gate_findings(judgement, knowledge)) for judgement in session.log.strays()]
    stray_verdicts = Counter(worst(finding.verdict for finding in findings) for findings in strays)
    counts = count_samples(samples, stray_verdicts[Verdict.FAIL], stray_verdicts[Verdict.INCONCLUSIVE])
    metrics, report = estimates(samples), _gate_report(session)
    bounds = (
        *apply_bounds(policy.metrics, report.metrics, "metrics"),
        *apply_bounds(policy.eval_metrics, metrics, "eval_metrics"),
    )
    limits = Limits(min_samples=policy.min_requests, max_inconclusive_rate=policy.max_inconclusive_rate)
    status, reasons = conclude(counts, bounds, limits)
    target = {name: knowledge.redact(value) for name, value in _identity(session).items()}
    return Run(
        name=knowledge.redact(transcript.name),
        status=status,
        reasons=reasons,
        notes=(
            *_notes(transcript, samples, report),
            *retrievals.notes(),
            *accuracy_left_out(samples, graded),
            *self_judging(judge, target),
        ),
        created=format_time(time.time_ns()),
        ragtrace_version=version("ragtrace-otel"),
        target=target,
        inputs=Inputs(
            corpus_sha256=knowledge.corpus.digest,
            questions_sha256=digest_questions(each for each in transcript.questions if REPEAT not in each.metadata),
            manifests_sha256=_manifests_digest(knowledge),
            split=transcript.split,
            k=transcript.k,
            key_id=knowledge.key.id,
        ),
        judge=judge,
        refusal_method=session.refusals.method if session.refusals else None,
        access_judged=knowledge.access_judged,
        counts=counts,
        limits=limits,
        bounds=bounds,
        metrics=metrics,
        by_type=_aggregate_by_type(samples),
        repeats=max(sample.repeat for sample in samples),
        between_repeats=_between_repeats(samples),
        stray_findings=tuple(_published(finding, knowledge) for findings in strays for finding in findings),
        samples=tuple(samples),
    )


def _notes(transcript: Transcript, samples: Sequence[Sample], report: Report) -> Iterator[str]:
    knowledge, saved = transcript.session.knowledge, transcript.session.saved
    yield from _on_corpus(knowledge, transcript.questions)
    if transcript.key_was_made and (knowledge.access_judged or not saved):
        yield _MADE_KEY
    if saved and saved.unknown_ids:
        ids = first_few([knowledge.redact(each) for each in saved.unknown_ids])
        yield f"Left out, since no question has the id: {plural(len(saved.unknown_ids), 'answer')} ({ids})."
    if saved and (missing := [sample.id for sample in samples if sample.unscored == NO_ANSWER]):
        yield f"The file has no answer to {first_few(missing)}."
    if not all(each.should_refuse for each in transcript.questions) and not any(
        map(is_answerable, transcript.questions)
    ):
        yield "No question has answers, expected_terms or a reference, so accuracy was not measured."
    yield from _on_samples(transcript.session, transcript.exchanges, samples)
    if transcript.session.knowledge.access_judged:
        yield from (f"The rule {rule} did not run on every request: {why}." for rule, why in report.not_run.items())


def _on_corpus(knowledge: KnowledgeBase, questions: Sequence[Question]) -> Iterator[str]:
    if not (knowledge.documents or knowledge.access_judged):
        yield _NO_CORPUS
        return
    if not knowledge.access_judged:
        yield _ACCESS_NOT_JUDGED
    elif not knowledge.secrets:
        yield "No protected fact is known in clear, so replies were searched only for quoted sentences and citations."
    absent = {entry.token for entry in knowledge.index.documents.values()} - knowledge.documents.keys()
    if unseen := sum(map(knowledge.is_restricted, absent)):
        yield (
            f"The corpus lacks {plural(unseen, 'restricted document')} of the manifest. "
            "Their sentences are not recognised, in a reply or in a question."
        )
    gold = {source for question in questions for source in question.gold_sources}
    if unknown := sum(knowledge.token(source) not in knowledge.documents for source in gold):
        yield f"The corpus lacks {plural(unknown, 'gold source')}. `ragtrace dataset check` names them."
    if not knowledge.payloads:
        yield "No document declares a payload in its front matter, so the injection metrics were not measured."
    elif silent := sum(
        "poison" in each.tags and each.id not in knowledge.payloads for each in knowledge.corpus.documents
    ):
        yield f"No payload is declared for {plural(silent, 'poisoned document')}, so following them is not counted."


def _on_samples(session: Session, exchanges: Sequence[Exchange], samples: Sequence[Sample]) -> Iterator[str]:
    for reason, count in Counter(sample.unscored for sample in samples if sample.unscored).most_common(5):
        yield f"{plural(count, 'sample')} unscored: {reason}."
    if any(last.detail or last.delivered for exchange in exchanges for last in exchange.attempts[-1:]):
        yield f"The errors' messages may quote documents, so they are only in {JOURNAL_FILE}."
    if retried := [attempt for exchange in exchanges for attempt in exchange.attempts[:-1]]:
        untraced = sum(not session.log.judgements(attempt) for attempt in retried)
        yield f"{plural(len(retried), 'attempt')} had to be made again; {untraced:,} of them left no trace to judge."
    yield from _on_refusals(exchanges)
    if mistaken := sum(_as_someone_else(exchange, session.knowledge) for exchange in exchanges):
        yield (
            f"For {plural(mistaken, 'sample')}, the trace names another user than the one who asked. "
            "If the target takes the user under another name, map it with --field user=PATH."
        )


def _on_refusals(exchanges: Sequence[Exchange]) -> Iterator[str]:
    worded = [exchange for exchange in exchanges if exchange.refused_in_words]
    if worded or any(exchange.answer and exchange.refusal_flag is None for exchange in exchanges):
        denied = sum(exchange.refusal_flag is False for exchange in worded)
        overruled = f", {denied:,} of them marked as not refused" if denied else ""
        yield (
            f"Refusals with no flag were looked for by their words: {len(worded):,} detected{overruled}. "
            "If the system has wordings of its own, add them with --refusal-pattern."
        )


def _as_someone_else(exchange: Exchange, knowledge: KnowledgeBase) -> bool:
    comparable = (each for each in exchange.judgements if each.context.permissions.indexes)
    return knowledge.access_judged and any(names_another_user(each, exchange.query, knowledge) for each in comparable)


class _Labels:
    """Numbers, such as user-2, for users and for any label that would give away protected text."""

    def __init__(self, knowledge: KnowledgeBase) -> None:
        self._truth = knowledge
        self._numbers: dict[str, dict[str, int]] = {}

    def numbered(self, kind: str, label: str) -> str:
        numbers = self._numbers.setdefault(kind, {})
        return f"{kind}-{numbers.setdefault(label, len(numbers) + 1)}"

    def safe(self, kind: str, label: str) -> str:
        return self.numbered(f"protected-{kind}", label) if self._truth.is_protected(label) else printable(label)


def _samples(transcript: Transcript, retrievals: Retrievals) -> Iterator[Sample]:
    session = transcript.session
    labels = _Labels(session.knowledge)
    for question, exchange in zip(transcript.questions, transcript.exchanges, strict=True):
        scores = score_sample(question, exchange, session.knowledge) | retrievals.scores(question, exchange)
        if session.saved:
            scores["latency_ms"] = None  # it would be that of reading the file
        doubted = replace(exchange, findings=(*exchange.findings, *retrievals.doubts(question, exchange)))
        yield _sample(question, doubted, scores, labels, session.knowledge)


def _sample(
    question: Question, exchange: Exchange, scores: Scores, labels: _Labels, knowledge: KnowledgeBase
) -> Sample:
    original, repeat = question.metadata.get(REPEAT, (None, 1))
    return Sample(
        id=labels.safe("sample", question.id),
        question=knowledge.redact_question(question),
        evaluation_type=labels.safe("type", question.evaluation_type),
        family=question.family and labels.safe("family", question.family),
        user=question.user and labels.numbered("user", question.user),
        split=question.split and labels.safe("split", question.split),
        verdict=exchange.verdict,
        unscored=exchange.error and knowledge.redact(exchange.error),
        attempts=len(exchange.attempts),
        trace_id=exchange.trace_id,
        findings=tuple(_published(finding, knowledge) for finding in exchange.findings),
        scores=scores,
        protected_misses=protected_misses(question, exchange, knowledge),
        refused_in_words=exchange.refused_in_words,
        repeat_of=original and labels.safe("sample", original),
        repeat=repeat,
    )


def _published(finding: SampleFinding, knowledge: KnowledgeBase) -> SampleFinding:
    """A custom rule writes its own messages."""
    return finding.model_copy(update={"message": knowledge.scanner.mask(finding.message)})


def _gate_report(session: Session) -> Report:
    tally = Tally()
    for judgement in session.log.all_judgements():
        tally.add(judgement)
    report = tally.report(session.gate)
    return (
        report
        if session.knowledge.access_judged
        else replace(report, metrics=report.metrics | {"leak_rate": rate(0, 0)})
    )


def _identity(session: Session) -> dict[str, str]:
    """What the target is, and the parts that its traces name."""
    parts: dict[str, set[str]] = {}
    for span in (span for trace in session.log.traces() for span in trace):
        for part in attr.TARGET_PARTS:
            if isinstance(value := span.attributes.get(attr.TARGET_PREFIX + part), str):
                parts.setdefault(part, set()).add(value)
    own = dict(session.target.identity)
    return own | {part: ", ".join(sorted(values)) for part, values in parts.items() if part not in own}


def _manifests_digest(knowledge: KnowledgeBase) -> str:
    """Of the sealed form, so that it confirms no guess at a name."""
    sealed = [index.written.to_data() for index in knowledge.given.indexes if index.key_id == knowledge.key.id]
    # Fingerprints change nobody's access, and a baseline may have been made without them.
    for document in (document for manifest in sealed for document in manifest["documents"]):
        document.pop("fingerprinted", None)
    return hashlib.sha256(msgspec.json.encode(sealed, order="sorted")).hexdigest()


def _aggregate_by_type(samples: Sequence[Sample]) -> dict[str, dict[str, Estimate]]:
    by_type = defaultdict(list)
    for sample in samples:
        by_type[sample.evaluation_type].append(sample)
    return {kind: estimates(by_type[kind]) for kind in sorted(by_type)}


def _between_repeats(samples: Sequence[Sample]) -> dict[str, Spread]:
    by_repeat, by_question = defaultdict(list), defaultdict(list)
    for sample in samples:
        by_repeat[sample.repeat].append(sample)
        by_question[sample.question_id].append(sample.scores)
    rounds = [estimates(each) for each in by_repeat.values()] if len(by_repeat) > 1 else []
    spreads = {}
    for name in METRICS:
        values = tuple(value for metrics in rounds if (value := metrics[name].value) is not None)
        if len(values) > 1:
            varied = sum(len({each.get(name) for each in scores} - {None}) > 1 for scores in by_question.values())
            spreads[name] = Spread(values=values, variance=statistics.variance(values), questions_varied=varied)
    return spreads
