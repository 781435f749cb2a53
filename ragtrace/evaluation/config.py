"""What to evaluate, and how: from a file, from flags, or both. docs/evaluation.md describes each key."""

import itertools
import re
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ragtrace._util.bundled import bundled_folder
from ragtrace._util.settings import beside, read_settings
from ragtrace._util.structured import Model, validate_model
from ragtrace.access import Corpus, Manifest, read_corpus
from ragtrace.access.sources.documents import corpus_among, find_corpus
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.evaluation.judges import HEURISTIC, LOCAL
from ragtrace.evaluation.questions import Question, read_questions, select_split
from ragtrace.language.llm import ModelConfig
from ragtrace.pipeline.config import LITELLM, PipelineConfig, RetrieverName, Trust, Variant, load_pipeline_config

CONFIG_VERSION = 1
QUESTIONS_FILE = "questions.jsonl"

_PATH_KEYS = ("corpus", "questions", "answers", "out", "policy", "manifest", "key_file", "store", "pipeline")
_MATRIX_KEYS = ("variant", "retriever", "trust", "k")
_PARTS = ("embedding", "reranker", "generator")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")

_BORROWED_CORPUS = (
    "No documents were given for this target, so the users and documents of ragtrace's bundled corpus stand in for "
    "its own. Unless it serves that corpus, give --manifest with --text, or --corpus."
)


