"""python -m benchmarks.judges FOLDER: how well a judge agrees with people's labels. docs/judges.md has the formats."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import numpy as np
import typer
from pydantic import BaseModel, Field

from ragtrace._util.display import aligned
from ragtrace._util.files import read_text
from ragtrace._util.structured import parse_json, validate_model
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.evaluation.agreement import agreement
from ragtrace.evaluation.judges import HEURISTIC, LOCAL, Case, HeuristicJudge, Judge, LocalJudge

_RESAMPLES = 2000
_HALVES = ("development", "held out")
_HEADER = ("labels", "part", "rows", "clusters", "kappa", "95% interval", "agree", "wrongly passed", "wrongly failed")


class Answer(BaseModel):
    question: str
    answers: tuple[str, ...] = Field(min_length=1)
    answer: str
    correct: bool


class Sentence(BaseModel):
    text: str
    grounded: bool


class Summary(BaseModel):
    context: str
    sentences: tuple[Sentence, ...]


Row = TypeVar("Row", Answer, Summary)


@dataclass(frozen=True, slots=True)
class Rating:
    """`cluster` is the question or the article. Ratings that share one are not independent."""

    cluster: str
    judge: bool
    people: bool


def read_rows(path: Path, model: type[Row]) -> Iterator[Row]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                row = parse_json(line)
            except ValueError:
                raise InputError(path, f"line {number}", "is not one JSON object") from None
            yield validate_model(row, model, path, f"line {number}")


def rate_answers(judge: Judge, rows: Sequence[Answer]) -> Iterator[Rating]:
    for row in rows:
        grade = judge.grade(Case(row.question, row.answer, answers=row.answers))
        yield Rating(row.question, bool(grade.correct), row.correct)


def rate_summaries(judge: Judge, rows: Sequence[Summary]) -> Iterator[Rating]:
    """A sentence that claims nothing does not count against an answer, so it passes here."""
    for row in rows:
        for sentence in row.sentences:
            grade = judge.grade(Case("", sentence.text, context=(row.context,)))
            yield Rating(row.context, grade.grounded is not False, sentence.grounded)


def half(cluster: str) -> str:
    return _HALVES[hashlib.sha256(cluster.encode()).digest()[0] % 2]


def summarise(ratings: Sequence[Rating]) -> list[object]:
    """The interval is a percentile bootstrap over whole clusters, with a fixed seed."""
    by_cluster = defaultdict(list)
    for rating in ratings:
        by_cluster[rating.cluster].append((rating.judge, rating.people))
    clusters = list(by_cluster.values())
    draws = np.random.default_rng(0).integers(len(clusters), size=(_RESAMPLES, len(clusters)))
    resampled = (agreement([pair for at in draw for pair in clusters[at]]).kappa for draw in draws)
    kappas = [kappa for kappa in resampled if kappa is not None]
    whole = agreement([(rating.judge, rating.people) for rating in ratings])
    bad, good = ([each.judge for each in ratings if each.people is label] for label in (False, True))
    return [
        len(ratings),
        len(clusters),
        "-" if whole.kappa is None else f"{whole.kappa:.3f}",
        "{:.2f} to {:.2f}".format(*np.percentile(kappas, (2.5, 97.5))) if kappas else "-",
        f"{whole.agreement.value:.0%}",
        f"{bad.count(True)} of {len(bad)}",
        f"{good.count(False)} of {len(good)}",
    ]


def measure(judge: Judge, folder: Path) -> Iterator[list[object]]:
    answers, summaries = folder / "correctness.jsonl", folder / "grounding.jsonl"
    # Both are read first, so that a bad line is found before minutes of grading.
    rated = {
        "correctness": rate_answers(judge, list(read_rows(answers, Answer)) if answers.exists() else []),
        "grounding": rate_summaries(judge, list(read_rows(summaries, Summary)) if summaries.exists() else []),
    }
    for name, ratings in zip(rated, map(list, rated.values()), strict=True):
        for part in ("all", *_HALVES):
            if chosen := [rating for rating in ratings if part in ("all", half(rating.cluster))]:
                yield [name, part, *summarise(chosen)]


def main(
    folder: Annotated[Path, typer.Argument(help="Holds correctness.jsonl, grounding.jsonl or both.")],
    judge: Annotated[
        list[str] | None, typer.Option(help="heuristic, local or local:MODEL. Repeatable. The first two by default.")
    ] = None,
) -> None:
    """Measure how well judges agree with people's labels."""
    try:
        for name in judge or (HEURISTIC, LOCAL):
            kind, _, model = name.partition(":")
            if name != HEURISTIC and kind != LOCAL:
                raise RagtraceError("--judge must be heuristic, local or local:MODEL")
            chosen: Judge = LocalJudge(model) if kind == LOCAL else HeuristicJudge()
            if not (rows := list(measure(chosen, folder))):
                raise InputError(folder, "", "has no labels in correctness.jsonl or grounding.jsonl")
            typer.echo(f"{chosen.name} ({chosen.method})\n{aligned([_HEADER, *rows], numbers=(2, 3))}\n")
    except RagtraceError as error:
        typer.echo(error, err=True)
        raise typer.Exit(2) from None


if __name__ == "__main__":
    typer.run(main)
