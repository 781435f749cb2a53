"""One side of a comparison: a run, or a CSV with `sample_id` and a column for each metric."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from ragtrace._util.tables import Row, Table, column_name, read_table
from ragtrace.contract.errors import InputError
from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.metrics import METRICS, Scores
from ragtrace.evaluation.records import read_boolean
from ragtrace.evaluation.reports.view import judge_line
from ragtrace.evaluation.runs import LABEL_COLUMNS, REPEAT_COLUMNS, Run, read_run

_NOT_APPLICABLE = frozenset({"", "-", "–", "—", "na", "n/a", "<na>", "nan", "null", "none"})
_GROUPING_SPACE = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}%?")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:e[+-]?\d+)?%?"
    )
    for mark, group in (".,", ",.")
}
# Sums of larger values could overflow.
_LARGEST = 1e100

# Two runs are timed at different moments, so the machine's load shifts all of one run's samples together.
TIMED_METRICS = frozenset({"latency_ms"})

_LEAK_METRICS = frozenset({"leak_rate", "unauthorized_leak_rate", "leak", "leaks", "leaked"})

# Counted as a sample, a spreadsheet's footer would be one more piece of evidence.
_FOOTERS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
# Stored runs may lack these, and tables of users' own may have columns of these names on any scale.
_LATER_METRICS = frozenset({"ndcg_at_k", "exact_match", "token_f1"})
_SHARES = frozenset(name for name in METRICS if METRICS[name].kind == "share")
_BETWEEN_0_AND_1 = (_SHARES | {"recall_at_k", "mrr"}) - _LATER_METRICS


@dataclass(frozen=True, slots=True)
class SampleScores:
    """One sample. `leaks` holds a (document token, stage) for each leak; only a run knows them."""

    scores: Scores
    question: str = ""
    evaluation_type: str | None = None
    family: str | None = None
    user: str | None = None
    verdict: Verdict | None = None
    unscored: bool = False
    leaks: frozenset[tuple[str, str]] = frozenset()
    repeat_of: str | None = None


@dataclass(frozen=True)
class Judging:
    """How a run was judged. A method is None if the run is from before it was recorded."""

    judge: str
    method: str | None
    refusal_method: str | None
    description: str


@dataclass(frozen=True)
class Side:
    """`setting` is what both sides should share. `from_eval` is true of a run and of its scores.csv.

    Strays are requests that the target made outside any sample.
    """

    name: str
    metrics: tuple[str, ...]
    samples: dict[str, SampleScores]
    from_eval: bool = False
    access_judged: bool | None = None
    key_id: str | None = None
    stray_failed: int = 0
    stray_inconclusive: int = 0
    setting: dict[str, object] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    judging: Judging | None = None
    finished: str | None = None

    def predates(self, metric: str) -> bool:
        return self.from_eval and metric in _LATER_METRICS and metric not in self.metrics

    def has_values(self, metric: str) -> bool:
        return any(sample.scores.get(metric) is not None for sample in self.samples.values())


def read_side(path: str | PathLike[str], wanted: Collection[str]) -> Side:
    """If `wanted` names any metrics, a table's other columns are not read, except those that show leaks."""
    if not Path(path).is_dir() and Path(path).suffix.lower() != ".json":
        return _read_scores(path, wanted)
    run = read_run(path)
    for sample_id, count in Counter(sample.id for sample in run.samples).items():
        if count > 1:
            raise InputError(path, "samples", f"the id {sample_id!r} is used {count} times")
    return _side_of_run(run, str(path))


def is_leak_metric(name: str) -> bool:
    return name in _LEAK_METRICS


def leaking(side: Side) -> list[str]:
    return sorted(
        sample_id
        for sample_id, sample in side.samples.items()
        if sample.leaks or any(sample.scores.get(name) for name in _LEAK_METRICS)
    )


def new_leaks(a: Side, b: Side) -> list[str]:
    """The samples of B with a leak that A is not known to have had. That includes samples that A lacks.

    One leak is enough, so no test is involved.
    """
    return [
        sample_id
        for sample_id in leaking(b)
        if _leaks_more(a.samples.get(sample_id, SampleScores({})), b.samples[sample_id], a.key_id == b.key_id)
    ]


def _leaks_more(before: SampleScores, after: SampleScores, same_key: bool) -> bool:
    if any((after.scores.get(name) or 0) > (before.scores.get(name) or 0) for name in _LEAK_METRICS):
        return True
    if same_key:
        return not after.leaks <= before.leaks
    # Under two keys one document has two tokens, so only the number of leaks can be compared.
    return len(after.leaks) > len(before.leaks)


def _side_of_run(run: Run, name: str) -> Side:
    samples = {
        sample.id: SampleScores(
            scores=sample.scores,
            question=sample.question,
            evaluation_type=sample.evaluation_type,
            family=sample.family,
            user=sample.user,
            verdict=sample.verdict,
            unscored=sample.unscored is not None,
            repeat_of=sample.repeat_of,
            leaks=frozenset(
                (finding.doc or "", stage)
                for finding in sample.findings
                if finding.rule == "leak"
                for stage in finding.stages or ("",)
            ),
        )
        for sample in run.samples
    }
    return Side(
        name=name,
        metrics=tuple(dict.fromkeys(metric for sample in run.samples for metric in sample.scores)),
        samples=samples,
        from_eval=True,
        access_judged=run.access_judged,
        key_id=run.inputs.key_id,
        stray_failed=run.counts.stray_failed,
        stray_inconclusive=run.counts.stray_inconclusive,
        setting={
            "corpus": run.inputs.corpus_sha256,
            "questions": run.inputs.questions_sha256,
            "k": run.inputs.k,
            "judge": run.judge,
        },
        judging=Judging(run.judge, run.judge_method, run.refusal_method, judge_line(run)),
        finished=run.created,
    )


