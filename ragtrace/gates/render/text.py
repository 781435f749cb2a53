"""The report for a terminal: the verdict, then findings by cause. Its length does not grow with the findings."""

import textwrap
from collections.abc import Iterator

from ragtrace._util.display import aligned, plural, printable
from ragtrace.gates.render.view import (
    MAX_CAUSES,
    MAX_EXAMPLES,
    CauseSummary,
    View,
    causes,
    covered,
    headline,
    notes,
    paint,
    telling_metric_rows,
    totals,
)
from ragtrace.gates.report import Report

_WIDTH = 110


def render(report: Report, view: View) -> Iterator[str]:
    yield f"{paint(report.status.upper(), report.status, view.color)}: {printable(headline(report))}\n"
    yield f"{totals(report)}\ncoverage: {covered(report)}\n"
    found = causes(report)
    for cause in found[:MAX_CAUSES]:
        yield "\n"
        yield from (line + "\n" for line in cause_lines(cause, view))
    if rest := found[MAX_CAUSES:]:
        rules = printable(", ".join(dict.fromkeys(cause.rule for cause in rest)))
        yield f"\n... and {plural(len(rest), 'more cause')} ({rules}), which --format json lists\n"
    if rows := telling_metric_rows(report):
        header, *lines = aligned([("metric", "value", "95% interval", "n"), *rows], (1, 3), empty="").split("\n")
        yield "\n" + "".join(f"{line}\n" for line in (paint(header, "faint", view.color), *lines))
    if lines := notes(report):
        yield "\n" + "".join(f"note: {line}\n" for line in lines)
    if any(not finding.unseen for cause in found for finding in cause.examples()):
        yield "\nTo see one request: ragtrace show TRACE_ID PATH --manifest FILE\n"


def cause_lines(cause: CauseSummary, view: View, most: int = MAX_EXAMPLES) -> Iterator[str]:
    yield finding_title(cause.label, cause.rule, cause.message, view)
    yield "  " + paint(cause.extent, "faint", view.color)
    examples = cause.examples(most)
    for finding in examples:
        yield f"  --> trace {finding.trace_id}: {view.evidence(finding)}"
        if link := view.link(finding.trace_id):
            yield f"      {link}"
    if cause.findings > len(examples):
        yield f"      ... and {cause.findings - len(examples):,} more"
    yield from remedy_lines(cause.remedy)
    yield from rule_lines(cause.rule, view)


def finding_title(label: str, rule: str, message: str, view: View) -> str:
    return (
        f"{paint(f'{label}[{printable(rule)}]', label, view.color)}: {paint(printable(message), 'strong', view.color)}"
    )


def remedy_lines(remedy: str) -> list[str]:
    return textwrap.wrap(
        printable(remedy), _WIDTH, initial_indent="  remedy: ", subsequent_indent=" " * 10, break_on_hyphens=False
    )


def rule_lines(rule: str, view: View) -> list[str]:
    return [f"  rule: {place}"] if (place := view.rule_place(rule)) else []
