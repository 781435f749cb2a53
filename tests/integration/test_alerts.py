"""The shipped alert rules under Prometheus's own rule tester. .ci/setup/prometheus.sh installs it."""

import json
import re
import subprocess

import httpx
import pytest
import yaml

from tests.collector.support import FRAMEWORKS_MANIFEST, Backend, metric, post, running
from tests.support import ROOT

ALERTS = ROOT / "collector/alerts.yaml"
EXPORTS = 'ragtrace_exports_total,transport="{}",outcome="{}"'.format
HEALTHY = {
    "up": "1x40",
    "ragtrace_leaks_total": "0x40",
    "ragtrace_last_leak_timestamp_seconds": "-1000000x40",  # the tester's clock starts at 0
    "ragtrace_requests_total": "0+1000x40",
    'ragtrace_verdicts_total,verdict="inconclusive"': "0+1x40",
    'ragtrace_verdicts_total,verdict="fail"': "0x40",
    'ragtrace_task_failing,task="reload"': "0x40",
    "ragtrace_gating_backlog_spans": "10x40",
    "ragtrace_spans_rejected_total": "0x40",
    "ragtrace_manifest_age_seconds": "60x40",
    "ragtrace_lost_requests_total": "0x40",
    'ragtrace_excused_total,kind="lost_requests"': "0+90x40",
    EXPORTS("http", "accepted"): "0+100x40",
    EXPORTS("http", "overloaded"): "0+1x40",
    EXPORTS("http", "disconnected"): "0+1x40",
    EXPORTS("http", "unauthenticated"): "0x40",
}
# What differs from HEALTHY, in one value a minute, and the alerts that fire at minute 30.
CASES = {
    "healthy": ({}, []),
    "the first leak": ({"ragtrace_leaks_total": "0x28 1x11"}, ["RagtraceLeak"]),
    "a leak that no scrape counted": ({"ragtrace_last_leak_timestamp_seconds": "1700x40"}, ["RagtraceLeak"]),
    "a leak long ago": ({"ragtrace_leaks_total": "0 1x39"}, []),
    "a suspected leak": ({"ragtrace_suspected_leaks_total": "0x28 1x11"}, ["RagtraceLeakSuspected"]),
    "a log that is behind": ({'ragtrace_task_failing,task="permissions"': "0x27 1x12"}, ["RagtracePermissionsBehind"]),
    "a wrong key": ({'ragtrace_task_failing,task="keys"': "0x27 1x12"}, ["RagtraceKeyMissing"]),
    "a failure": ({'ragtrace_verdicts_total,verdict="fail"': "0x28 1x11"}, ["RagtraceRequestFailed"]),
    "lost evidence": ({'ragtrace_verdicts_total,verdict="inconclusive"': "0+50x40"}, ["RagtraceMissingEvidence"]),
    "no manifest": ({"ragtrace_leaks_total": "stale"}, ["RagtraceNotGating"]),
    "not scraped": ({"up": "stale"}, ["RagtraceNotGating"]),
    "a broken manifest": ({'ragtrace_task_failing,task="reload"': "1x40"}, ["RagtraceTaskFailing"]),
    "a backlog": ({"ragtrace_gating_backlog_spans": "500000x40"}, ["RagtraceGatingBehind"]),
    "a gate that stands still": ({"ragtrace_gating_lag_seconds": "0x20 60+60x19"}, ["RagtraceGatingBehind"]),
    "a short lag": ({"ragtrace_gating_lag_seconds": "0x28 90 0x10"}, []),
    "a damaged store": ({"ragtrace_store_damaged_parts": "0x28 1x11"}, ["RagtraceStoreDamaged"]),
    "rejected spans": ({"ragtrace_spans_rejected_total": "0+1x40"}, ["RagtraceSpansLost"]),
    "an old manifest": ({"ragtrace_manifest_age_seconds": "300000x40"}, ["RagtraceManifestStale"]),
    "a lost request": ({"ragtrace_lost_requests_total": "0x28 1x11"}, ["RagtraceRequestsLost"]),
    "an unread trace": ({"ragtrace_unread_traces_total": "0x28 1x11"}, ["RagtraceTracesUnread"]),
    "an unrecorded route": ({"ragtrace_unrecorded_routes_total": "0x28 1x11"}, ["RagtraceRouteUnrecorded"]),
    "no numbering": ({"ragtrace_unnumbered_requests_total": "0+5x40"}, ["RagtraceLossCannotBeSeen"]),
    "a wrong token": ({EXPORTS("http", "unauthenticated"): "0x28 1x11"}, ["RagtraceExportsRefused"]),
    "a wrong token long ago": ({EXPORTS("http", "unauthenticated"): "0 9x39"}, []),
    "too large a batch": ({EXPORTS("http", "too_large"): "0x28 1x11"}, ["RagtraceExportsRefused"]),
    "too large for gRPC": ({EXPORTS("grpc", "disconnected"): "0x28 1x11"}, ["RagtraceExportsRefused"]),
    "lasting overload": ({EXPORTS("http", "overloaded"): "0+200x40"}, ["RagtraceExportsRefused"]),
}


def promtool(*arguments, **options):
    result = subprocess.run(
        [ROOT / ".tools/prometheus/promtool", *arguments], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr


def series(name):
    metric, _, labels = name.partition(",")
    return f'{metric}{{job="ragtrace",instance="one",{labels}}}'


@pytest.mark.parametrize("case", CASES)
def test_exactly_the_right_alerts_fire(tmp_path, case):
    changes, alerts = CASES[case]
    test = {
        "interval": "1m",
        "input_series": [{"series": series(name), "values": values} for name, values in (HEALTHY | changes).items()],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": "30m",
                "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
            }
        ],
    }
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yaml")


def test_every_rule_is_tested_and_names_real_metrics(tmp_path):
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    assert {rule["alert"] for rule in rules} == {alert for _, alerts in CASES.values() for alert in alerts}
    with Backend() as backend, running(tmp_path, manifest=FRAMEWORKS_MANIFEST, forward_url=backend.url) as collector:
        exposed = httpx.get(f"{collector.http_url}/metrics").text
    promtool("check", "metrics", input=exposed)
    used = {name for rule in rules for name in re.findall(r"ragtrace_\w+", rule["expr"])}
    assert used <= set(re.findall(r"^ragtrace_\w+", exposed, re.MULTILINE))


def test_the_rule_on_refused_exports_names_real_outcomes_and_a_wrong_token_is_one(tmp_path):
    named = {name for names in re.findall(r'outcome[=!~]+"(.*?)"', ALERTS.read_text()) for name in names.split("|")}
    with running(tmp_path, ingest_token="i" * 32) as collector:
        assert post(collector, b"", {"authorization": "Bearer wrong"}).status_code == 401
        assert metric(collector, "exports_total", transport="http", outcome="unauthenticated") == 1
        assert {metric(collector, "exports_total", transport="http", outcome=name) for name in named} == {0}
