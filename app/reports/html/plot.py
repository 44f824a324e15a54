"""Plots as inline SVG: from a zero baseline, with gaps as gaps, and thinned without hiding a stall.

A plotting library would add tens of megabytes to every installation, or scripts to every page.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import cycle, groupby

from feedbench.engine.jobs.metrics import Unit

Point = tuple[float, float | None]
# A named level, such as the demand.
Mark = tuple[str, float] | None

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _BOTTOM, _TOP = 860, 200, 76, 24, 42, 12
_MOST_POINTS, _MOST_DOTS = 800, 30
# These stay apart for readers who are colour-blind.
_COLOURS = ("#2277cc", "#dd7700", "#119977", "#bb5599", "#888888")
_SIZES = [(1024**power, name) for power, name in enumerate(("B", "KiB", "MiB", "GiB", "TiB"))]
_SCALES: dict[Unit, list[tuple[float, str]]] = {
    "bytes": list(_SIZES),
    "bytes/s": [(size, f"{name}/s") for size, name in _SIZES],
    "seconds": [(1e-6, "microseconds"), (1e-3, "milliseconds"), (1, "seconds")],
    "percent": [(1, "percent")],
    "count": [(1, "count")],
    "per second": [(1, "per second")],
}


def lines(
    title: str,
    across: str,
    unit: Unit,
    series: Mapping[str, Sequence[Point]],
    mark: Mark = None,
    end: float | None = None,
) -> str:
    """Draw a plot. Plots with the same `end` have the same axis along the bottom, from 0."""
    colours = dict(zip(series, cycle(_COLOURS), strict=False))
    series = {name: points for name, points in series.items() if any(value for _, value in points)}
    if not series:
        return ""
    every = [point for points in series.values() for point in points]
    frame = _Frame(max(value or 0 for _, value in every), unit, mark)
    last = end or max(at for at, _ in every) or 1

    def x(at: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * at / last, 1)

    step = max(1, _step(last, 8))
    parts = [_label(x(step * n), f"{step * n:,g}") for n in range(int(last / step) + 1)]
    for name, points in series.items():
        colour = colours[name]
        for known, stretch in groupby(_thinned(points), lambda point: point[1] is not None):
            places = [(x(at), frame.y(value or 0)) for at, value in stretch] if known else []
            if places:
                parts.append(f'<path stroke="{colour}" d="M{"L".join(f"{a} {b}" for a, b in places)}h0"/>')
            if len(points) <= _MOST_DOTS:
                parts += (f'<circle fill="{colour}" cx="{a}" cy="{b}" r="3"/>' for a, b in places)
    return frame.figure(title, across, parts, {name: colours[name] for name in series})


def bars(title: str, across: str, unit: Unit, values: Sequence[tuple[str, float | None]], mark: Mark = None) -> str:
    if not any(value for _, value in values):
        return ""
    frame, parts = _Frame(max(value or 0 for _, value in values), unit, mark), []
    each = (_WIDTH - _LEFT - _RIGHT) / len(values)
    # About seven units to a character. Where the names do not fit, only some bars get theirs.
    longest = min(int(max(each, 140) / 7), max(len(name) for name, _ in values))
    for number, (name, value) in enumerate(values):
        middle, width, top = _LEFT + each * (number + 0.5), min(90, 0.8 * each), frame.y(value or 0)
        box = f'x="{middle - width / 2:.1f}" y="{top}" width="{width:.1f}" height="{frame.y(0) - top:.1f}"'
        parts.append(f'<rect fill="{_COLOURS[0]}" {box}><title>{escape(name)}</title></rect>')
        if not number % math.ceil(7 * longest / each):
            parts.append(_label(middle, name if len(name) <= longest else "…" + name[1 - longest :]))
    return frame.figure(title, across, parts, {})


class _Frame:
    """The upright axis, its grid, and the titles."""

    def __init__(self, most: float, unit: Unit, mark: Mark) -> None:
        most, self._mark = max(most, mark[1] if mark else 0), mark
        self._size, self._unit = next(
            (scale for scale in reversed(_SCALES[unit]) if scale[0] <= most), _SCALES[unit][0]
        )
        self._step = _step(most / self._size, 4)
        self._steps = math.ceil(most / self._size / self._step)

    def y(self, value: float) -> float:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _BOTTOM - _TOP) * value / self._size / self._step / self._steps, 1)

    def figure(self, title: str, across: str, parts: list[str], colours: Mapping[str, str]) -> str:
        keys = (
            f'<span style="color:{colour}">&#9632; {escape(name)}</span>' for name, colour in colours.items() if name
        )
        marked = f"<span>- - {escape(self._mark[0])}</span>" if self._mark else ""
        drawn = "".join([*self._grid(), *parts, self._level(self._mark[1], "mark") if self._mark else ""])
        place = f'x="{(_LEFT + _WIDTH) / 2}" y="{_HEIGHT - 6}"'
        bottom = f'<text class="axis" {place} text-anchor="middle">{escape(across)}</text>'
        turned = f'transform="translate(14 {(_HEIGHT - _BOTTOM + _TOP) / 2}) rotate(-90)"'
        side = f'<text class="axis" {turned} text-anchor="middle">{self._unit}</text>'
        return (
            f"<figure><figcaption>{escape(title)}{''.join(keys)}{marked}</figcaption>"
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
            f"{drawn}{bottom}{side}</svg></figure>"
        )

    def _grid(self) -> Iterator[str]:
        for shown in (self._step * n for n in range(self._steps + 1)):
            text = f"{shown:,.0f}" if self._step >= 1 else f"{shown:g}"
            yield self._level(shown * self._size, "grid")
            yield f'<text x="{_LEFT - 8}" y="{self.y(shown * self._size) + 4}" text-anchor="end">{text}</text>'

    def _level(self, value: float, kind: str) -> str:
        return f'<path class="{kind}" d="M{_LEFT} {self.y(value)}H{_WIDTH - _RIGHT}"/>'


def _step(span: float, count: int) -> float:
    """Return a round number that divides `span` into about `count` parts."""
    power = 10.0 ** math.floor(math.log10(span / count))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power * (count + 1) >= span)


def _label(x: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{_HEIGHT - _BOTTOM + 16}" text-anchor="middle">{escape(text)}</text>'


def _thinned(points: Sequence[Point]) -> list[Point]:
    """Return the least and the most of each stretch."""
    step = -(-len(points) // _MOST_POINTS)
    kept: list[Point] = []
    for start in range(0, len(points), step):
        ordered = sorted(points[start : start + step], key=lambda point: -1 if point[1] is None else point[1])
        kept += sorted({ordered[0], ordered[-1]}, key=lambda point: point[0])
    return kept
