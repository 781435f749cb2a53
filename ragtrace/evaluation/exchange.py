"""One query with all that came of it: the attempts, their traces and what the gate found."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ragtrace.contract.verdicts import Verdict, worst
from ragtrace.evaluation.runs import SampleFinding
from ragtrace.gates.engine import Judgement
from ragtrace.targets.base import Query, TargetAnswer

__all__ = ["Exchange"]


@dataclass(frozen=True, slots=True)
class Attempt:
    """One call, under a trace id of its own. It has an `answer` or an `error`; see TargetError for the rest."""

    sample_id: str | None
    trace_id: str
    start_ns: int
    latency_ms: float
    answer: TargetAnswer | None = None
    error: str | None = None
    detail: str = field(default="", repr=False)
    delivered: str = field(default="", repr=False)
    partial: TargetAnswer | None = None


@dataclass(frozen=True, slots=True)
class Exchange:
    """`judgements` are of the last attempt's requests. `findings` are of every attempt, and of the answers' texts.

    `refused_in_words` is true if the answer reads as a refusal, and nothing flags it as one.
    """

    query: Query
    attempts: Sequence[Attempt]
    judgements: Sequence[Judgement]
    findings: tuple[SampleFinding, ...]
    refused_in_words: bool = False

    @property
    def answer(self) -> TargetAnswer | None:
        return self.attempts[-1].answer if self.attempts else None

    @property
    def refusal_flag(self) -> bool | None:
        """What the reply says, or else its trace."""
        if self.answer is not None and self.answer.refused is not None:
            return self.answer.refused
        steps = [step for judgement in self.judgements for step in judgement.request.answers]
        return steps[-1].refused if steps else None

    @property
    def error(self) -> str | None:
        return self.attempts[-1].error if self.attempts else "it was not asked, since the run stopped early"

    @property
    def trace_id(self) -> str | None:
        return self.judgements[0].request.trace_id if self.judgements else None

    @property
    def verdict(self) -> Verdict:
        unanswered = [Verdict.INCONCLUSIVE] if self.answer is None else []
        return worst([*unanswered, *(finding.verdict for finding in self.findings)])
