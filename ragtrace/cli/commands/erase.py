import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from ragtrace._util.keys import load_keys
from ragtrace.cli.options import KeyFiles, ManifestFiles, PolicyFile

app = typer.Typer()


@app.command()
def erase(
    store: Annotated[Path, typer.Argument(metavar="STORE", help="The folder given to `ragtrace serve --store`.")],
    user: Annotated[str, typer.Option(metavar="ID", help="The user's token, or their name if you hold the key.")],
    yes: Annotated[
        bool, typer.Option("--yes", help="Erase for good. Without this, only say what would be removed.")
    ] = False,
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    key_file: KeyFiles = None,
    wait: Annotated[
        float,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="How long to wait for the collector, and for commands that are reading the store.",
        ),
    ] = 600,
    output_format: Annotated[Literal["text", "json"], typer.Option("--format", help="The receipt's format.")] = "text",
) -> None:
    """Remove a user from a store for good.

    The collector may keep running. Give every key that the store was written with, since the user has a different
    token under each. With --manifest, the leaks that go are counted afresh, and a token given as --user is matched to
    the same user's tokens under the other keys.
    """
    import msgspec

    from ragtrace.access import load_manifests
    from ragtrace.collector.erasing import erase_user, receipt_lines, warning_of
    from ragtrace.gates import Gate, load_policy

    keys = load_keys(key_file)
    gate = Gate(load_manifests(manifest, keys), load_policy(policy), keys) if manifest else None
    receipt = erase_user(store, user, keys, gate, confirmed=yes, wait=wait)
    if output_format == "json":
        head = {"schema": 1, "erased": yes, "key_ids": [key.id for key in keys], "warning": warning_of(receipt)}
        print(json.dumps(head | msgspec.structs.asdict(receipt), indent=2))
        return
    print("\n".join(receipt_lines(receipt, keys, confirmed=yes)))
    if not yes:
        print("Nothing was changed. Add --yes to erase; it cannot be undone.")
