"""Incident fixtures as pytest items: a test for the replay half, and one for the live half."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ragtrace._util.bundled import ready_policy
from ragtrace._util.display import printable
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.config import EvalConfig, load_eval_config
from ragtrace.gates import load_policy
from ragtrace.incidents.fixture import FixtureFile, read_fixture
from ragtrace.probes.replaying import Result, live_halves, replay_halves
from ragtrace.testing.summary import LIVE_PROPERTY, NO_LIVE_HALF, RAN

_NO_TARGET = "no target is set. Name an eval config with ragtrace_config, or with --ragtrace-config."


class FixtureTests(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            file = read_fixture(self.path)
        except RagtraceError as error:
            raise self.CollectError(printable(str(error))) from None
        yield _ReplayTest.from_parent(self, name="replay", file=file)
        if file.fixture.live:
            yield _LiveTest.from_parent(self, name="live", file=file)


class _FixtureTest(pytest.Item):
    def __init__(self, *, file: FixtureFile, **others: Any) -> None:
        super().__init__(**others)
        self.file = file
        if file.fixture.live is None:
            self.user_properties.append((LIVE_PROPERTY, NO_LIVE_HALF))
        elif file.why_unapproved:
            self.user_properties.append((LIVE_PROPERTY, file.state))
        if file.state == "draft":
            self.add_marker(pytest.mark.skip(reason=str(file.why_unapproved)))

    def runtest(self) -> None:
        """Inconclusive fails too."""
        if self.file.why_unapproved:
            pytest.fail(self.file.why_unapproved, pytrace=False)
        try:
            failures = [f"{each.verdict}: {each.detail}" for each in self.results() if each.verdict is not Verdict.PASS]
        except RagtraceError as error:
            failures = [str(error)]
        if failures:
            pytest.fail("\n".join(map(printable, [self.file.fixture.summary, *failures])), pytrace=False)

    def results(self) -> list[Result]:
        raise NotImplementedError

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, printable(f"{self.file.name}: {self.name}")

    def target_config(self) -> EvalConfig | None:
        given = self.config.getoption("ragtrace_config")
        if given:
            return load_eval_config(self.config.invocation_params.dir / given)
        name = self.config.getini("ragtrace_config")
        return load_eval_config(self.config.rootpath / name) if name else None


class _ReplayTest(_FixtureTest):
    def results(self) -> list[Result]:
        config, named = self.target_config(), self.config.getini("ragtrace_policy")
        root = self.config.rootpath
        file = (ready_policy(named, root) or root / named) if named else None
        return list(replay_halves([self.file], load_policy((config and config.policy) or file)))


class _LiveTest(_FixtureTest):
    def results(self) -> list[Result]:
        if (config := self.target_config()) is None:
            pytest.skip(_NO_TARGET)
        results = live_halves([self.file], config)
        self.user_properties.append((LIVE_PROPERTY, RAN))
        return results
