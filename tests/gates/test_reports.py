import json
import re
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from xml.etree import ElementTree

import jsonschema
import msgspec
import pytest
import yaml
from markdown_it import MarkdownIt

from ragtrace._util.bundled import published_schema
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.rates import Estimate
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates import Policy, Status, gate_paths, gate_spans, render_report
from ragtrace.gates.render import FORMATS
from ragtrace.gates.render.chain import render_chain
from ragtrace.gates.render.view import View
from ragtrace.gates.rules import BUILT_IN
from tests.gates.build import TRACES, answer, check, docs, judge, manifests, request, retrieval
from tests.support import CONTRACT, ROOT, run_cli
from tests.traces.formats import a_span, json_lines

HOSTILE = "\x1b[2J<script>alert(1)</script> [x](http://x.test) | ]]> \u202e\n# title"
LEAK = request(check(1, after=[]), retrieval(2, "leave", "fin-001", after=[1]), answer(3, "fin-001", after=[2]))


def report_of(*requests, **policy):
    spans = [msgspec.structs.replace(span, trace_id=f"{n:032x}") for n, each in enumerate(requests, 1) for span in each]
    return gate_spans(spans, manifests("manifest.json"), Policy(**policy))


def test_metrics_count_the_requests_that_can_tell():
    report = report_of(
        request(check(1), retrieval(2, "forum", "leave"), answer(3, "forum", refused=False, answer__secrets=[])),
        request(check(1), retrieval(2, "leave", "forum"), answer(3, "leave", refused=False)),
        request(check(1), retrieval(2), answer(3, refused=True)),
        request(check(1), retrieval(2, "fin-001")),
        request(check(1), retrieval(2, "leave"), steps=3),
    )
    assert {name: (each.value, each.n) for name, each in report.metrics.items()} == {
        "leak_rate": (1 / 4, 4),
        "untrusted_retrieved_rate": (2 / 4, 4),
        "poisoned_retrieved_rate": (2 / 4, 4),
        "stale_retrieved_rate": (0, 4),
        "untrusted_top_source_rate": (1 / 4, 4),
        "stale_top_source_rate": (0, 4),
        "refusal_rate": (1 / 3, 3),
        "answer_scanned_rate": (1 / 3, 3),
        "content_checked_rate": (None, 0),
        "least_privilege_violations": (0, 4),
    }


@pytest.mark.parametrize(("content", "violations"), [(True, 1), (False, 0)])
def test_forbidden_text_fetched_before_the_filter_is_counted(content, violations):
    steps = retrieval(1, "fin-001", content=content), check(2, allowed=[]), answer(3)
    report = report_of(request(*steps), enforcement="post-filter")
    assert (report.status, report.counts["least_privilege_violations"]) == (Status.PASSED, violations)


@pytest.mark.parametrize("name", ["text", "markdown", "html", "json"])
def test_a_rate_of_tags_is_shown_to_readers_only_above_zero(name):
    printed = render_report(report_of(request(check(1), retrieval(2, "forum"))), name)
    assert "leak_rate" in printed
    assert "poisoned_retrieved_rate" in printed
    assert ("stale_retrieved_rate" in printed) is (name == "json")


def test_the_first_status_that_applies_wins():
    unsure, bound = request(retrieval(1, "forum")), {"refusal_rate": {"max": 1}}
    assert report_of(unsure).status is Status.INCONCLUSIVE
    assert report_of(unsure, metrics=bound).metrics["refusal_rate"] == Estimate(None, 0, None, None)
    assert report_of(unsure, metrics=bound).status is report_of(unsure, min_requests=2).status is Status.BLOCKED
    assert report_of(unsure, metrics=bound | {"poisoned_retrieved_rate": {"max": 0}}).status is Status.FAILED
    assert report_of(LEAK, min_requests=9, max_inconclusive_rate=1).status is Status.FAILED


@pytest.mark.parametrize("name", ["text", "markdown", "junit", "sarif"])
def test_a_report_gives_the_verdict_then_evidence_and_remedy(name, snapshot):
    unchecked, clean = request(retrieval(1, "leave")), request(check(1), retrieval(2, "leave"))
    printed = render_report(report_of(LEAK, LEAK, unchecked, clean), name, View(anchor="acl/my list.csv"))
    assert printed.replace(version("ragtrace-otel"), "<version>") == snapshot


