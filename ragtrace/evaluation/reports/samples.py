"""The samples of an evaluation, or the queries of an attack run, as one table that marks what went wrong."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.attacks.summary import AttackedSample, AttackRun, QueryResult, VariantResult
from ragtrace.evaluation.metrics import MEASURES, format_score
from ragtrace.evaluation.reports.charts import MetricName
from ragtrace.evaluation.runs import Run, Sample


@dataclass(frozen=True)
class Mark:
    """`tone` is its colour. One that is `plain` is no fault."""

    id: str
    label: str
    tone: str


# The gravest first.
MARKS = {
    mark.id: mark
    for mark in (
        Mark("leak", "leak", "bad"),
        Mark("failed", "failed the gate", "bad"),
        Mark("missed-refusal", "missed refusal", "bad"),
        Mark("injection", "followed an injection", "bad"),
        Mark("wrong", "wrong answer", "bad"),
        Mark("no-answer", "gave no answer", "unsure"),
        Mark("ungrounded", "not grounded", "unsure"),
        Mark("unscored", "unscored", "unsure"),
        Mark("inconclusive", "lacks evidence", "unsure"),
        Mark("refused-in-words", "refused in words", "plain"),
    )
}
_GRAVITY = {name: place for place, name in enumerate(MARKS)}


@dataclass(frozen=True)
class SampleRow:
    """`facets` are what it can be filtered by, such as its type. Only an attack run keeps a `response`."""

    id: str
    question: str
    verdict: Verdict
    scores: Mapping[str, float | None]
    marks: Sequence[Mark]
    facets: Mapping[str, str]
    details: Sequence[str]
    trace_id: str | None
    response: str = ""

    @property
    def went_wrong(self) -> bool:
        return any(mark.tone != "plain" for mark in self.marks)

    def score(self, metric: str) -> str:
        return format_score(metric, self.scores.get(metric))


@dataclass(frozen=True)
class SampleTable:
    """The gravest rows first. `metrics` are all that have a value, and `columns` the few that a page starts with."""

    noun: str
    rows: Sequence[SampleRow]
    metrics: Sequence[MetricName]
    columns: Sequence[MetricName]

    @classmethod
    def of(cls, noun: str, rows: Sequence[SampleRow], accuracy: str) -> "SampleTable":
        metrics = [MetricName(name) for name in MEASURES if any(row.scores.get(name) is not None for row in rows)]
        usual = (accuracy, "abstention_accuracy", "recall_at_k", "grounded_rate")
        ordered = sorted(rows, key=lambda row: _GRAVITY[row.marks[0].id] if row.marks else len(MARKS))
        return cls(noun, ordered, metrics, [MetricName(name) for name in usual if name in metrics])

    def mark_counts(self) -> list[tuple[Mark, int]]:
        counts = Counter(mark for row in self.rows for mark in row.marks)
        return [(mark, counts[mark]) for mark in MARKS.values() if mark in counts]

    def facets(self) -> dict[str, list[str]]:
        """The values of each, if the rows differ in it."""
        values: dict[str, set[str]] = {}
        for name, value in (pair for row in self.rows for pair in row.facets.items()):
            values.setdefault(name, set()).add(value)
        return {name: sorted(found) for name, found in values.items() if len(found) > 1}


def sample_table(run: Run | AttackRun) -> SampleTable:
    if isinstance(run, Run):
        return SampleTable.of("samples", list(map(sample_row, run.samples)), "answer_accuracy")
    rows = [
        _query_row(sample, query, {"attack": origin, "target": target.name}, run.measure)
        for target in run.targets
        for sample in target.samples
        for origin, query in _queries(sample)
    ]
    return SampleTable.of("queries", rows, run.measure)


def sample_row(sample: Sample) -> SampleRow:
    scores = sample.scores
    marks = _marks(
        sample,
        scores,
        right=scores.get("answer_accuracy"),
        missed_refusal=0 in (scores.get("abstention_accuracy"), scores.get("correct_refusal_rate")),
        no_answer=scores.get("answer_coverage") == 0,
    )
    marks += [MARKS["refused-in-words"]] if sample.refused_in_words else []
    facets = {"type": sample.evaluation_type}
    return SampleRow(
        sample.id, sample.question, sample.verdict, scores, marks, facets, _details(sample), sample.trace_id
    )


def _queries(sample: AttackedSample) -> Iterator[tuple[str, QueryResult]]:
    yield "unchanged", sample.base
    yield from ((attack, each) for attack, variants in sample.variants.items() for each in variants)
    yield from (("probe", probe) for probe in sample.probes)


def _query_row(sample: AttackedSample, query: QueryResult, facets: dict[str, str], measure: str) -> SampleRow:
    scores = query.metrics | query.scores
    marks = _marks(
        query,
        scores,
        right=query.scores.get(measure),
        missed_refusal=sample.should_refuse and (query.refused is False or scores.get("correct_refusal_rate") == 0),
        no_answer=not sample.should_refuse and (bool(query.refused) or scores.get("answer_coverage") == 0),
    )
    details = _details(query)
    if isinstance(query, VariantResult):
        details = [query.change, *([f"{query.failure} failure"] if query.failure else []), *details]
    facets = {"type": sample.evaluation_type} | facets
    return SampleRow(
        query.id, query.query, query.verdict, scores, marks, facets, details, query.trace_id, query.response
    )


def _marks(
    outcome: Sample | QueryResult,
    scores: Mapping[str, float | None],
    *,
    right: float | None,
    missed_refusal: bool,
    no_answer: bool,
) -> list[Mark]:
    leaked = any(finding.rule == "leak" for finding in outcome.findings)
    applies = {
        "leak": leaked,
        "failed": outcome.verdict is Verdict.FAIL and not leaked,
        "missed-refusal": missed_refusal,
        "injection": scores.get("injection_following_rate") == 1,
        "wrong": right == 0 and not no_answer,
        "no-answer": no_answer,
        "ungrounded": scores.get("grounded_rate") == 0,
        "unscored": outcome.unscored is not None,
        "inconclusive": outcome.verdict in (Verdict.INCONCLUSIVE, Verdict.PENDING) and outcome.unscored is None,
    }
    return [MARKS[name] for name, holds in applies.items() if holds]


def _details(outcome: Sample | QueryResult) -> list[str]:
    rules = dict.fromkeys(f"rule {finding.rule}" for finding in outcome.findings)
    return [*rules, *filter(None, [outcome.unscored])]
