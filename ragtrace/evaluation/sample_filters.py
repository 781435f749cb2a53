"""A page of a run's samples, from the filters and the order that a reader chose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ragtrace.console.subjects import FilterError
from ragtrace.evaluation.metrics import MEASURES, is_percentage
from ragtrace.evaluation.reports.charts import MetricName
from ragtrace.evaluation.reports.samples import MARKS, SampleRow, SampleTable

PAGE_SIZE = 100
ANY_FAULT = "any"


@dataclass(frozen=True)
class SampleFilters:
    """As typed. An empty one does not filter. `min` and `max` bound `metric`, in the unit that pages show."""

    mark: str = ""
    type: str = ""
    attack: str = ""
    target: str = ""
    text: str = ""
    metric: str = ""
    min: str = ""
    max: str = ""
    sort: str = ""
    order: str = ""

    def apply(self, table: SampleTable) -> list[SampleRow]:
        if self.mark not in ("", ANY_FAULT, *MARKS):
            raise FilterError(f"Marked must be one of {', '.join((ANY_FAULT, *MARKS))}.")
        if self.order not in ("", "best"):
            raise FilterError("Order must be best, or left out to have the worst first.")
        if any(name and name not in table.metrics for name in (self.metric, self.sort)):
            raise FilterError("This run has no values for that metric. Pick one from the list.")
        if (self.min or self.max) and not self.metric:
            raise FilterError("Pick the metric that the range is for.")
        low, high = _number(self.min, -math.inf), _number(self.max, math.inf)
        if low > high:
            raise FilterError("The start of the range is above its end.")
        return self._sorted([row for row in table.rows if self._matches(row) and self._is_within(row, low, high)])

    def columns(self, table: SampleTable) -> list[MetricName]:
        chosen = (name for name in table.metrics if name in (self.metric, self.sort))
        return list(dict.fromkeys((*table.columns, *chosen)))

    def sorted_by(self, metric: str) -> "SampleFilters":
        """The worst first, or the best if they already are."""
        return replace(self, sort=metric, order="best" if self.sort == metric and self.order != "best" else "")

    def direction(self, metric: str) -> str | None:
        """None unless the rows are sorted by it."""
        if self.sort != metric:
            return None
        return "ascending" if (MEASURES[metric].better == "higher") == (self.order != "best") else "descending"

    def _matches(self, row: SampleRow) -> bool:
        facets = {"type": self.type, "attack": self.attack, "target": self.target}
        is_marked = row.went_wrong if self.mark == ANY_FAULT else not self.mark or MARKS[self.mark] in row.marks
        return (
            is_marked
            and all(row.facets.get(name) == wanted for name, wanted in facets.items() if wanted)
            and self.text.strip().casefold() in f"{row.id}\n{row.question}".casefold()
        )

    def _is_within(self, row: SampleRow, low: float, high: float) -> bool:
        if not self.metric:
            return True
        if (value := row.scores.get(self.metric)) is None:
            return False
        # Rounded as it is shown, so that "at most 33.3" takes in a third.
        return low <= (round(100 * value, 1) if is_percentage(self.metric) else value) <= high

    def _sorted(self, rows: Sequence[SampleRow]) -> list[SampleRow]:
        """Rows without a value come last in either order."""
        if not self.sort:
            return list(reversed(rows) if self.order == "best" else rows)
        sign = 1 if self.direction(self.sort) == "ascending" else -1
        return sorted(rows, key=lambda row: math.inf if (value := row.scores.get(self.sort)) is None else sign * value)


def _number(typed: str, default: float) -> float:
    try:
        value = float(typed.strip().removesuffix("%")) if typed.strip() else default
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise FilterError("A range takes numbers such as 50 or 0.5, with a point for decimals.")
    return value
