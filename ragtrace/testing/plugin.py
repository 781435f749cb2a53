"""The pytest plugin: `ragtrace_gate` fails a test whose spans do not pass, and incident fixtures become tests."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ragtrace.testing.summary import LIVE_PROPERTY, live_summary

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

    from ragtrace.testing.gating import SpanGate

_FIXTURE = "ragtrace_gate"
_FIXTURE_SUFFIX = ".fixture.json"
_FIXTURE_MARKS = (b"ragtrace.", b'"replay"', b'"cause"')


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("ragtrace_manifest", "The manifests for the ragtrace_gate fixture.", type="paths")
    parser.addini("ragtrace_policy", "The policy for the ragtrace_gate fixture: a file, or a ready policy's name.")
    about_config = "An eval config that names the target for the live tests of incident fixtures."
    parser.addini("ragtrace_config", about_config)
    parser.addoption("--ragtrace-config", metavar="FILE", help=about_config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith(_FIXTURE_SUFFIX) or file_path.name.startswith("."):
        return None
    # Other projects name their own test data so, and this plugin loads wherever ragtrace is installed.
    content = file_path.read_bytes().replace(b"\0", b"")
    if not any(mark in content for mark in _FIXTURE_MARKS):
        return None
    from ragtrace.testing.fixtures import FixtureTests

    return FixtureTests.from_parent(parent, path=file_path)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ragtrace(manifest=, policy=): what the ragtrace_gate fixture judges by.")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # A marked test that forgot the fixture would otherwise pass ungated.
    for item in items:
        if isinstance(item, pytest.Function) and item.get_closest_marker("ragtrace"):
            item.fixturenames = list(dict.fromkeys([_FIXTURE, *item.fixturenames]))


def pytest_terminal_summary(terminalreporter: "TerminalReporter", config: pytest.Config) -> None:
    # From the reports, since with xdist the tests were collected and run in other processes.
    states: dict[str, object] = {}
    for report in (each for reports in terminalreporter.stats.values() for each in reports):
        if isinstance(report, pytest.TestReport):
            file, _, test = report.nodeid.rpartition("::")
            if file.endswith(_FIXTURE_SUFFIX) and test in ("replay", "live"):
                states[file] = dict(report.user_properties).get(LIVE_PROPERTY) or states.get(file)
    has_target = bool(config.getoption("ragtrace_config") or config.getini("ragtrace_config"))
    if lines := live_summary(list(states.values()), has_target):
        terminalreporter.section(lines[0], yellow=True, bold=True)
        for line in lines[1:]:
            terminalreporter.line(line)


@pytest.fixture
def ragtrace_gate(request: pytest.FixtureRequest) -> "Iterator[SpanGate]":
    """Captures the test's spans, from `.recorder()` and from the global provider, and gates them when it ends."""
    from ragtrace.testing.gating import SpanGate

    config = request.config
    settings = {"manifest": config.getini("ragtrace_manifest"), "policy": config.getini("ragtrace_policy") or None}
    for marker in reversed(list(request.node.iter_markers("ragtrace"))):
        if marker.args or marker.kwargs.keys() - settings.keys():
            pytest.fail("the ragtrace marker takes only manifest= and policy=", pytrace=False)
        settings |= marker.kwargs
    with SpanGate(config.rootpath, **settings) as gate:
        yield gate


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    # Here rather than in the fixture's teardown, so that a leak is the test's failure and not an error beside a pass.
    yield
    gate: SpanGate | None = getattr(item, "funcargs", {}).get(_FIXTURE)
    if gate is not None and (failure := gate.failure()):
        pytest.fail(failure, pytrace=False)
