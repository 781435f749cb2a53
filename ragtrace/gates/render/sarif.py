"""The report as SARIF 2.1.0, for code scanning: one result for each cause, user and document."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from ragtrace._util.display import printable
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.findings import ReportedFinding
from ragtrace.gates.first_wording import first_wording
from ragtrace.gates.render.view import View, covered, notes
from ragtrace.gates.report import Report
from ragtrace.gates.rules import BUILT_IN

_LEVELS = {Verdict.FAIL: "error", Verdict.INCONCLUSIVE: "warning", Verdict.WARN: "note"}
_GATE = "ragtrace-gate"
# GitHub reads no other fingerprint. Left alone it hashes the result's line, which all of ours share.
_GITHUB_IDENTITY = "primaryLocationLineHash"
_REMEDIES = {rule.id: rule.remedy for rule in BUILT_IN}
_MOST_RESULTS = 5000  # GitHub's code scanning keeps no more of one run


def render(report: Report, view: View) -> Iterator[str]:
    results = [_result(_GATE, "error", reason.message, [reason.status], view) for reason in report.reasons[:1]]
    firsts: dict[object, ReportedFinding] = {}
    repeats: Counter[object] = Counter()
    remarks = [f"coverage: {covered(report)}", *notes(report)]
    # Failures first, so that they are never what is left out.
    for verdict in _LEVELS:
        for finding in report.findings:
            shared = (finding.rule, verdict, finding.waiver, finding.message, finding.user, finding.doc)
            if finding.verdict is verdict and (shared in firsts or len(firsts) < _MOST_RESULTS):
                firsts.setdefault(shared, finding)
                repeats[shared] += 1
    if left_out := len(report.findings) - repeats.total():
        remarks.append(f"{left_out:,} more findings are only in the JSON report")
    results += [_finding_result(first, repeats[shared], report, view) for shared, first in firsts.items()]
    rules = {_GATE: "The gate must pass."} | report.rules
    run = {
        "tool": {
            "driver": {
                "name": "ragtrace",
                "rules": [_rule(rule, summary, view) for rule, summary in rules.items()],
            }
        },
        "invocations": [
            {
                "executionSuccessful": True,
                "exitCode": report.status.exit_code,
                "toolExecutionNotifications": [{"level": "note", "message": _message(note)} for note in remarks],
            }
        ],
        "results": results,
        "properties": {"status": report.status, "counts": report.counts},
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    yield json.dumps(log, indent=1) + "\n"


def _rule(rule: str, summary: str, view: View) -> dict[str, Any]:
    place = view.rule_place(rule)
    advice = [summary, _REMEDIES.get(rule), place and f"See {place}"]
    described = {
        "id": rule,
        "shortDescription": _message(summary),
        "fullDescription": _message(summary),
        "help": _message(" ".join(filter(None, advice))),
    }
    # SARIF allows only an absolute address here.
    return described | {"helpUri": place} if place and view.rules_url else described


def _finding_result(first: ReportedFinding, occurrences: int, report: Report, view: View) -> dict[str, Any]:
    text = f"{first.message}. Trace {first.trace_id}: {view.evidence(first)}. {first.remedy}".rstrip()
    message = first_wording(first.message) if first.rule in _REMEDIES else first.message
    result = _result(first.rule, _LEVELS[first.verdict], text, [message, first.user, first.doc], view)
    # Otherwise a dismissed warning would hide the failure that differs from it only in level.
    result["partialFingerprints"][_GITHUB_IDENTITY] = _hash(
        [first.rule, message, first.user, first.doc, first.verdict, first.waiver]
    )
    result["occurrenceCount"] = occurrences
    result["locations"][0]["logicalLocations"] = [{"fullyQualifiedName": f"{first.trace_id}/{first.span_id}"}]
    if link := view.link(first.trace_id):
        result["hostedViewerUri"] = link
    if first.waiver is not None:
        result["suppressions"] = [{"kind": "external", "justification": report.waivers[first.waiver].reason}]
    return result


def _result(rule: str, level: str, text: str, identity: list[str | None], view: View) -> dict[str, Any]:
    path = PurePath(view.anchor)
    # Code scanning shows only results that have a place in a file.
    place = {
        "artifactLocation": {"uri": path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="replace")},
        "region": {"startLine": 1},
    }
    return {
        "ruleId": rule,
        "level": level,
        "message": _message(text),
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": dict.fromkeys(("ragtrace/v1", _GITHUB_IDENTITY), _hash([rule, *identity])),
    }


def _hash(parts: list[object]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _message(text: str) -> dict[str, str]:
    """In SARIF, brackets make a link and braces a placeholder."""
    return {"text": printable(text).translate({ord("["): "\\[", ord("]"): "\\]", ord("{"): "{{", ord("}"): "}}"})}
