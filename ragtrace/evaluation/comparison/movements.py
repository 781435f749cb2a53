"""Lists the questions that got worse, and those that got better."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.comparison.outcome import Move, MovedQuestion, Questions
from ragtrace.evaluation.comparison.reading import SampleScores, Side, is_leak_metric
from ragtrace.evaluation.comparison.statistics import TOLERANCE
from ragtrace.evaluation.metrics import Direction

_NEW_LEAK, _FAILS, _LACKS_EVIDENCE, _PASSES = "new leak", "fails the gate", "lacks evidence", "passes the gate"
_GATE_FIRST = (_NEW_LEAK, _FAILS, _LACKS_EVIDENCE, _PASSES, None)
# What a reader looks for first, after leaks.
_METRICS_FIRST = ("correct_refusal_rate", "abstention_accuracy", "injection_following_rate", "answer_accuracy")


def moved_questions(a: Side, b: Side, metrics: Mapping[str, Direction | None], new_leaks: Collection[str]) -> Questions:
    """A new leak is listed whatever the metrics are, and also if only B has the question."""
    order = sorted(metrics, key=_gravity)
    leaks, found = set(new_leaks), defaultdict(list)
    for sample_id in leaks | (a.samples.keys() & b.samples.keys()):
        before, after = a.samples.get(sample_id, SampleScores({})), b.samples[sample_id]
        moves: dict[str, dict[str, Move]] = defaultdict(dict)
        for name in order:
            old, new = before.scores.get(name), after.scores.get(name)
            if old is not None and new is not None and not math.isclose(old, new, rel_tol=TOLERANCE):
                moves[_way(new > old, metrics[name])][name] = Move(old, new)
        gate = {"worse": _NEW_LEAK} if sample_id in leaks else _gate_move(before.verdict, after.verdict)
        for way in moves.keys() | gate.keys():
            found[way].append(MovedQuestion(sample_id, gate.get(way), moves[way]))

    def gravest_first(question: MovedQuestion) -> tuple[int, int, int, str]:
        first = min(map(_gravity, question.metrics), default=0)
        return _GATE_FIRST.index(question.gate), first, -len(question.metrics), question.id

    return Questions(**{way: tuple(sorted(questions, key=gravest_first)) for way, questions in found.items()})


def _way(rose: bool, better: Direction | None) -> str:
    return "changed" if better is None else "better" if rose == (better == "higher") else "worse"


def _gate_move(before: Verdict | None, after: Verdict | None) -> dict[str, str]:
    """From a failure to missing evidence is no gain: the leak may only have gone out of sight."""
    if before is None or after is None or before is after:
        return {}
    if after is Verdict.FAIL:
        return {"worse": _FAILS}
    passed, passes = (verdict in (Verdict.PASS, Verdict.WARN) for verdict in (before, after))
    return {} if passed == passes else {"better": _PASSES} if passes else {"worse": _LACKS_EVIDENCE}


def _gravity(metric: str) -> int:
    return -1 if is_leak_metric(metric) else (*_METRICS_FIRST, metric).index(metric)
