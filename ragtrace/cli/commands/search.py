import json
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ragtrace._util.display import aligned, printable
from ragtrace._util.keys import load_keys
from ragtrace.cli.options import KeyFiles, Reveal, Since, Tenants, Until
from ragtrace.cli.typed_names import Typed, warn_of_unlisted
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.times import format_time, parse_time
from ragtrace.contract.verdicts import Verdict

if TYPE_CHECKING:
    from ragtrace.store import Hit

app = typer.Typer()


@app.command()
def search(
    store: Annotated[Path, typer.Argument(metavar="STORE", help="The folder given to `ragtrace serve --store`.")],
    user: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID", help="A user's token, or their name if you hold the key. Repeat it to match any of several."
        ),
    ] = None,
    doc: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID",
            help="A document that the trace retrieved, reranked, put in a prompt or cited. Give it as for --user.",
        ),
    ] = None,
    tenant: Tenants = None,
    since: Since = None,
    until: Until = None,
    verdict: Annotated[
        Literal["pass", "fail", "inconclusive", "pending"] | None,
        typer.Option(help="Only requests to which the collector gave this verdict."),
    ] = None,
    rule: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only requests for which this rule fired, such as leak.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="The most traces to list.")] = 50,
    output_format: Annotated[
        Literal["text", "json"], typer.Option("--format", help="json also lists each trace's documents.")
    ] = "text",
    manifest: Annotated[
        list[Path] | None,
        typer.Option(
            "--manifest",
            "-m",
            help="Needed for --reveal, and to match aliases, users' tenants and tokens of other keys. Repeatable.",
        ),
    ] = None,
    policy: Annotated[
        Path | None,
        typer.Option("--policy", "-p", metavar="FILE", help="The policy whose custom rules --rule may name."),
    ] = None,
    key_file: KeyFiles = None,
    reveal: Reveal = False,
) -> None:
    """Find traces in a store.

    Lists those that match every filter, newest first. To see one of them, use `ragtrace show`.
    """
    from ragtrace.access import load_manifests
    from ragtrace.store import Query, StoreReader
    from ragtrace.store.query import tokens_under_every_key

    keys = load_keys(key_file)
    manifests = load_manifests(manifest, keys)
    names = manifests.names() if reveal else {}
    if reveal and not names:
        raise RagtraceError("--reveal needs the key and a --manifest that is not sealed")
    query = Query(
        since_ns=None if since is None else parse_time(since),
        until_ns=None if until is None else parse_time(until),
        users=tokens_under_every_key("user", user or [], keys, manifests),
        docs=tokens_under_every_key("doc", doc or [], keys, manifests),
        tenants=tokens_under_every_key("tenant", tenant or [], keys, manifests),
        verdict=Verdict(verdict) if verdict else None,
        rule=rule,
    )
    if query.since_ns is not None and query.until_ns is not None and query.since_ns >= query.until_ns:
        raise RagtraceError("--since must be before --until")
    with StoreReader(store) as reader:
        hits = reader.search(query, limit + 1, manifests)
        if rule and not hits and not reader.search(Query(rule=rule), 1):
            from ragtrace.gates import load_policy
            from ragtrace.gates.rulebook import check_rule

            try:
                check_rule(rule, load_policy(policy))
            except RagtraceError as error:
                # Without its policy, a custom rule that has found nothing looks the same.
                if policy:
                    raise
                print(printable(str(error)), file=sys.stderr)
    typed: Typed = {"user": user or (), "doc": doc or (), "tenant": tenant or ()}
    warn_of_unlisted(typed, keys, manifests, refuse=not hits)
    if tenant and not manifests:
        print("Without a --manifest, requests that name no tenant are left out.", file=sys.stderr)
    traces, more = [_named(hit, names) for hit in hits[:limit]], len(hits) > limit
    if output_format == "json":
        print(json.dumps({"schema": 1, "traces": traces, "more": more}, indent=2))
    elif traces:
        _print_table(traces)
        if more:
            print(f"More traces match. Raise --limit from {limit}, or narrow the search.", file=sys.stderr)
    else:
        under = f" Names were looked up under key id {', '.join(key.id for key in keys)}."
        print("No trace matches." + (under if keys and (user or doc or tenant) else ""), file=sys.stderr)


def _named(hit: "Hit", names: Mapping[str, str]) -> dict[str, Any]:
    named = {field: [names.get(token, token) for token in getattr(hit, field)] for field in ("users", "docs")}
    return asdict(hit) | named | {"start": format_time(hit.start_ns)}


def _print_table(traces: list[dict[str, Any]]) -> None:
    rows = [["START", "TRACE", "VERDICT", "USER", "DOCS", "SERVICE", "RULES"]]
    for trace in traces:
        users, services, rules = (",".join(trace[field]) for field in ("users", "services", "rules"))
        cells = (trace["start"], trace["trace_id"], trace["verdict"], users, str(len(trace["docs"])), services, rules)
        rows.append(list(cells))
    print(aligned(rows))
