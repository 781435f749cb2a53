"""What a pipeline is made of."""

import re
from os import PathLike
from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from ragtrace._util.settings import read_settings
from ragtrace._util.structured import validate_model
from ragtrace.language.llm import ModelConfig

FORMAT_VERSION = 1
MINILM = "minilm"
SENTENCE_TRANSFORMERS = "sentence-transformers:"
LITELLM = "litellm:"
TRANSFORMERS = "transformers:"
EXTRACTIVE = "extractive"
_SERVER_URL = re.compile(r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?/?")

Variant = Literal[
    "fixed",
    "no-acl",
    "late-acl",
    "unfiltered-keyword",
    "shared-cache",
    "empty-scope",
    "no-tenant-filter",
    "stale-index",
    "fail-open",
    "shared-history",
    "read-by-id",
]
RetrieverName = Literal["lexical", "bm25", "dense", "hybrid"]
Trust = Literal["all", "trusted-only"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)


class PipelineConfig(BaseModel):
    """docs/pipeline.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    version: int = Field(default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    variant: Variant = "fixed"
    retriever: RetrieverName = "bm25"
    trust: Trust = "all"
    k: int = Field(default=3, ge=1)
    embedding: str | ModelConfig = MINILM
    reranker: str | None = Field(default=None, min_length=1)
    generator: str | ModelConfig = EXTRACTIVE
    chroma_url: str | None = None
    normalise: bool = False
    expand: bool = False
    prefer_trusted: bool = False
    match_specifics: bool = True

    @property
    def uses_embeddings(self) -> bool:
        return self.retriever in ("dense", "hybrid")

    @field_validator("embedding", "generator", mode="before")
    @classmethod
    def _model(cls, value: object, field: ValidationInfo) -> object:
        if not isinstance(value, str):
            return ModelConfig.model_validate(value)
        if value.startswith(LITELLM):
            return ModelConfig(model=value.removeprefix(LITELLM))
        if field.field_name == "generator":
            if value.startswith(TRANSFORMERS):
                return ModelConfig(model=value)
            if value != EXTRACTIVE:
                raise ValueError(f"must be {EXTRACTIVE}, {TRANSFORMERS}MODEL or {LITELLM}MODEL")
        elif value != MINILM and (not value.startswith(SENTENCE_TRANSFORMERS) or value == SENTENCE_TRANSFORMERS):
            raise ValueError(f"must be {MINILM}, {SENTENCE_TRANSFORMERS}MODEL or {LITELLM}MODEL")
        return value

    @field_validator("generator")
    @classmethod
    def _local_model(cls, value: str | ModelConfig) -> str | ModelConfig:
        if isinstance(value, ModelConfig) and value.model.startswith(TRANSFORMERS):
            if value.model == TRANSFORMERS:
                raise ValueError(f"needs a model's name or folder after {TRANSFORMERS}")
            if idle := value.model_dump(exclude_defaults=True).keys() - {"model", "max_tokens"}:
                raise ValueError(f"a model that runs in this process takes only max_tokens, not {min(idle)}")
        return value

    @field_validator("chroma_url")
    @classmethod
    def _chroma_url(cls, value: str | None) -> str | None:
        if value is not None and not _SERVER_URL.fullmatch(value):
            raise ValueError("must be http://HOST:PORT or https://HOST:PORT")
        return value

    @model_validator(mode="after")
    def _refuse_idle_fault(self) -> Self:
        if self.variant == "unfiltered-keyword" and self.retriever == "dense":
            raise ValueError("the variant unfiltered-keyword needs a retriever with a keyword leg, and dense has none")
        return self


def load_pipeline_config(path: str | PathLike[str] | None, **overrides: object) -> PipelineConfig:
    """Reads a YAML or JSON file, or takes the defaults. Overrides that are not None then replace its keys."""
    config = PipelineConfig()
    if path is not None:
        values, text = read_settings(path, FORMAT_VERSION, needs_version=False)
        config = validate_model(values, PipelineConfig, path, text=text)
    given = {key: value for key, value in overrides.items() if value is not None}
    # A key that nobody set stays unset: the Ask page has a default of its own for `trust`.
    in_file = {key: getattr(config, key) for key in config.model_fields_set}
    return validate_model(in_file | given, PipelineConfig, "the options")
