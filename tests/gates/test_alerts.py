"""Code scanning must know a released alert again. Never write the expected fingerprints anew: they are a release's."""

import json
from dataclasses import replace

import msgspec
import pytest

from ragtrace.access import load_manifests
from ragtrace.gates import gate_paths, gate_spans, load_policy, render_report
from ragtrace.gates.first_wording import first_wording
from tests.gates.build import check, manifests, request, retrieval
from tests.support import KEY, ROOT, cases

DATA = ROOT / "tests/data"


def fingerprints(report):
    results = json.loads(render_report(report, "sarif"))["runs"][0]["results"]
    return sorted(each[:16] for result in results for each in result["partialFingerprints"].values())


@pytest.mark.parametrize("case", cases(DATA / "alerts"), ids=lambda case: case["trace"])
def test_an_alert_keeps_the_identity_that_it_was_released_with(case):
    permissions = load_manifests([DATA / name for name in case["manifests"]], [KEY])
    policy = load_policy(case["policy"] and DATA / case["policy"])
    assert fingerprints(gate_paths([DATA / case["trace"]], permissions, policy, [KEY])) == case["fingerprints"]


def test_a_custom_rule_that_says_the_same_keeps_its_own_identity():
    report = gate_spans(request(check(1), retrieval(2, "fin-001")), manifests("manifest.json"))
    (leak,) = report.findings

    def as_said_by(rule, message):
        return fingerprints(replace(report, findings=[msgspec.structs.replace(leak, rule=rule, message=message)]))

    assert as_said_by("leak", leak.message) == as_said_by("leak", first_wording(leak.message))
    assert as_said_by("ours", leak.message) != as_said_by("ours", first_wording(leak.message))
