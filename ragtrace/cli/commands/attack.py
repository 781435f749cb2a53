import json
from pathlib import Path
from typing import Annotated

import typer

from ragtrace._util.display import printable
from ragtrace.cli import eval_options as option

app = typer.Typer()


@app.command("attack")
@option.takes(option.corpus_options, option.question_options, option.target_options, option.run_options)
def run_attack(
    context: typer.Context,
    attack: Annotated[
        list[str] | None,
        typer.Option(
            help="The attacks to run: textfooler, bert, typo, order or all. Repeat it or use commas. Default: all."
        ),
    ] = None,
    defences: Annotated[
        list[str] | None,
        typer.Option(
            help="Attack the reference pipeline without these defences, and then with them: "
            "normalise, expand, hybrid, rerank, prefer-trusted or all."
        ),
    ] = None,
    each_defence: Annotated[
        bool, typer.Option("--each-defence", help="Also attack the pipeline with each of the defences alone.")
    ] = False,
    seed: Annotated[
        int | None,
        typer.Option(help="Seeds typo and order. The same seed and target give the same variants. Default: 0."),
    ] = None,
    query_budget: Annotated[
        int | None,
        typer.Option(help="The most queries that textfooler and bert may each send for one question. Default: 20."),
    ] = None,
    masked_model: Annotated[
        str | None,
        typer.Option(
            help="The model, by name or folder, that proposes bert's words and checks that a substitute fits "
            "its context. Default: bert-base-uncased."
        ),
    ] = None,
    similarity_model: Annotated[
        str | None,
        typer.Option(
            help="The encoder that compares a variant with its question: minilm, or a sentence-transformers model "
            "or folder. Default: minilm."
        ),
    ] = None,
    similarity_floor: Annotated[
        float | None,
        typer.Option(help="A variant's cosine similarity to its question must be above this. Default: 0.85."),
    ] = None,
    entailment_model: Annotated[
        str | None,
        typer.Option(
            help="The model that checks that a variant and its question entail each other. "
            "With none, that check and the check of a substitute's context are skipped. "
            'Default: cross-encoder/nli-deberta-v3-base, if the "models" extra is installed.'
        ),
    ] = None,
    entailment_floor: Annotated[
        float | None,
        typer.Option(
            help="The least probability of entailment, in each direction. "
            "Default: 0.997 for the default model and mDeBERTa-v3-base-mnli-xnli, and 0.9 for others."
        ),
    ] = None,
    *,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The run's folder. Default: runs/attack-TIME.")
    ] = None,
    resume: option.Resume = False,
    overwrite: option.Overwrite = False,
    reveal: option.RevealDocuments = False,
    format: option.SummaryFormat = "text",
) -> None:
    """Reword and misspell questions, and report how far the target's accuracy falls and whether any query leaks.

    The run fails if any query leaks, or if an attack lowers accuracy by more than 10%. A policy can set another
    bound, as attack_drop under eval_metrics.

    Exit codes are the gate's: 0 passed, 1 failed, 2 error, 3 inconclusive, 4 blocked.
    """
    from ragtrace.evaluation.attacks import AttackSettings, run_attacks
    from ragtrace.evaluation.attacks.report import attack_as_text
    from ragtrace.evaluation.config import from_options
    from ragtrace.evaluation.folders import document_names

    given = {name: context.params[name] for name in AttackSettings.model_fields}
    settings = from_options(
        {name: value for name, value in given.items() if value not in (None, (), [])}, AttackSettings
    )
    evaluation, scripted = option.config_from(context), option.scripts_from(context)
    with option.asking(evaluation, resume, overwrite) as progress:
        folder, run = run_attacks(
            evaluation, settings, resume=resume, overwrite=overwrite, progress=progress, scripted=scripted
        )

    if format == "json":
        print(json.dumps(run.model_dump(mode="json", exclude={"targets": {"__all__": {"samples"}}}), indent=2))
    else:
        folders = [folder, *(folder / target.name for target in run.targets)]
        print(attack_as_text(run, document_names(evaluation, folders) if reveal else {}))
        print(printable(f"Report: {folder / 'report.md'}"))
    raise typer.Exit(run.status.exit_code)
