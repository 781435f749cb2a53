"""Tables and plots that every format can draw."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from ragtrace._util.display import aligned
from ragtrace._util.pages import renderer
from ragtrace.evaluation.metrics import METRICS, format_value, label_of

render = renderer("ragtrace.evaluation.reports", METRICS=METRICS, format_value=format_value)

# Across, a plot is laid out in percent and has its labels above its rows, so it fits any width without shrinking.
_WIDTH, _MARGIN_PERCENT = 760, 6
_LINE_HEIGHT, _POINT_HEIGHT, _ROW_GAP, _AXIS_HEIGHT = 19, 13, 3, 24
_LONGEST_LABEL, _LONGEST_CAPTION_LINE, _MOST_STEPS = 44, 110, 6
# Each series has its own shape too, so that none is told by colour alone. report.css has the dark colours.
_COLOURS = ("#1f66c1", "#c8590a", "#1a7f55", "#8a4fc7", "#b3305f", "#5d6b7a")
_SHAPES = (
    "M-4.5,0a4.5,4.5 0 1,0 9,0a4.5,4.5 0 1,0 -9,0",
    "M-4,-4h8v8h-8z",
    "M0,-5.5l5,9.5h-10z",
    "M0,-5.5l5.5,5.5l-5.5,5.5l-5.5,-5.5z",
    "M0,5.5l5,-9.5h-10z",
)


class MetricName(str):
    """A cell that a terminal shows as the id, which flags and policies take, and a page by its `label`."""

    __slots__ = ()

    @property
    def label(self) -> str:
        return label_of(str(self))


@dataclass(frozen=True)
class Grid:
    """`words` are the columns that are not numbers. If it is `grouped`, the first column holds headings."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Sequence[int] = (0,)
    grouped: bool = False

    def aligned(self) -> list[str]:
        """Its lines for a terminal."""
        numbers = set(range(len(self.header))) - set(self.words)
        return aligned([self.header, *self.rows], numbers, empty="").split("\n")


@dataclass(frozen=True, slots=True)
class Point:
    """One value on the row `label`. Points of a row are stacked, one for each `series`."""

    label: str
    value: float | None
    low: float | None = None
    high: float | None = None
    series: str = ""


def interval_plot(
    points: Sequence[Point], title: str, domain: tuple[float, float] | None = None, captions: Sequence[str] = ()
) -> Markup:
    """A whole `<svg>`, to stand in a page or in a file. Values are shares or their differences, shown in percent.

    With no `domain`, the axis fits the points and includes zero. `captions` are for a plot that stands alone.
    """
    labels = list(dict.fromkeys(point.label for point in points))
    series = list(dict.fromkeys(point.series for point in points))
    ticks = _ticks(*(domain or _extent(points)))

    def x(value: float) -> str:
        return f"{_MARGIN_PERCENT + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (100 - 2 * _MARGIN_PERCENT):.2f}%"

    styles = {
        name: {"number": n % len(_COLOURS), "colour": _COLOURS[n % len(_COLOURS)], "shape": _SHAPES[n % len(_SHAPES)]}
        for n, name in enumerate(series)
    }
    # Each line above the plot, with the style of its series if it is part of the legend.
    lines = [line for caption in captions for line in textwrap.wrap(caption, _LONGEST_CAPTION_LINE)]
    heading = [*((line, None) for line in lines), *((name, styles[name]) for name in series if name)]
    top = _LINE_HEIGHT * len(heading) + _AXIS_HEIGHT

    rows, bottom = [], top
    for label in labels:
        own = [point for point in points if point.label == label]
        first = bottom + _LINE_HEIGHT + _POINT_HEIGHT // 2
        height = _LINE_HEIGHT + _POINT_HEIGHT * len(own) + _ROW_GAP
        rows.append((_shortened(label), bottom, height, [(it, first + _POINT_HEIGHT * n) for n, it in enumerate(own)]))
        bottom += height
    frame = {"width": _WIDTH, "height": bottom + _AXIS_HEIGHT, "top": top, "bottom": bottom, "line": _LINE_HEIGHT}
    return Markup(render("plot.svg", title=title, heading=heading, rows=rows, ticks=ticks, styles=styles, x=x, **frame))


def _extent(points: Sequence[Point]) -> tuple[float, float]:
    values = [0.0, *(value for point in points for value in (point.value, point.low, point.high) if value is not None)]
    return (min(values), max(values)) if any(values) else (-0.1, 0.1)


def _ticks(low: float, high: float) -> list[float]:
    magnitude = 10.0 ** math.floor(math.log10((high - low) / _MOST_STEPS))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if (high - low) / (magnitude * factor) <= _MOST_STEPS)
    return [n * step for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def _shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"
