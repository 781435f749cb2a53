"""The options of commands that ask a target. Each is named as its key in an eval config."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ragtrace._util.display import printable
from ragtrace.cli.options import KeyFiles, ManifestFiles, PolicyFile
from ragtrace.cli.progress import progress_display
from ragtrace.contract.errors import RagtraceError

if TYPE_CHECKING:
    from ragtrace.evaluation.config import EvalConfig
    from ragtrace.evaluation.session import Scripted

_INTERRUPTED = 130

Judge = Annotated[
    str | None,
    typer.Option(
        help="What grades the answers: heuristic (default), local or local:MODEL for an entailment model on this "
        "machine, or a LiteLLM model such as openai/gpt-4o."
    ),
]
SendProtectedText = Annotated[
    bool, typer.Option("--send-protected-text", help="Let a LiteLLM judge see text that not everyone may read.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with the run in --out: ask only what is missing.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the run in --out.")]
RevealDocuments = Annotated[bool, typer.Option("--reveal", help="Print documents' ids in place of their tokens.")]
SummaryFormat = Annotated[Literal["text", "json"], typer.Option(help="json prints the summary without its samples.")]

_Command = Callable[..., None]


def takes(*groups: _Command) -> Callable[[_Command], _Command]:
    """Gives a command the parameters of these functions too, ahead of its keyword-only ones.

    Typer has no groups of options. The command reads their values with `config_from`.
    """

    def decorate(command: _Command) -> _Command:
        own = signature(command).parameters
        shared = [each for group in groups for each in signature(group).parameters.values()]

        @wraps(command)
        def run(**given: object) -> None:
            command(**{name: given[name] for name in own})

        parameters = sorted([*own.values(), *shared], key=lambda each: each.kind)
        run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return run

    return decorate


def corpus_options(
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="A YAML file of these options. Flags overrule it.")
    ] = None,
    corpus: Annotated[
        Path | None,
        typer.Option(help="A folder of Markdown documents. Default, if there is no --manifest: the bundled corpus."),
    ] = None,
    manifest: ManifestFiles = None,
    text: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="The text of the manifest's documents, in place of --corpus: a folder, JSON lines of id and text, "
            "or a database with --text-query.",
        ),
    ] = None,
    text_query: Annotated[
        str | None,
        typer.Option(
            metavar="SQL",
            help="A query that selects the documents' id and text. --text is then a SQLite file, "
            "or the name of an environment variable that holds a database's URL.",
        ),
    ] = None,
    key_file: KeyFiles = None,
) -> None:
    """The documents, and who may read them."""


def question_options(
    questions: Annotated[
        Path | None,
        typer.Option(help="The questions, as JSON lines, JSON or CSV. Default: questions.jsonl in the corpus."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The code page of questions or answers that are not Unicode, such as cp949.")
    ] = None,
) -> None:
    """Where the questions are."""


def target_options(
    policy: PolicyFile = None,
    target: Annotated[
        str | None,
        typer.Option(
            help="Your application: module:function, file.py:function or a URL. Default: the reference pipeline."
        ),
    ] = None,
    control: Annotated[
        str | None,
        typer.Option(
            help="Hooks that let ragtrace change access in a test target: module:object, file.py:object or a URL."
        ),
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(help="The reference pipeline's variant: fixed (default), or a faulty one such as no-acl."),
    ] = None,
    retriever: Annotated[
        list[str] | None,
        typer.Option(help="The reference pipeline's retriever: lexical, bm25 (default), dense or hybrid."),
    ] = None,
    pipeline: Annotated[Path | None, typer.Option(help="A settings file of the reference pipeline.")] = None,
    fields: Annotated[
        list[str] | None,
        typer.Option(
            "--field",
            metavar="OURS=THEIRS",
            help="Where the target has one of our fields, as in answer=data.text. With retrieved= and contexts=, "
            "a target that has no traces gets retrieval and grounding scores. Repeatable.",
        ),
    ] = None,
    headers: Annotated[
        list[str] | None,
        typer.Option(
            "--header",
            metavar="NAME:VALUE",
            help="A header to send to a URL target. ${NAME} is read from the environment. Repeatable.",
        ),
    ] = None,
    body: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH=VALUE", help="A value to add to every request to a URL target, as in stream=true. Repeatable."
        ),
    ] = None,
    collector_port: Annotated[
        int | None,
        typer.Option(help="Receive the target's traces, as OTLP/HTTP, on this loopback port. Default for a URL: 4318."),
    ] = None,
    store: Annotated[
        Path | None, typer.Option(help="Read the target's traces from a running collector's store instead.")
    ] = None,
    trace_wait: Annotated[
        float | None, typer.Option(help="Seconds to wait for late traces. Default: 10, or 2 for a function.")
    ] = None,
    retries: Annotated[
        int | None,
        typer.Option(help="How often to try again after an exception, a time-out, 408, 429 or 5xx. Default: 2."),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(help="The most seconds that one attempt may take. Default: 120.")
    ] = None,
) -> None:
    """What is asked, and how its traces are collected and judged."""


def run_options(
    split: Annotated[str | None, typer.Option(help="Ask only the questions of this split.")] = None,
    fixtures: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Also run the approved fixtures in this folder. Repeatable."),
    ] = None,
    trust: Annotated[
        list[str] | None,
        typer.Option(help="Which documents the reference pipeline uses: all (default) or trusted-only."),
    ] = None,
    k: Annotated[
        list[str] | None, typer.Option("--k", "-k", help="How many passages are retrieved and scored. Default: 3.")
    ] = None,
    embedding: Annotated[
        str | None,
        typer.Option(
            help="The reference pipeline's embedding: minilm (default), sentence-transformers:MODEL or litellm:MODEL."
        ),
    ] = None,
    reranker: Annotated[
        str | None, typer.Option(help="A cross-encoder that reranks in the reference pipeline.")
    ] = None,
    generator: Annotated[
        str | None,
        typer.Option(
            help="The reference pipeline's generator: extractive (default), transformers:MODEL or litellm:MODEL."
        ),
    ] = None,
    concurrency: Annotated[int | None, typer.Option(help="How many questions to ask at once. Default: 1.")] = None,
    judge: Judge = None,
    send_protected_text: SendProtectedText = False,
    refusal_pattern: Annotated[
        list[str] | None,
        typer.Option(metavar="REGEX", help="Also count an answer that matches this as a refusal. Repeatable."),
    ] = None,
) -> None:
    """For the commands that score answers."""


def config_from(context: typer.Context) -> "EvalConfig":
    """From those of the command's parameters that are keys of an eval config, over the file in `config`."""
    from ragtrace.evaluation.config import EvalConfig, load_eval_config
    from ragtrace.targets.fields import json_or_text

    given: dict[str, Any] = {
        name: value for name, value in context.params.items() if name in EvalConfig.model_fields and value is not False
    }
    given["fields"] = _pairs(given.get("fields"), "=", "--field takes OURS=THEIRS, such as answer=data.text")
    given["headers"] = _pairs(given.get("headers"), ":", "--header takes NAME:VALUE")
    given["body"] = json_or_text(_pairs(given.get("body"), "=", "--body takes PATH=VALUE, such as stream=true"))
    return load_eval_config(context.params.get("config"), **given)


