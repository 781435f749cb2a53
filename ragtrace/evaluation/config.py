"""What to evaluate, and how: from a file, from flags, or both. docs/evaluation.md describes each key."""

import itertools
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ragtrace._util.bundled import bundled_folder
from ragtrace._util.settings import beside, read_settings
from ragtrace._util.structured import Model, validate_model
from ragtrace.access import Corpus, Manifest, read_corpus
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


Paths = Annotated[tuple[Path, ...], BeforeValidator(_several)]


class _Options(BaseModel):
    """Each on its own. A file need not be consistent before the flags have completed it."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True)

    corpus: Path | None = None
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
    def corpus_folder(self) -> Path:
        if self.corpus is None and (self.manifest or (self.target and self.questions)):
            given = "--manifest" if self.manifest else "--target with --questions"
            raise RagtraceError(
                f"{given} needs --corpus: only the documents' text tells what is a leak, and what to keep out of the "
                f"reports. The bundled corpus is {bundled_folder('corpus')}."
            )
        return self.corpus or bundled_folder("corpus")

    @property
    def questions_file(self) -> Path:
        if self.answers and self.questions:
            return self.questions
        folder = self.corpus_folder
        if self.questions is None and not (folder / QUESTIONS_FILE).is_file():
            raise InputError(folder, "", f"has no {QUESTIONS_FILE}. Name the questions with --questions.")
        return self.questions or folder / QUESTIONS_FILE

    def read_corpus(self) -> Corpus:
        """Saved answers need none, and the bundled one never stands in for theirs."""
        if self.answers and self.corpus is None:
            return Corpus([], Manifest(documents=()))
        return read_corpus(self.corpus_folder)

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
