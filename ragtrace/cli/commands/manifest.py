import json
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ragtrace._util.display import plural, printable
from ragtrace._util.keys import load_keys
from ragtrace.access.check import review
from ragtrace.access.diff import diff_paths
from ragtrace.access.fingerprints import FingerprintIndex, index_path
from ragtrace.access.indexing import for_build, for_seal, for_sealed_log
from ragtrace.access.seal import dropped_tags
from ragtrace.access.sources.log import is_log
from ragtrace.access.write import read_plain, sealed_data, sealed_log, stamped, to_json, to_yaml, write_with_indexes
from ragtrace.cli.options import KeyFiles
from ragtrace.contract.times import parse_time
from ragtrace.contract.verdicts import ERROR_EXIT_CODE, Status

app = typer.Typer(name="manifest", help="Build, check, compare and seal manifests.", no_args_is_help=True)


class FileFormat(StrEnum):
    YAML = "yaml"
    JSON = "json"


class DiffFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH...", help="A manifest, an access log, CSV tables, or a folder of tables or Markdown documents."
    ),
]
Out = Annotated[
    Path | None, typer.Option("--out", "-o", metavar="FILE", help="The file to write. Default: standard output.")
]
Format = Annotated[
    FileFormat | None,
    typer.Option("--format", help="Default: by the suffix of --out, or else YAML for build and JSON for seal."),
]


@app.command()
def build(
    paths: Inputs,
    out: Out = None,
    file_format: Format = None,
    valid_from: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="When it starts to apply, such as 2026-12-01T00:00:00Z. An access log is read as of this time.",
        ),
    ] = None,
    snapshot: Annotated[
        bool,
        typer.Option(
            "--snapshot",
            help="Mark it as a periodic export, whose changes happened at unknown times before --valid-from.",
        ),
    ] = False,
    corpus_version: Annotated[
        str | None, typer.Option(help="A request that names another corpus version is inconclusive.")
    ] = None,
    complete: Annotated[
        bool,
        typer.Option(
            "--complete",
            help="Mark it as listing everything, so that what only earlier manifests list is deleted or disabled.",
        ),
    ] = False,
    text: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="The text to fingerprint: a folder, or JSON lines of id and text. Needs the key and --out.",
        ),
    ] = None,
    text_query: Annotated[
        str | None,
        typer.Option(
            metavar="SQL",
            help="A query for id and text. --text is then a SQLite file, or the name of a variable with a URL.",
        ),
    ] = None,
    key_file: KeyFiles = None,
) -> None:
    """Make a manifest from tables, documents or an access log."""
    manifest = stamped(read_plain(paths, valid_from), valid_from, snapshot, corpus_version, complete)
    manifest, indexes, notes = for_build(manifest, out, partial(load_keys, key_file), text, text_query)
    _write(manifest.to_data(), out, file_format, FileFormat.YAML, indexes)
    sys.stderr.writelines(f"{printable(note)}\n" for note in notes)


@app.command()
def check(
    paths: Inputs, strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning.")] = False
) -> None:
    """List a manifest's errors and likely mistakes.

    Exits with 2 if there is an error. It prints ids but no secrets, and needs no key.
    """
    result = review(paths)
    _show(result.lines())
    if result.errors:
        raise typer.Exit(ERROR_EXIT_CODE)
    if strict and result.warnings:
        raise typer.Exit(Status.FAILED.exit_code)


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The earlier manifest: a file or a folder.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The later manifest.")],
    output_format: Annotated[
        DiffFormat, typer.Option("--format", help="json lists every change in full.")
    ] = DiffFormat.TEXT,
    old_at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Take OLD's access log or expiring grants as of this time or age. Default: now."
        ),
    ] = None,
    new_at: Annotated[str | None, typer.Option(metavar="TIME", help="The same for NEW.")] = None,
    key_file: KeyFiles = None,
) -> None:
    """Show who gained or lost access between two manifests.

    It prints ids but no secrets, and exits with 0 whether or not they differ.
    """
    times = parse_time(old_at) if old_at else None, parse_time(new_at) if new_at else None
    difference = diff_paths(old, new, load_keys(key_file), times)
    if output_format is DiffFormat.JSON:
        print(json.dumps(difference.to_data()))
    else:
        _show(difference.lines())


@app.command()
def seal(
    paths: Inputs,
    out: Out = None,
    file_format: Format = None,
    keep_tag: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TAG", help="Keep this tag in clear. Otherwise only poison and stale are kept. Repeatable."
        ),
    ] = None,
    key_file: KeyFiles = None,
) -> None:
    """Replace a manifest's names and secrets with tokens.

    The gate can use the result without the key, as in CI. A manifest is sealed under every key that you give, and an
    access log under the first.
    """
    keys = load_keys(key_file)
    if len(paths) == 1 and is_log(paths[0]):
        lines = sealed_log(paths[0], keys, keep_tag or ())
        _put(lines, out, "the sealed log", for_sealed_log(paths[0], out, keys[0]))
        return
    manifest, indexes, _ = for_seal(read_plain(paths), out, keys)
    _write(sealed_data(manifest, keys, keep_tag or ()), out, file_format, FileFormat.JSON, indexes)
    if dropped := dropped_tags(manifest, keep_tag or ()):
        tags = plural(len(dropped), "tag")
        print(f"Left out {tags}. Keep one that a custom rule needs with --keep-tag.", file=sys.stderr)


def _write(
    data: dict[str, Any],
    out: Path | None,
    chosen: FileFormat | None,
    default: FileFormat,
    indexes: Sequence[FingerprintIndex],
) -> None:
    by_suffix = {".json": FileFormat.JSON, ".yaml": FileFormat.YAML, ".yml": FileFormat.YAML}
    chosen = chosen or by_suffix.get(out.suffix.lower() if out else "", default)
    text = to_json(data) if chosen is FileFormat.JSON else to_yaml(data)
    _put([text.encode()], out, plural(len(data["documents"]), "document"), indexes)


def _put(parts: Iterable[bytes], out: Path | None, what: str, indexes: Sequence[FingerprintIndex]) -> None:
    if out is None:
        sys.stdout.buffer.writelines(parts)
    else:
        write_with_indexes(out, parts, indexes)
        beside = f", and the fingerprints to {index_path(out)}" if indexes else ""
        print(printable(f"Wrote {what} to {out}{beside}."), file=sys.stderr)


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))