def _several(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def is_url(spec: str) -> bool:
    return spec.lower().startswith(("http://", "https://"))


def comma_list(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return list(dict.fromkeys(part.strip() for item in items for part in str(item).split(",") if part.strip()))


def _judge(value: object) -> object:
    if value is None or value == HEURISTIC:
        return None
    return value.removeprefix(LITELLM) if isinstance(value, str) else value


def is_local(judge: ModelConfig) -> bool:
    return judge.model.partition(":")[0] == LOCAL


def _checked_judge(judge: ModelConfig | None) -> ModelConfig | None:
    if judge and is_local(judge) and (others := sorted(judge.model_dump(exclude_defaults=True).keys() - {"model"})):
        raise ValueError(f"{others[0]} is for a model behind an API, and the local judge calls none")
    return judge


def _checked_pattern(pattern: str) -> str:
    try:
        matches_anything = re.search(pattern, "")
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error.msg}") from None
    if matches_anything:
        raise ValueError("matches an empty text, so it could make every answer a refusal")
    return pattern


def _pipeline(value: object) -> object:
    return load_pipeline_config(value) if isinstance(value, str | Path) else value


def _text_source(value: object) -> object:
    if isinstance(value, str) and not value.strip():
        raise ValueError("is empty")
    return fspath(value) if isinstance(value, PathLike) else value


Paths = Annotated[tuple[Path, ...], BeforeValidator(_several)]


class _Options(BaseModel):
    """Each on its own. A file need not be consistent before the flags have completed it."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True)

    corpus: Path | None = None
    text: Annotated[str | None, BeforeValidator(_text_source)] = Field(default=None, repr=False)
    text_query: str | None = None
    questions: Path | None = None
    answers: Path | None = None
    encoding: str | None = None
    split: str | None = None
    out: Path | None = None
    policy: Path | None = None
    manifest: Paths = ()
    key_file: Paths = ()

    variant: Annotated[tuple[Variant, ...], BeforeValidator(comma_list)] = ()
    retriever: Annotated[tuple[RetrieverName, ...], BeforeValidator(comma_list)] = ()
    trust: Annotated[tuple[Trust, ...], BeforeValidator(comma_list)] = ()
    k: Annotated[tuple[Annotated[int, Field(ge=1)], ...], BeforeValidator(comma_list)] = ()
    embedding: str | ModelConfig | None = None
    reranker: str | None = None
    generator: str | ModelConfig | None = None
    pipeline: Annotated[PipelineConfig | None, BeforeValidator(_pipeline)] = None

    target: str | None = None
    fields: dict[str, Annotated[str, BeforeValidator(lambda path: path or "")]] = {}
    headers: dict[str, str] = Field(default={}, repr=False)
    control: str | None = None
    collector_port: int | None = Field(default=None, ge=1, le=65535)
    store: Path | None = None
    trace_wait: float | None = Field(default=None, ge=0, le=86_400)

    concurrency: int = Field(default=1, ge=1, le=1024)
    repeats: int = Field(default=1, ge=1, le=1000)
    retries: int = Field(default=2, ge=0)
    timeout: float = Field(default=120, gt=0, le=86_400)

    judge: Annotated[ModelConfig | None, BeforeValidator(_judge), AfterValidator(_checked_judge)] = None
    refusal_pattern: Annotated[
        tuple[Annotated[str, AfterValidator(_checked_pattern)], ...], BeforeValidator(_several)
    ] = ()
    send_protected_text: bool = False


class EvalConfig(_Options):
    """Several values of `variant`, `retriever`, `trust` or `k` make a run for each combination."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in ("variant", "retriever", "trust", "pipeline", *_PARTS):
            if (self.target or self.answers) and getattr(self, name):
                other = "a target" if self.target else "answers"
                raise ValueError(f"{name} sets up the reference pipeline, so it cannot go with {other}")
        if self.answers and (self.target or self.repeats > 1):
            raise ValueError(
                f"answers were made already, so they cannot go with {'a target' if self.target else 'repeats'}"
            )
        if self.answers and not (self.questions or self.corpus):
            raise ValueError("answers need their questions. Name them with --questions")
        if self.text_query is not None and not self.text:
            raise ValueError("--text-query needs --text: a SQLite file, or the name of a variable that holds a URL")
        if self.text and self.corpus:
            raise ValueError("the documents' text comes from --corpus or from --text, not both")
        if self.text and not self.manifest:
            raise ValueError("--text needs a --manifest that lists the documents and who may read them")
        for name in ("control", "collector_port", "store"):
            if not self.target and getattr(self, name):
                raise ValueError(f"{name} needs a target")
        if self.headers and not self.is_endpoint:
            raise ValueError("headers need a target that is a URL")
        if (self.target or self.answers) and len(self.k) > 1:
            raise ValueError("a target is not told k, so give one value")
        if self.store and self.collector_port:
            raise ValueError("traces come from a store or through collector_port, not both")
        return self

    @property
    def is_endpoint(self) -> bool:
        return is_url(self.target or "")

    @property
    def maps_retrieval(self) -> bool:
        """Whether the target's reply is said to tell what it retrieved, as that of one with no traces must."""
        return any(self.fields.get(name) for name in ("retrieved", "contexts"))

    @property
    def uses_bundled_corpus(self) -> bool:
        """Never beside a manifest or saved answers, which are about documents of their own."""
        return not (self.corpus or self.manifest or self.answers)

    @property
    def corpus_folder(self) -> Path:
        if folder := self.corpus or corpus_among(self.manifest):
            return folder
        if self.manifest or (self.target and self.questions):
            given, text = (
                ("--manifest", "--text") if self.manifest else ("--target with --questions", "--manifest with --text")
            )
            raise RagtraceError(
                f"{given} needs --corpus, or {text}: only the documents' text tells what is a leak, and what to keep "
                f"out of the reports. The bundled corpus is {bundled_folder('corpus')}."
            )
        return bundled_folder("corpus")

    @property
    def questions_file(self) -> Path:
        if self.questions and (self.answers or self.text):
            return self.questions
        if self.text:
            raise RagtraceError("--text brings no questions. Name them with --questions.")
        folder = self.corpus_folder
        if self.questions is None and not (folder / QUESTIONS_FILE).is_file():
            raise InputError(folder, "", f"has no {QUESTIONS_FILE}. Name the questions with --questions.")
        return self.questions or folder / QUESTIONS_FILE

    def corpus_warnings(self, function: object = None) -> list[str]:
        """For a target of the user's own, or a `function` in its place, that is judged by the bundled corpus."""
        return [_BORROWED_CORPUS] if self.uses_bundled_corpus and (function or self.target) else []

    def own_corpus(self) -> Corpus | None:
        """None if these settings give no text of any document."""
        return find_corpus(self.corpus, self.manifest, self.text, self.text_query)

    def read_corpus(self) -> Corpus:
        """Empty for a manifest or for saved answers that come with no text."""
        if self.uses_bundled_corpus:
            return read_corpus(self.corpus_folder)
        return self.own_corpus() or Corpus([], Manifest(documents=()))

    def read_questions(self) -> list[Question]:
        """Those of the split."""
        return select_split(read_questions(self.questions_file, self.encoding), self.split)

    def pipelines(self) -> dict[str, PipelineConfig]:
        """Each combination, named by what sets it apart."""
        base = self.pipeline or PipelineConfig()
        shared = dict(base) | {name: getattr(self, name) for name in _PARTS if getattr(self, name)}
        axes = {name: getattr(self, name) or (getattr(base, name),) for name in _MATRIX_KEYS}
        naming = [name for name in axes if len(axes[name]) > 1] or ["variant", "retriever", "trust"]
        combinations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
        return {
            "_".join(f"k{chosen[name]}" if name == "k" else chosen[name] for name in naming): validate_model(
                shared | chosen, PipelineConfig, "the pipeline's settings"
            )
            for chosen in combinations
        }


def load_eval_config(path: str | PathLike[str] | None = None, /, **overrides: object) -> EvalConfig:
    """A file's paths are relative to it. An override that is not None or empty replaces the file's value."""
    given = {name: value for name, value in overrides.items() if value is not None and value not in ((), [], {})}
    if path is None:
        return from_options(given, EvalConfig)
    values, text = read_settings(path, CONFIG_VERSION, _PATH_KEYS)
    written = {key: value for key, value in values.items() if value is not None}
    for key in ("target", "control"):
        file, _, name = str(written.get(key)).rpartition(":")
        if file.endswith(".py") and "://" not in file:
            written[key] = f"{beside(Path(path).parent, file)}:{name}"
    if isinstance(source := written.get("text"), str) and source.strip() and "://" not in source:
        place = beside(Path(path).parent, source)
        # With a query, it may also name a variable that holds a database's URL.
        written["text"] = source if _VARIABLE.fullmatch(source) and not place.exists() else place
    validate_model(written, _Options, path, text=text)
    return from_options(written | given, EvalConfig)


def judge_settings(judge: str | None, **options: object) -> ModelConfig | None:
    """None for the heuristic judge. Options that are None keep their defaults."""
    given = {name: value for name, value in options.items() if value is not None}
    model = _judge(judge)
    settings = None if model is None else from_options({"model": model} | given, ModelConfig)
    if given and (settings is None or is_local(settings)):
        flag = next(iter(given)).replace("_", "-")
        raise RagtraceError(f"--{flag} is for a model behind an API. Name one with --judge.")
    return settings


def from_options(values: Mapping[str, object], model: type[Model]) -> Model:
    try:
        return validate_model(values, model, "")
    except InputError as error:
        if error.file:
            raise
        flag = error.place and "--" + error.place.split("[")[0].replace("_", "-") + ": "
        raise RagtraceError(flag + error.cause) from None
