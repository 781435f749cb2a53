"""Runs the examples in the gate's pages, and holds the messages that they quote to the source."""

import ast
import re
from functools import cache

import pytest
import yaml
from msgspec.structs import replace

from ragtrace.access import Access, Decision, decision, load_manifests
from ragtrace.contract.times import parse_time
from ragtrace.gates import Gate, Status, gate_spans, limits, load_policy, render_report
from ragtrace.gates.first_wording import FIRST_WORDING
from ragtrace.gates.policy import Policy
from ragtrace.gates.render.chain import render_chain
from ragtrace.gates.render.view import View
from ragtrace.gates.rules import BUILT_IN
from ragtrace.sdk.notices import Notice
from ragtrace.testing import capture
from ragtrace.traces.conventions import FAULTS
from tests.gates.build import answer, check, docs, manifests, request, retrieval
from tests.sdk.test_docs import call
from tests.support import KEY, KEY_TEXT, ROOT, call_cli

REQUEST_TIME_NS = parse_time("2026-12-10T09:00:00Z")


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, heading=None):
    """The language and the text of each block of code in a page, or in one of its sections."""
    text = page(name).split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else page(name)
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def has_lines(printed, expected):
    """`...` stands for any text."""
    patterns = (".*".join(map(re.escape, line.split("..."))) for line in expected.splitlines())
    return all(re.search(f"^{pattern}$", printed, re.MULTILINE) for pattern in patterns)