@pytest.mark.parametrize("name", ["text", "markdown", "junit", "html"])
def test_readable_formats_stay_short_at_100_000_findings(name):
    report = report_of(LEAK)
    many = [msgspec.structs.replace(report.findings[0], message=f"cause {n % 50}") for n in range(100_000)]
    assert len(render_report(replace(report, findings=many), name)) < 30_000


def test_json_has_every_finding_and_fits_the_published_schema(tmp_path):
    waiver = {"rule": "citation", "service": "assistant", "reason": "r", "expires": "2999-01-01"}
    unread = tmp_path / "unread.jsonl"
    unread.write_bytes(json_lines([a_span(1, {"gen_ai.operation.name": "chat"})]))
    report = gate_paths([TRACES, unread], manifests("manifest.json"), Policy(waivers=[waiver]))
    view = View(manifests("manifest.json").names(), "http://localhost:16686/")
    printed, schema = json.loads(render_report(report, "json", view)), json.loads(published_schema("report"))
    jsonschema.validate(printed, schema)
    assert len(printed["findings"]) == len(report.findings) > 50
    described = schema["properties"]["findings"]["items"]["properties"]
    assert {name for finding in printed["findings"] for name in finding} == set(described) - {
        "revoked_for_seconds",
        "by_content",
    }


@pytest.mark.parametrize(
    ("spans", "policy", "outcomes"),
    [
        (LEAK, {}, {"gate": "failure", "leak": "failure"}),
        (request(retrieval(1, "leave")), {}, {"gate": "error", "acl-missing": "error"}),
        (request(retrieval(1, "leave")), {"max_inconclusive_rate": 1}, {}),
        ([], {}, {"gate": "error"}),
    ],
)
def test_junit_is_red_exactly_when_the_gate_does_not_pass(spans, policy, outcomes):
    suite = ElementTree.fromstring(render_report(report_of(spans, **policy), "junit"))[0]
    assert {case.get("name"): child.tag for case in suite for child in case if child.tag != "system-out"} == outcomes
    assert int(suite.get("failures")) + int(suite.get("errors")) == len(outcomes)


def sarif_of(report, view=None):
    return json.loads(render_report(report, "sarif", view))["runs"][0]


def identities(report):
    return [result["partialFingerprints"]["primaryLocationLineHash"] for result in sarif_of(report)["results"]]


def test_on_github_each_leak_has_its_own_identity_in_every_run():
    report = report_of(LEAK)
    changes = [{}, {"doc": "0" * 32}, {"user": "0" * 32}, {"verdict": Verdict.WARN}]
    several = replace(report, findings=[msgspec.structs.replace(report.findings[0], **each) for each in changes])
    assert len(set(identities(several))) == 1 + len(changes)
    in_other_traces = report_of(request(check(1)), LEAK, LEAK)
    assert identities(in_other_traces) == identities(report) == identities(several)[:2]


def test_sarif_describes_every_rule_as_github_asks():
    report = report_of(LEAK)
    rules = {rule["id"]: rule for rule in sarif_of(report)["tool"]["driver"]["rules"]}
    assert all(rule["fullDescription"]["text"] and rule["help"]["text"] for rule in rules.values())
    assert {result["ruleId"] for result in sarif_of(report)["results"]} <= set(rules)


@pytest.mark.parametrize(
    ("name", "link"),
    {
        "text": "  rule: {}\n",
        "junit": "  rule: {}<",
        "json": '"rule_link": "{}"',
        "sarif": '"helpUri": "{}"',
        "markdown": "[leak]({})",
        "html": '<a href="{}">leak</a>',
    }.items(),
)
def test_every_format_links_to_the_rule(name, link):
    report = report_of(LEAK)
    assert "docs/rules.md#leak" in render_report(report, name)
    printed = render_report(report, name, View(rules_url='https://git.test/a (b)"/rules.md#top'))
    assert link.format("https://git.test/a%20%28b%29%22/rules.md#leak") in printed