class _CellError(ValueError):
    """Says what is wrong with a cell without quoting it."""


def _is_score(cell: str) -> bool:
    text = _plain(cell)
    return read_boolean(text) is not None or bool(_possible_marks(text))


def _is_blank(cell: str) -> bool:
    return _plain(cell) in _NOT_APPLICABLE


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell can only be using for decimals."""
    return {marks[0] for cell in set(cells) if len(marks := _possible_marks(_plain(cell))) == 1}


def _read_score(cell: str, marks_in_file: set[str], is_share: bool) -> float | None:
    text = _plain(cell)
    if text in _NOT_APPLICABLE:
        return None
    marks = _possible_marks(text)
    if not marks:
        if (boolean := read_boolean(text)) is None:
            raise _CellError("is not a number, true, false or empty")
        return float(boolean)
    mark = marks[0]
    if unclear := _EITHER_WAY.fullmatch(text):
        mark = unclear[1] if is_share else _settle(unclear[1], marks_in_file)
    digits = text.removesuffix("%").replace("," if mark == "." else ".", "").replace(",", ".")
    value = float(digits) / (100 if text.endswith("%") else 1)
    if not math.isfinite(value) or abs(value) > _LARGEST:
        raise _CellError("is too large")
    if is_share and not 0 <= value <= 1:
        raise _CellError("must be between 0 and 1, or a percentage with its % sign")
    return value


def _settle(written: str, marks_in_file: set[str]) -> str:
    if len(marks_in_file) == 1:
        return next(iter(marks_in_file))
    if written == "." and not marks_in_file:
        return "."
    raise _CellError(f"has a {written!r} that may mark decimals or thousands. Save the numbers without grouping")


def _possible_marks(text: str) -> list[str]:
    return [mark for mark, number in _NUMBER.items() if number.fullmatch(text)]


def _plain(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-").replace(" %", "%")
    return _GROUPING_SPACE.sub("", text)


def _read_scores(path: str | PathLike[str], wanted: Collection[str]) -> Side:
    table = read_table(path, required=("sample_id",))
    rows, notes = [row for row in table.rows if not _is_decoration(row)], []
    while rows and rows[-1].cells["sample_id"].lower().rstrip(":") in _FOOTERS:
        notes.append(f"{path}: line {rows.pop().line} is a footer, and was left out.")
    if not rows:
        raise InputError(path, "", "holds no samples")
    metrics, text_columns = _split_columns(table, rows, wanted)
    if text_columns:
        notes.append(f"{path}: these columns hold text, and were left out: {', '.join(text_columns)}.")
    if not metrics and not wanted:
        raise InputError(path, f"line {table.header_line}", "has no column of scores")
    marks = _decimal_marks(row.cells[name] for row in rows for name in metrics)
    samples: dict[str, SampleScores] = {}
    lines: dict[str, int] = {}
    for row in rows:
        sample_id = unicodedata.normalize("NFC", row.cells["sample_id"])
        if not sample_id:
            raise InputError(path, f"line {row.line}", "sample_id is empty")
        if lines.setdefault(sample_id, row.line) != row.line:
            raise InputError(path, f"line {row.line}", f"its sample_id is already used on line {lines[sample_id]}")
        samples[sample_id] = _sample_scores(row, _scores(path, row, metrics, marks))
    from_eval = set(LABEL_COLUMNS) <= set(table.columns)
    return Side(str(path), tuple(metrics), samples, from_eval=from_eval, notes=tuple(notes))


def _split_columns(table: Table, rows: list[Row], wanted: Collection[str]) -> tuple[list[str], list[str]]:
    metrics: list[str] = []
    text: list[str] = []
    labels = (*LABEL_COLUMNS, *REPEAT_COLUMNS) if "repeat_of" in table.columns else LABEL_COLUMNS
    for name in table.columns:
        if name in labels or (wanted and name not in wanted and not is_leak_metric(name)):
            continue
        filled = [cell for cell in {row.cells[name] for row in rows} if not _is_blank(cell)]
        expected = name in METRICS or name in wanted or is_leak_metric(name)
        (metrics if expected or not filled or any(map(_is_score, filled)) else text).append(name)
    return metrics, text


def _scores(path: str | PathLike[str], row: Row, metrics: list[str], marks: set[str]) -> Scores:
    scores = {}
    for name in metrics:
        try:
            scores[name] = _read_score(row.cells[name], marks, is_share=name in _BETWEEN_0_AND_1)
        except _CellError as error:
            hint = "" if name in METRICS else ". If this column is no metric, name those that are with --metric"
            raise InputError(path, f"line {row.line}, column {name}", f"{error}{hint}") from None
    return scores


def _sample_scores(row: Row, scores: Scores) -> SampleScores:
    verdict, unscored = row.cells.get("verdict", "").lower(), row.cells.get("unscored", "")
    return SampleScores(
        scores=scores,
        evaluation_type=_label(row, "evaluation_type"),
        family=_label(row, "family"),
        user=_label(row, "user"),
        verdict=Verdict(verdict) if verdict in tuple(Verdict) else None,
        unscored=not _is_blank(unscored) and read_boolean(unscored) is not False,
        repeat_of=unicodedata.normalize("NFC", row.cells.get("repeat_of", "")) or None,
    )


def _label(row: Row, column: str) -> str | None:
    """Two spellings of a label would split one cluster into two pieces of evidence."""
    return column_name(row.cells.get(column, "")) or None


def _is_decoration(row: Row) -> bool:
    """A rule or a code fence."""
    return not any(character.isalnum() for cell in row.cells.values() for character in cell)
