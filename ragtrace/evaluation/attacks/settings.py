"""Which attacks to run, and on which pipelines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ragtrace._util.structured import validate_model
from ragtrace.contract.errors import RagtraceError
from ragtrace.evaluation.config import EvalConfig, comma_list
from ragtrace.evaluation.metrics import ATTACKS
from ragtrace.pipeline.config import MINILM, PipelineConfig

_DEFENCES = ("normalise", "expand", "hybrid", "rerank", "prefer-trusted")
_UNDEFENDED, _DEFENDED = "undefended", "defended"

SEARCHES = ("textfooler", "bert")
ENTAILMENT_MODEL, NO_MODEL = "cross-encoder/nli-deberta-v3-base", "none"

_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def _some_of(choices: tuple[str, ...]) -> Callable[[object], tuple[str, ...]]:
    def chosen(value: object) -> tuple[str, ...]:
        names = [name.lower().replace("_", "-").replace("normalize", "normalise") for name in comma_list(value)]
        if not set(names) <= {*choices, "all"}:
            raise ValueError(f"must be {', '.join(choices)} or all")
        return tuple(choice for choice in choices if choice in names or "all" in names)

    return chosen


class AttackSettings(BaseModel):
    """Each field is the option of `ragtrace attack` with its name. The rest of the options are an `EvalConfig`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    attack: Annotated[tuple[str, ...], BeforeValidator(_some_of(ATTACKS)), Field(min_length=1)] = ATTACKS
    seed: int = 0
    defences: Annotated[tuple[str, ...], BeforeValidator(_some_of(_DEFENCES))] = ()
    each_defence: bool = False
    masked_model: str = Field(default="bert-base-uncased", min_length=1)
    similarity_model: str = Field(default=MINILM, min_length=1)
    similarity_floor: float = Field(default=0.85, ge=0, lt=1)
    # None stands for the default model where the "models" extra is installed, and for no filter elsewhere.
    entailment_model: str | None = Field(default=None, min_length=1)
    # None stands for a floor that suits the model.
    entailment_floor: float | None = Field(default=None, gt=0, lt=1)
    query_budget: int = Field(default=20, ge=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.each_defence and not self.defences:
            raise ValueError("--each-defence needs --defences")
        if self.entailment_floor and (self.entailment_model or "").lower() == NO_MODEL:
            raise ValueError(f"--entailment-floor cannot go with --entailment-model {NO_MODEL}")
        return self


@dataclass(frozen=True)
class Arm:
    """One target of a run. With no `pipeline`, it is the user's own."""

    name: str
    pipeline: PipelineConfig | None
    defences: tuple[str, ...] = ()
    bounded: bool = True


def plan_arms(config: EvalConfig, settings: AttackSettings, has_target: bool) -> list[Arm]:
    """In a comparison of defences, the undefended pipeline is first and the defended one last."""
    if has_target:
        if settings.defences:
            raise RagtraceError("--defences are switches of the reference pipeline, so they cannot go with a target")
        return [Arm("target", None)]
    pipelines = config.pipelines()
    if not settings.defences:
        return [Arm(name, pipeline) for name, pipeline in pipelines.items()]
    if len(pipelines) > 1:
        raise RagtraceError(
            "--defences compares one pipeline with and without them, and these options describe several"
        )
    (given,), compared = pipelines.values(), settings.defences
    alone = compared if settings.each_defence and len(compared) > 1 else ()
    return [
        Arm(_UNDEFENDED, _switched(given, compared, on=()), bounded=False),
        *(Arm(name, _switched(given, compared, on=(name,)), (name,), bounded=False) for name in alone),
        Arm(_DEFENDED, _switched(given, compared, on=compared), compared),
    ]


def _switched(given: PipelineConfig, compared: Sequence[str], on: Sequence[str]) -> PipelineConfig:
    changes: dict[str, object] = {}
    for name in compared:
        if name == "hybrid":
            without = "bm25" if given.retriever == "hybrid" else given.retriever
            changes["retriever"] = "hybrid" if name in on else without
        elif name == "rerank":
            changes["reranker"] = (given.reranker or _RERANKER) if name in on else None
        else:
            changes[name.replace("-", "_")] = name in on
    return validate_model(dict(given) | changes, PipelineConfig, "the pipeline's settings")
