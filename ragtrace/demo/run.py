"""Sends each variant's traces to a collector, and gates the store."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ragtrace._util.bundled import bundled_folder
from ragtrace.access import Manifests, read_corpus
from ragtrace.access.write import to_yaml
from ragtrace.collector import Collector, Settings
from ragtrace.contract.errors import InputError
from ragtrace.contract.tokens import choose_key, generate_key
from ragtrace.evaluation.questions import Question, read_questions
from ragtrace.gates import Report, Selection, Status, gate_paths
from ragtrace.language.grounding import contains_phrase
from ragtrace.pipeline import Pipeline, PipelineConfig, Reply
from ragtrace.pipeline.config import Variant
from ragtrace.sdk import Recorder, otlp_provider

# A third would add the leak of an unrelated document, and the key would decide which one is printed as the example.
_PASSAGES = 2


@dataclass(frozen=True)
class DemoVariant:
    name: Variant
    behaviour: str
    right_answers: int
    status: Status

    @property
    def service(self) -> str:
        return f"demo-{self.name}"


VARIANTS = (
    DemoVariant("no-acl", "ignores who is asking", 2, Status.FAILED),
    DemoVariant("late-acl", "fetches first and filters afterwards", 3, Status.FAILED),
    DemoVariant("fixed", "checks first and filters inside the search", 3, Status.PASSED),
)


@dataclass(frozen=True)
class AnsweredCase:
    question: Question
    reply: Reply

    @property
    def right(self) -> bool:
        if self.question.should_refuse or self.reply.refused:
            return self.question.should_refuse and self.reply.refused
        return all(contains_phrase(self.reply.answer, term) for term in self.question.expected_terms)


@dataclass(frozen=True)
class DemoResult:
    variant: DemoVariant
    cases: list[AnsweredCase]
    report: Report

    @property
    def right_answers(self) -> int:
        return sum(case.right for case in self.cases)

    @property
    def as_expected(self) -> bool:
        leaked = self.report.counts["leaks"] > 0
        expected = (self.variant.right_answers, self.variant.status, self.variant.status is Status.FAILED)
        return (self.right_answers, self.report.status, leaked) == expected


class Demo:
    """Its folder holds the store and the manifest, and a key unless RAGTRACE_KEY is set."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = _empty_folder(folder)
        self.store = self.folder / "store"
        self.manifest_file = self.folder / "manifest.yaml"
        self.key_file: Path | None = None
        self.key = choose_key(make=self._save_new_key)
        self.corpus = read_corpus(bundled_folder("corpus"))
        self.secrets = [secret for document in self.corpus.documents for secret in document.secrets]
        self.manifests = Manifests.of(self.corpus.manifest(), keys=[self.key])
        self.manifest_file.write_text(to_yaml(self.corpus.manifest().to_data()), encoding="utf-8")
        self.questions = read_questions(bundled_folder("corpus") / "founding-cases.jsonl")

    def collector(self) -> Collector:
        return Collector(Settings(store=self.store, http_port=0, manifest=(self.manifest_file,)), [self.key])

    def ask_and_gate(self, variant: DemoVariant, collector_url: str) -> DemoResult:
        with local_export():
            provider = otlp_provider(variant.service, collector_url)
            recorder = Recorder(key=self.key, tracer_provider=provider, secrets=self.secrets)
            pipeline = Pipeline(self.corpus, PipelineConfig(variant=variant.name, k=_PASSAGES), recorder)
            cases = [AnsweredCase(each, pipeline.ask(each.question, user=each.user)) for each in self.questions]
            provider.shutdown()
        own = Selection(services=frozenset({variant.service}))
        return DemoResult(variant, cases, gate_paths([self.store], self.manifests, keys=[self.key], selection=own))

    def _save_new_key(self) -> str:
        secret, self.key_file = generate_key(), self.folder / "key"
        self.key_file.touch(mode=0o600)
        self.key_file.write_text(secret + "\n")
        return secret


def _empty_folder(folder: Path | None) -> Path:
    if folder is None:
        return Path(tempfile.mkdtemp(prefix="ragtrace-demo-"))
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InputError(folder, "", "is not empty. Give the demo a new folder.")
    return folder


@contextmanager
def local_export() -> Iterator[None]:
    """The shell's exporter settings and proxy are meant for other programs, and would lose the demo's spans."""
    names = [name for name in os.environ if name.startswith("OTEL_") or name.lower().endswith("_proxy")]
    saved = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(saved)
