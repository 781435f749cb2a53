"""Finds the command that was asked for, runs it, and turns errors into messages."""

import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from ragtrace._util.display import printable
from ragtrace._util.files import guarding_inputs
from ragtrace._util.gc_pause import collection_paused
from ragtrace.cli import commands
from ragtrace.cli.placeholders import WithPlaceholders
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.verdicts import ERROR_EXIT_CODE

_DEBUG_VARIABLE = "RAGTRACE_DEBUG"

_ENDING_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT")


class _Signalled(SystemExit):
    """Told apart from a `sys.exit()` in users' code."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that lacks a character must not lose a report
    for number in filter(None, (getattr(signal, name, None) for name in _ENDING_SIGNALS)):
        if signal.getsignal(number) is signal.SIG_DFL:  # nohup has SIGHUP ignored
            signal.signal(number, _leave)
    try:
        # What the imports make lives until the exit, so the garbage collector need never walk it.
        with collection_paused():
            app = build_app(sys.argv[1:2])
            gc.freeze()
        app(prog_name="ragtrace")
    except RagtraceError as error:
        _exit_with(str(error))
    except OSError as error:
        _exit_with(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        # A crash must not share exit code 1 with a finding, and its message may quote a document.
        if os.environ.get(_DEBUG_VARIABLE):
            traceback.print_exc()
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        _exit_with(f"unexpected {type(error).__name__} at {place}. Set {_DEBUG_VARIABLE}=1 to see the traceback.")


def build_app(wanted: list[str]) -> typer.Typer:
    """Imports only the wanted command, so that the gate does not pay for the servers; all of them for --help."""
    app = typer.Typer(
        cls=WithPlaceholders,
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    available = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [name for name in wanted if name in available] or available:
        app.add_typer(importlib.import_module(f"{commands.__name__}.{name}").app)
    return app


def _leave(number: int, _frame: object) -> None:
    """By way of `finally` blocks, which remove temporary files. The servers set their own handlers."""
    raise _Signalled(128 + number)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ragtrace {version('ragtrace-otel')}")
        raise typer.Exit


def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Prove from traces that a RAG assistant answers only from what its user may read.

    Start with `ragtrace demo`, which catches a leak, or `ragtrace gate --help` for your own traces.
    """
    context.with_resource(guarding_inputs())


def _exit_with(message: str) -> None:
    print("error: " + "\n".join(printable(line) for line in message.split("\n")), file=sys.stderr)
    sys.exit(ERROR_EXIT_CODE)