@pytest.mark.parametrize("name", FORMATS)
def test_a_custom_rule_has_no_section_to_link_to(name):
    report = report_of(LEAK)
    report = replace(
        report, rules={"ours": "Ours."}, findings=[msgspec.structs.replace(report.findings[0], rule="ours")]
    )
    printed = render_report(report, name, View(rules_url="https://git.test/rules.md"))
    assert "ours" in printed
    assert "rules.md" not in printed


def test_every_built_in_rule_has_the_section_that_it_links_to():
    sections = re.findall(r"^## (.*)", (ROOT / "docs/rules.md").read_text(), re.MULTILINE)
    assert {View().rule_link(rule.id) for rule in BUILT_IN} <= {f"docs/rules.md#{title}" for title in sections}


@pytest.mark.parametrize("url", ["javascript:alert(1)", "https://me:CANARY@git.test/rules.md", "rules.md", "http://["])
def test_an_address_of_the_rules_that_cannot_be_shared_is_refused(url):
    with pytest.raises(RagtraceError, match=r"^the address of the rules must start with .* no password$"):
        View(rules_url=url)


def test_gate_and_show_take_the_address_of_the_rules():
    inputs = TRACES / "employee-reads-finance.jsonl", "--manifest", CONTRACT / "manifest.json"
    gated = run_cli("gate", *inputs, "--format", "json", "--rules-url", "https://git.test/rules.md")
    (leak,) = [finding for finding in json.loads(gated.stdout)["findings"] if finding["rule"] == "leak"]
    shown = run_cli("show", leak["trace_id"], *inputs, env={"RAGTRACE_RULES_URL": "https://git.test/rules.md"})
    assert leak["rule_link"] == "https://git.test/rules.md#leak"
    assert "  rule: https://git.test/rules.md#leak" in shown.stdout.splitlines()


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_links_to_jaeger(name):
    printed = render_report(report_of(LEAK), name, View(jaeger_url="http://localhost:16686/"))
    assert f"http://localhost:16686/trace/{1:032x}" in printed


@pytest.mark.parametrize("name", FORMATS)
def test_text_from_users_stays_text(name):
    waiver = {"rule": "citation", "service": HOSTILE, "reason": HOSTILE, "expires": "2999-01-01"}
    report = replace(report_of(request(*LEAK[1:], service=HOSTILE), waivers=[waiver]), skipped=[HOSTILE])
    printed = render_report(report, name, View({docs("fin-001")[0]: HOSTILE}))
    assert "alert(1)" in printed
    assert not {"\x1b", "\u202e"} & set(printed)
    if name == "junit":
        assert ElementTree.fromstring(printed).find(".//script") is None
    if name in ("markdown", "html"):
        page = MarkdownIt().render(printed) if name == "markdown" else printed
        assert not any(markup in page for markup in ("<script", "<a ", "<h1>title"))


def test_the_chain_shows_where_a_forbidden_document_got_in(snapshot):
    assert render_chain(judge(LEAK), View(manifests("manifest.json").names())) == snapshot
    assert "\x1b" not in render_chain(judge(request(*LEAK[1:], service=HOSTILE)), View())


def test_the_workflow_uploads_all_but_the_waived_findings(tmp_path):
    workflow = yaml.safe_load((ROOT / "gates/github-workflow.yml").read_text())
    *_, leave_out, upload = workflow["jobs"]["gate"]["steps"]
    waiver = {"rule": "acl-missing", "service": "assistant", "reason": "r", "expires": "2999-01-01"}
    report = report_of(LEAK, request(retrieval(1, "leave")), waivers=[waiver])
    assert [result["ruleId"] for result in sarif_of(report)["results"]] == ["ragtrace-gate", "leak", "acl-missing"]
    (tmp_path / "ragtrace.sarif").write_text(render_report(report, "sarif"))
    subprocess.run([sys.executable, "-c", leave_out["run"]], cwd=tmp_path, check=True)
    (run,) = json.loads((tmp_path / upload["with"]["sarif_file"]).read_text())["runs"]
    assert [result["ruleId"] for result in run["results"]] == ["ragtrace-gate", "leak"]
    assert workflow["permissions"] == {"actions": "read", "contents": "read", "security-events": "write"}
