"""The files of an attack's folder that may be shared."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from ragtrace._util.files import write_atomically
from ragtrace._util.pages import renderer
from ragtrace._util.tables import write_table
from ragtrace.evaluation.attacks import report
from ragtrace.evaluation.attacks.campaign import EXACT_MATCH
from ragtrace.evaluation.attacks.report import accuracy_plot, drop_plot, problem_of, worst_variant
from ragtrace.evaluation.attacks.summary import AttackedSample, AttackedTarget, AttackRun, QueryResult, VariantResult
from ragtrace.evaluation.reports.samples import sample_table
from ragtrace.evaluation.runs import SUMMARY_FILE, summary_text

_RESULTS_FILE, QUERIES_FILE, _ACCURACY_PLOT, _DROP_PLOT = (
    "results.csv",
    "adversarial_queries.txt",
    "accuracy.svg",
    "drop.svg",
)
OWN_FILES = (_RESULTS_FILE, QUERIES_FILE, _ACCURACY_PLOT, _DROP_PLOT)
# These stand first whichever attacks ran, so that a reader of the file can count on them.
_FIRST_COLUMNS = (
    "query",
    "reference",
    "base_response",
    "textfooler_response",
    "bert_response",
    "base_em",
    "textfooler_em",
    "bert_em",
)
_render = renderer("ragtrace.evaluation.attacks", "ragtrace.evaluation.reports")


def write_attack_run(folder: Path, run: AttackRun) -> None:
    texts = {
        "report.md": _render("attack.md", run=run, view=report, accuracy_plot=_ACCURACY_PLOT, drop_plot=_DROP_PLOT),
        "report.html": _render("attack.html", run=run, view=report, samples=sample_table(run)),
        _ACCURACY_PLOT: str(accuracy_plot(run)),
        _DROP_PLOT: str(drop_plot(run)),
        _RESULTS_FILE: _results(run),
        QUERIES_FILE: "".join(f"{line}\n" for target in run.targets for line in _queries(target)),
        # Last, since it marks the run as finished.
        SUMMARY_FILE: summary_text(run),
    }
    for name, text in texts.items():
        write_atomically(folder / name, text)


def _results(run: AttackRun) -> str:
    rows = [_row(run, target, sample) for target in run.targets for sample in target.samples]
    header, stream = list(dict.fromkeys([*_FIRST_COLUMNS, *rows[0]])), io.StringIO()
    write_table(stream, header, ([row.get(column) for column in header] for row in rows))
    return stream.getvalue()


def _row(run: AttackRun, target: AttackedTarget, sample: AttackedSample) -> dict[str, object]:
    row: dict[str, object] = {
        "query": sample.base.query,
        "reference": sample.reference,
        "sample_id": sample.id,
        "target": target.name,
        "evaluation_type": sample.evaluation_type,
        "language": sample.language,
    }
    row |= _cells("base", sample.base, run.measures)
    for attack in target.attacks:
        variants = sample.variants.get(attack)
        worst = worst_variant(sample, attack, run.measure)
        row |= _cells(attack, worst, run.measures) | {
            f"{attack}_query": worst and worst.query,
            f"{attack}_change": worst and worst.change,
            f"{attack}_failure": worst and worst.failure,
            f"{attack}_variants": None if variants is None else len(variants),
        }
    return row


def _cells(prefix: str, outcome: QueryResult | None, measures: Sequence[str]) -> dict[str, object]:
    cells: dict[str, object] = {f"{prefix}_response": outcome and outcome.response}
    for name in measures:
        value = outcome.scores.get(name) if outcome else None
        cells[f"{prefix}_{'em' if name == EXACT_MATCH else name}"] = int(value) if value in (0, 1) else value
    return cells | {f"{prefix}_verdict": outcome and outcome.verdict}


def _queries(target: AttackedTarget) -> Iterator[str]:
    yield f"# {target.name}"
    for sample in target.samples:
        yield from ("", f"[{sample.id}] {sample.base.query}")
        for attack in target.attacks:
            if attack not in sample.variants:
                yield f"  {attack}: cannot handle {sample.language}"
            elif not sample.variants[attack]:
                yield f"  {attack}: no valid variant"
            yield from (f"  {attack} ({_about(each)}): {each.query}" for each in sample.variants.get(attack, ()))
    yield ""


def _about(variant: VariantResult) -> str:
    similarity = None if variant.similarity is None else f"similarity {variant.similarity:.2f}"
    entailment = None if variant.entailment is None else f"entailment {variant.entailment:.3f}"
    return ", ".join(filter(None, (variant.change, similarity, entailment, problem_of(variant))))
