"""Finds evaluation and attack runs among paths. Only their summaries are read, which hold no protected text."""

import glob
import json
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from ragtrace._util.files import read_text
from ragtrace.console.detail import NotFoundError
from ragtrace.contract.errors import InputError
from ragtrace.evaluation.attacks.summary import ATTACK_KIND, AttackRun, read_attack_run
from ragtrace.evaluation.comparison import Comparison, compare
from ragtrace.evaluation.reports.render import PLOT_FILE
from ragtrace.evaluation.runs import JOURNAL_FILE, SUMMARY_FILE, Run, Sample, read_run
from ragtrace.store import find_sources, is_store

_MOST_SIDE_BY_SIDE = 8


def _result_folders(argument: str | Path) -> Iterator[tuple[str, Path]]:
    """The runs at or under a path or a glob, finished or not, each with a name that tells it from its neighbours."""
    for match in map(
        Path, [argument] if os.path.exists(argument) else sorted(glob.glob(str(argument), recursive=True))
    ):
        root = match.parent if match.name in (SUMMARY_FILE, JOURNAL_FILE) else match
        for folder, inner, files in os.walk(root):
            inner[:] = [] if is_store(folder) else sorted(name for name in inner if not name.startswith("."))
            if SUMMARY_FILE in files or JOURNAL_FILE in files:
                inner.clear()
                yield (
                    root.resolve().name if Path(folder) == root else Path(folder).relative_to(root).as_posix(),
                    Path(folder),
                )


def trace_paths(arguments: Sequence[str], settings: Collection[str | Path], with_runs: bool) -> list[str]:
    """The stores and trace files. `settings` are files of another kind, such as keys, that may lie among them.

    Of a run only its traces are taken, and only `with_runs`: its journal holds protected text.
    """
    runs = {folder.resolve() for argument in arguments for _, folder in _result_folders(argument)}
    passed_over = {*runs, *(Path(path).resolve() for path in settings)}

    def is_traces(file: str) -> bool:
        path = Path(file).resolve()
        return path.name != PLOT_FILE and passed_over.isdisjoint((path, *path.parents))

    stores, files = find_sources([argument for argument in arguments if not _is_empty_folder(argument)])
    paths = [*map(str, stores), *filter(is_traces, files)]
    if with_runs and runs:
        # Late, since it brings the judges and the pipeline, which a console on traces alone need not wait for.
        from ragtrace.evaluation.folders import TRACES_FILE

        paths += sorted(str(file) for folder in runs for file in folder.rglob(TRACES_FILE))
    return paths


def _is_empty_folder(argument: str) -> bool:
    """The gate refuses a folder without traces. A console may wait for some."""
    try:
        find_sources([argument] if os.path.isdir(argument) else [])
    except InputError as error:
        if error.file == argument and os.access(argument, os.R_OK | os.X_OK):
            return True
        raise
    return False


@dataclass(frozen=True)
class Catalog:
    """Runs by the names of their folders, the oldest first. `unreadable` says what is wrong with the others."""

    runs: dict[str, Run]
    attacks: dict[str, AttackRun]
    unreadable: dict[str, str]
    folders: dict[str, Path]

    def __bool__(self) -> bool:
        return bool(self.folders)

    def run(self, name: str) -> Run:
        if name not in self.runs:
            raise NotFoundError("There is no evaluation of that name. It may have been moved, or is being run again.")
        return self.runs[name]

    def attack(self, name: str) -> AttackRun:
        if name not in self.attacks:
            raise NotFoundError("There is no attack run of that name. It may have been moved, or is being run again.")
        return self.attacks[name]

    def chosen(self, names: Sequence[str]) -> list[Run]:
        """The oldest first. With no names, the newest few."""
        wanted = {self.run(name).name for name in names} or set(list(self.runs)[-_MOST_SIDE_BY_SIDE:])
        return [run for name, run in self.runs.items() if name in wanted]

    def default_pair(self, chosen: Sequence[Run]) -> list[str]:
        """A baseline and a newer candidate, if there are two: the newest of the chosen runs, or else of all."""
        pair = [run.name for run in chosen][-2:] if len(chosen) > 1 else list(self.runs)[-2:]
        return pair if len(pair) == 2 else []

    def run_of_any_kind(self, name: str) -> Run | AttackRun:
        return self.attacks.get(name) or self.run(name)

    def sample(self, name: str, sample_id: str) -> dict[str, Sample]:
        """By run: the named one first, then the others that asked the same question."""
        own = next((sample for sample in self.run(name).samples if sample.id == sample_id), None)
        if own is None:
            raise NotFoundError("This run has no such sample.")
        same = {
            other: sample
            for other, run in self.runs.items()
            for sample in run.samples
            if (sample.id, sample.question) == (own.id, own.question)
        }
        return {name: own} | same

    def comparison(self, a: str, b: str) -> Comparison:
        self.run(a), self.run(b)
        return replace(_compared(*(_RunVersion.of(self.folders[name]) for name in (a, b))), a=a, b=b)


def catalog(paths: Sequence[str | Path]) -> Catalog:
    """Looks again each time, so a run shows as soon as it has finished."""
    found = Catalog({}, {}, {}, {})
    seen, results = set(), []
    for short_name, folder in (each for path in paths for each in _result_folders(path)):
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        name = str(folder) if short_name in found.folders else short_name
        found.folders[name] = folder
        try:
            version = _RunVersion.of(folder)
            results.append((_read(version), version.written, name))
        except InputError as error:
            found.unreadable[name] = str(error)
    # A run records its time to the second. Within one, the time of its file decides.
    for result, _, name in sorted(results, key=lambda each: (each[0].created, *each[1:])):
        if isinstance(result, Run):
            found.runs[name] = result.model_copy(update={"name": name})
        else:
            found.attacks[name] = result.model_copy(update={"name": name})
    return found


@dataclass(frozen=True)
class _RunVersion:
    """Changes when the run does."""

    folder: Path
    written: tuple[int, int]

    @classmethod
    def of(cls, folder: Path) -> "_RunVersion":
        try:
            status = (folder / SUMMARY_FILE).stat()
        except OSError:
            raise InputError(folder, "", "has not finished. If it was cut short, go on with --resume.") from None
        return cls(folder, (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=256)
def _read(version: _RunVersion) -> Run | AttackRun:
    try:
        is_attack = json.loads(read_text(version.folder / SUMMARY_FILE))["kind"] == ATTACK_KIND
    except (ValueError, LookupError, TypeError):
        is_attack = False  # the reader of runs says what is wrong with it
    return read_attack_run(version.folder) if is_attack else read_run(version.folder)


@lru_cache(maxsize=32)
def _compared(a: _RunVersion, b: _RunVersion) -> Comparison:
    return compare(a.folder, b.folder)
