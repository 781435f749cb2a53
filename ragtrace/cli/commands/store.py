import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ragtrace._util.display import plural, printable

if TYPE_CHECKING:
    from ragtrace.store.verification import Verification

app = typer.Typer(name="store", help="Check, repair or back up a collector's store.", no_args_is_help=True)

StoreFolder = Annotated[Path, typer.Argument(metavar="STORE", help="The folder given to `ragtrace serve --store`.")]


@app.command()
def verify(
    store: StoreFolder,
    output_format: Annotated[Literal["text", "json"], typer.Option("--format", help="How to print it.")] = "text",
) -> None:
    """Read everything in a store, and list what is damaged. Its collector may keep running.

    Exits with 0 if the store is whole, 1 if it is damaged, and 2 on an error.
    """
    from ragtrace.store import verification

    found = verification.verify(store)
    if output_format == "json":
        print(json.dumps(found.as_json(), indent=2))
    else:
        for error in found.errors:
            print(printable(f"damaged: {verification.finding_of(error)}"))
        _print_losses(found)
        if found.errors:
            print("The store is damaged. Restore a backup, or stop the collector and run `ragtrace store repair`.")
        else:
            print(f"The store is whole: {_contents(found)}.")
    raise typer.Exit(1 if found.errors else 0)


@app.command()
def repair(store: StoreFolder) -> None:
    """Set the damaged parts of a store aside, keep what is whole, and record what was lost.

    Stop the collector first. Afterwards, a gate over a period that lost spans is inconclusive. Other periods can pass.
    """
    from ragtrace.store import repair

    steps = 0
    for step in repair.repair(store):
        steps += 1
        print(printable(step), flush=True)
    if steps:
        print("The store is repaired. A gate over a period that lost spans cannot pass: choose another with --since.")
    else:
        print("The store is whole, so there was nothing to repair.")


@app.command()
def backup(
    store: StoreFolder,
    destination: Annotated[Path, typer.Argument(metavar="DESTINATION", help="A new or empty folder.")],
) -> None:
    """Copy a store as it is at one moment, and verify the copy. Its collector may keep running.

    The copy is a store. To restore it, copy it to the collector's disk, and give that to `ragtrace serve --store`.
    """
    from ragtrace.store.backup import back_up

    found = back_up(store, destination)
    _print_losses(found)
    print(printable(f"Copied and verified {_contents(found)}, to {destination}."))


def _contents(found: "Verification") -> str:
    return f"{plural(found.spans, 'span')} in {plural(found.segments, 'segment')} and the inbox"


def _print_losses(found: "Verification") -> None:
    for loss in found.losses:
        print(printable(f"earlier loss: {loss}"))
    for file in found.set_aside:
        print(printable(f"set aside: {file}"))
