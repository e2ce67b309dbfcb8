"""Lay out line and scatter charts, which `report.html` draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

WIDTH, HEIGHT = 400, 250
LEFT, RIGHT, TOP, BOTTOM = 54, 384, 12, 208  # the edges of the plotting area
_MAX_POINTS = 300


@dataclass(frozen=True)
class Series:
    """A series is one named curve, or one point, in data coordinates."""

    name: str
    style: int | None  # the run's index in the report, which picks its colour; None for a published figure
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Marker:
    """A marker is one point in SVG coordinates, with its tooltip."""

    x: float
    y: float
    tip: str


@dataclass(frozen=True)
class Chart:
    """A chart is ready to draw: its ticks are (position, label) pairs, and all positions are SVG coordinates."""

    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[tuple[Series, list[Marker]]]


class _Axis:
    """An axis picks round ticks that span the values, and maps values to SVG coordinates from `start` to `stop`."""

    def __init__(self, values: Sequence[float], start: float, stop: float, *, log: bool) -> None:
        self._log, self._start, self._stop = log, start, stop
        low, high = self._scaled(min(values)), self._scaled(max(values))
        if log:
            low, high = low - 0.05, high + 0.05
            step = max(1.0, math.ceil((high - low) / 6))
        else:
            if high - low <= 1e-6 * abs(high):
                low, high = (low - abs(low) / 10, high + abs(high) / 10) if high else (0, 1)
            rough = (high - low) / 5
            step = next(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(rough))) >= rough)
        self._ticks = [step * n for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self._log else value

    def place(self, value: float) -> float:
        share = (self._scaled(value) - self._ticks[0]) / (self._ticks[-1] - self._ticks[0])
        return round(self._start + share * (self._stop - self._start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        values = [10**tick if self._log else tick for tick in self._ticks]
        return [(self.place(value), short(value)) for value in values]


def short(value: float) -> str:
    """Format a number compactly, in scientific notation if it is very large or very small."""
    if abs(value) >= 1e7 or 0 < abs(value) < 1e-3:
        mantissa, exponent = f"{value:.1e}".split("e")
        return f"{mantissa.removesuffix('.0')}e{int(exponent)}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def chart(
    title: str, x_label: str, series: Sequence[Series], *, log_x: bool = False, zero: bool = False
) -> Chart | None:
    """Lay out the series, or return None if there is nothing to draw. With `zero`, the vertical axis includes 0."""
    drawn = [(s, points) for s in series if (points := _downsampled([p for p in s.points if p[0] > 0 or not log_x]))]
    if not drawn:
        return None
    xs, ys = zip(*(point for _, points in drawn for point in points), strict=True)
    x_axis = _Axis(xs if log_x else (0, *xs), LEFT, RIGHT, log=log_x)
    y_axis = _Axis((0, *ys) if zero else ys, BOTTOM, TOP, log=False)
    lines = [
        (s, [Marker(x_axis.place(x), y_axis.place(y), f"{s.name}: {short(y)} at {short(x)}") for x, y in points])
        for s, points in drawn
    ]
    return Chart(title, x_label, x_axis.ticks(), y_axis.ticks(), lines)


def _downsampled(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Shorten a long curve by averaging equal groups of consecutive points."""
    if len(points) <= _MAX_POINTS:
        return list(points)
    return [tuple(run.mean(0).tolist()) for run in np.array_split(np.array(points), _MAX_POINTS)]
