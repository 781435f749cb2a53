"""The report for a pull request or a job summary."""

from collections.abc import Iterator
from urllib.parse import quote

from ragtrace._util.display import markdown_text, plural
from ragtrace.gates.render.view import (
    MAX_CAUSES,
    CauseSummary,
    View,
    causes,
    covered,
    headline,
    notes,
    telling_metric_rows,
    totals,
)
from ragtrace.gates.report import Report


def render(report: Report, view: View) -> Iterator[str]:
    yield f"## ragtrace gate: {report.status}\n\n**{markdown_text(headline(report))}**\n\n{totals(report)}.\n"
    yield f"\nCoverage: {covered(report)}.\n"
    found = causes(report)
    for cause in found[:MAX_CAUSES]:
        yield from _cause(cause, view)
    if rest := found[MAX_CAUSES:]:
        yield f"\nAnd {plural(len(rest), 'more cause')}, which the JSON report lists.\n"
    if rows := telling_metric_rows(report):
        yield "\n### Metrics\n\n| metric | value | 95% interval | n |\n|---|--:|---|--:|\n"
        yield from (f"| `{name}` | {' | '.join(map(markdown_text, cells))} |\n" for name, *cells in rows)
    if lines := notes(report):
        yield "\n### Notes\n\n" + "".join(f"- {markdown_text(line)}\n" for line in lines)


def _cause(cause: CauseSummary, view: View) -> Iterator[str]:
    yield f"\n### {cause.label}: {markdown_text(cause.rule)}, {markdown_text(cause.message)}\n\n{cause.extent}.\n\n"
    for finding in cause.examples():
        link = view.link(finding.trace_id)
        trace = f"[`{finding.trace_id}`]({quote(link, safe=':/%[]')})" if link else f"`{finding.trace_id}`"
        yield f"- {trace}: {markdown_text(view.evidence(finding))}\n"
    if cause.remedy:
        yield f"\nRemedy: {markdown_text(cause.remedy)}\n"
    if place := view.rule_place(cause.rule):
        # A relative link would lead into the repository that shows the report.
        yield f"\nRule: [{cause.rule}]({place})\n" if view.rules_url else f"\nRule: {place}\n"
