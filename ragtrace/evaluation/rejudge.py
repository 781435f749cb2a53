"""Grades the saved answers of finished runs with another judge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from os import PathLike
from pathlib import Path

from ragtrace.contract.errors import InputError
from ragtrace.evaluation.agreement import JUDGED, compare_judges, paired_values
from ragtrace.evaluation.comparison.statistics import ALPHA, Pairs, paired_p
from ragtrace.evaluation.folders import Journal, write_run, write_side_by_side
from ragtrace.evaluation.grading import Graded, Grader, with_grades
from ragtrace.evaluation.runner import Progress, map_with_progress
from ragtrace.evaluation.runs import JOURNAL_FILE, Run, Sample, find_runs, read_run
from ragtrace.language.llm import ModelConfig


@dataclass(frozen=True)
class _GradedRun:
    run: Run
    graded: Sequence[Graded]
    samples: Sequence[Sample]


def rejudge(
    folders: Sequence[str | PathLike[str]],
    model: ModelConfig | None = None,
    *,
    send_protected_text: bool = False,
    concurrency: int = 1,
    progress: Progress | None = None,
) -> dict[Path, Run]:
    """Adds the judge's grades to each run, last among its `opinions`. With no model, the judge is the heuristic one.

    A run's own scores and status stay as they are. A folder may be that of a matrix.
    """
    found = {Path(folder): find_runs(folder) for folder in folders}
    opened = {folder: _open(folder) for inside in found.values() for folder in inside}
    grader = Grader(model, send_protected_text)
    regraded = {}
    for folder, (run, journal) in opened.items():
        # A resumed run may have found a refusal in what was first saved as an answer.
        answers = (saved for saved in journal.cases.values() if not run.samples[saved.position].refused_in_words)
        cases = sorted(answers, key=lambda saved: saved.position)
        grades = map_with_progress(
            grader.grading(journal.grades, journal.append), cases, concurrency, run.name, progress
        )
        graded = list(zip(cases, grades, strict=True))
        regraded[folder] = _GradedRun(run, graded, with_grades(run.samples, graded))

    between: dict[Path, list[str]] = {folder: [] for folder in regraded}
    for one, other in permutations(regraded, 2):
        between[one] += _flipped_rankings(regraded[one], regraded[other], grader.name)
    runs = {}
    for folder, each in regraded.items():
        regrading = compare_judges(each.run, grader, each.graded)
        regrading = regrading.model_copy(update={"flips": (*regrading.flips, *between[folder])})
        others = (earlier for earlier in each.run.opinions if earlier.judge != regrading.judge)
        runs[folder] = each.run.model_copy(update={"opinions": (*others, regrading)})
        write_run(folder, runs[folder])
    for folder, inside in found.items():
        if inside != [folder]:
            write_side_by_side(folder, [runs[each] for each in inside])
    return runs


def _open(folder: Path) -> tuple[Run, Journal]:
    if folder.is_file():
        raise InputError(folder, "", "is a file. Give the run's folder.")
    run, journal = read_run(folder), Journal(folder)
    if journal.header is None:
        raise InputError(folder, "", f"has no {JOURNAL_FILE}, so its answers cannot be graded again")
    if journal.header.subject.get("questions") != run.inputs.questions_sha256:
        raise InputError(journal.path, "", "belongs to another run than the summary beside it")
    return run, journal


def _flipped_rankings(one: _GradedRun, other: _GradedRun, judge: str) -> Iterator[str]:
    """A lead that changes sides, or that only one of the judges finds significant."""
    if len({(run.inputs.questions_sha256, run.repeats, run.judge) for run in (one.run, other.run)}) > 1:
        return
    rows = list(zip(one.run.samples, other.run.samples, one.samples, other.samples, strict=True))
    for metric in JUDGED:
        shared = [row for row in rows if all(sample.scores.get(metric) is not None for sample in row)]
        if not shared:
            continue
        before, after = (_lead([(row[side], row[side + 1]) for row in shared], metric) for side in (0, 2))
        if before[0] * after[0] < 0 or before[1] != after[1]:
            yield (
                f"On {metric}, {one.run.name} is {_described(*before)} {other.run.name} by {one.run.judge}, "
                f"and {_described(*after)} it by {judge}."
            )


def _lead(samples: Sequence[tuple[Sample, Sample]], metric: str) -> tuple[float, bool]:
    first, second = zip(*paired_values(samples, metric), strict=True)
    numbers: dict[str, int] = {}
    questions = [numbers.setdefault(sample.question_id, len(numbers)) for sample, _ in samples]
    return sum(first) - sum(second), paired_p(Pairs.of(first, second, questions), seed=0) < ALPHA


def _described(lead: float, significant: bool) -> str:
    side = "ahead of" if lead > 0 else "behind"
    return "level with" if lead == 0 else f"significantly {side}" if significant else side