class Example:
    """Each block replaces the request, the permissions or the policy. Further lines of a log are appended."""

    def __init__(self, folder):
        self.folder, self.names, self.policy = folder, {}, None
        (_, self.permissions), (_, steps) = blocks("rules.md", "The examples")
        exec(steps, self.names)

    def take(self, language, text):
        if language == "python":
            self.code = text
        elif language == "jsonl" and "access_log" not in text:
            self.permissions += text
        elif language == "yaml" and "documents" not in text:
            self.policy = self.saved("policy.yaml", text)
        else:
            self.permissions = text

    def saved(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def run(self):
        """The report, and all that `gate` and `show` print."""
        with capture(key=KEY) as captured:
            self.names["recorder"] = captured.recorder(secrets=["48.2 million"])
            exec(self.code, self.names)
            if "app" in self.names:
                call(self.names["app"], "GET", "/ask")
        shift = REQUEST_TIME_NS - min(span.start_ns for span in captured.spans)
        spans = [replace(it, start_ns=it.start_ns + shift, end_ns=it.end_ns + shift) for it in captured.spans]
        name = "access.jsonl" if "access_log" in self.permissions else "manifest.yaml"
        inputs = load_manifests([self.saved(name, self.permissions)], [KEY]), load_policy(self.policy), [KEY]
        report, view = gate_spans(spans, *inputs), View(inputs[0].names())
        drawn = (render_chain(judgement, view) for judgement in Gate(*inputs).judge(spans))
        return report, "".join([render_report(report, "text", view), *drawn])


@pytest.mark.parametrize(
    ("heading", "rules"), [*((rule.id, {rule.id}) for rule in BUILT_IN), ("Guarded steps", {"leak", "acl-order"})]
)
def test_each_example_fires_its_rule_and_its_fix_passes(tmp_path, heading, rules):
    example, fired = Example(tmp_path), None
    for language, text in blocks("rules.md", heading):
        if language == "text":
            report, printed = example.run()
            fired = {finding.rule for finding in report.findings}
            assert has_lines(printed, text), printed
        else:
            example.take(language, text)
    fixed, printed = example.run()
    assert fired == rules
    assert (fixed.status, fixed.findings) == (Status.PASSED, []), printed


def test_the_levels_and_limits_of_the_rules_are_the_gates():
    levels = re.findall(r"^\| \[`([a-z-]+)`\].*? \| (\w+) \|", page("rules.md"), re.MULTILINE)
    assert levels == [(rule.id, rule.default) for rule in BUILT_IN]
    stated = re.findall(r"\d[\d,]+0", page("rules.md").split("## Limits")[1])
    assert stated == [f"{limit:,}" for limit in (limits.MOST_STEPS, limits.MOST_SPANS, limits.MOST_COMPARISONS)]


def test_the_report_that_the_manual_shows_is_the_one_that_is_printed():
    ((_, shown),) = blocks("gate.md", "Reading the report")
    arguments = "gate", "traces.jsonl", "--manifest", "permissions.csv", "--policy", "no-check", "--reveal"
    assert call_cli(*arguments, env={"RAGTRACE_KEY": KEY_TEXT}, cwd=ROOT / "examples/existing-traces").stdout == shown


def test_the_policies_of_the_manual_load_and_its_custom_rule_fires(tmp_path):
    (code,) = (text for language, text in blocks("policies.md") if language == "python")
    (tmp_path / "trusted_citations.py").write_text(code)
    spans = request(check(1), retrieval(2, "forum"), answer(3, "forum", cited=docs("forum")))
    for text in (text for language, text in blocks("policies.md") if language == "yaml"):
        (tmp_path / "policy.yaml").write_text(text)
        report = gate_spans(spans, manifests("manifest.json"), load_policy(tmp_path / "policy.yaml"), [KEY])
        fired = [finding.rule for finding in report.findings]
        assert fired == (["trusted-citations"] if "custom_rules" in yaml.safe_load(text) else [])
    assert set(re.findall(r"^\| `(\w+)` \|.*\|.*\|$", page("policies.md"), re.MULTILINE)) == set(Policy.model_fields)


@cache
def strings_of_the_source():
    """One on each line, with … for what an f-string fills in. Former wordings and docstrings do not count."""
    found = []
    for file in (ROOT / "ragtrace").rglob("*.py"):
        if file.name == "first_wording.py":
            continue
        waiting = [ast.parse(file.read_text())]
        while waiting:
            node = waiting.pop()
            if isinstance(node, ast.JoinedStr):
                found.append("".join(it.value if isinstance(it, ast.Constant) else "…" for it in node.values))
            elif isinstance(node, ast.Constant):
                found.append(str(node.value))
            elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
                waiting += ast.iter_child_nodes(node)
    return "\n".join(found)


def quoted(heading):
    """What stands as code in the first column of the tables under that heading."""
    tables = re.findall(rf"^\| {heading} \|.*\n\|[-|]+\n((?:\|.*\n)+)", page("troubleshooting.md"), re.MULTILINE)
    cells = (row.split("|")[1] for table in tables for row in table.splitlines())
    return [message for cell in cells for message in re.findall("`(.*?)`", cell)]


def test_each_message_that_troubleshooting_quotes_is_in_the_source():
    messages = quoted("Message")
    assert len(messages) > 100
    assert [each for each in messages if each.strip("… ") not in strings_of_the_source()] == []
    assert [task for task in quoted("Task") if f"\n{task}\n" not in strings_of_the_source()] == []


def test_troubleshooting_has_each_cause_of_missing_evidence_and_each_notice():
    unknown = [it for it in vars(decision).values() if isinstance(it, Decision) and it.access is Access.UNKNOWN]
    # Other pages tell of the findings that fail or warn. Some wordings are only parts of a message.
    elsewhere = "may not read|^(they|their|it|another user) |access check (had|ended with|allowed)|cites|readable text"
    parts = "(text|a secret) that may be forbidden|a forbidden document|a document of unknown access"
    findings = [it for it in FIRST_WORDING if not (re.search(elsewhere, it) or re.fullmatch(parts, it))]
    messages = [*Notice, *FAULTS, *(it.reason for it in unknown), *(it.replace("{}", "…") for it in findings)]
    known = tuple(quoted("Message"))
    assert [message for message in messages if not message.startswith(known)] == []