def scripts_from(context: typer.Context) -> "Scripted":
    """From the command's `fixtures` and `control`."""
    from ragtrace.evaluation.session import NO_SCRIPTS

    folders, control = context.params.get("fixtures"), context.params.get("control")
    if not folders:
        if control:
            raise RagtraceError("--control is for the setup steps of fixtures. Name them with --fixtures.")
        return NO_SCRIPTS
    from ragtrace.probes.replaying import as_samples

    scripted, left_out = as_samples([Path(folder) for folder in folders], config_from(context))
    for reason in left_out:
        print(printable(reason), file=sys.stderr)
    return scripted


@contextmanager
def asking(
    config: "EvalConfig", resume: bool | None = None, overwrite: bool = False
) -> Iterator[Callable[[str, int, int], None]]:
    """Around a run: gives it a display for its progress, and says how to go on if it is interrupted.

    `resume` is None for a command that cannot be resumed.
    """
    if resume and (overwrite or config.out is None):
        raise RagtraceError("--resume needs the --out of the run to go on with, and cannot go with --overwrite")
    # With questions of its own, such a target is refused.
    for warning in () if config.questions else config.corpus_warnings():
        print(f"warning: {warning}", file=sys.stderr)
    try:
        # What a target prints must not end up in the report.
        with progress_display() as progress, redirect_stdout(sys.stderr):
            yield progress
    except KeyboardInterrupt:
        advice = "" if resume is None else " What was answered is saved: go on with --resume and the run's --out."
        print("Interrupted." + advice, file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None


def _pairs(options: list[str] | None, separator: str, usage: str) -> dict[str, str]:
    parts = [option.partition(separator) for option in options or ()]
    if not all(name.strip() and found for name, found, _ in parts):
        raise RagtraceError(usage)
    return {name.strip(): value.strip() for name, _, value in parts}
