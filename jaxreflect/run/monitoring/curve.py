"""A run's learning curve as a small SVG, for a notebook."""

import html
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 340, 200, 52, 24, 12, 34
_POINTS = 300


def curves(lines: Sequence[Mapping[str, Any]], evaluated_since: int) -> str:
    """The training reward, or the loss if there is none, beside the held-out accuracy."""
    found = {
        key: [(line["step"], line[key]) for line in lines if line.get(key) is not None]
        for key in ("reward", "loss", "eval/accuracy")
    }
    found["eval/accuracy"] = [point for point in found["eval/accuracy"] if point[0] >= evaluated_since]
    del found["loss" if found["reward"] else "reward"]
    return "".join(_panel(key, points) for key, points in found.items() if points)


def _panel(title: str, points: Sequence[tuple[int, float]]) -> str:
    size = math.ceil(len(points) / _POINTS)
    spans = (points[start : start + size] for start in range(0, len(points), size))
    means = [(span[-1][0], statistics.fmean(value for _, value in span)) for span in spans]
    last, (low, high) = points[-1][0], (pick(value for _, value in means) for pick in (min, max))
    right, floor = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def place(step: int, value: float) -> str:
        height = (value - low) / (high - low) if high > low else 0.5
        return f"{_LEFT + (right - _LEFT) * step / max(last, 1):.1f},{floor - (floor - _TOP) * height:.1f}"

    def text(x: float, y: float, anchor: str, words: str) -> str:
        return f"<text x='{x}' y='{y}' text-anchor='{anchor}' fill='currentColor'>{html.escape(words)}</text>"

    labels = [text(_LEFT, 14, "start", title), text((_LEFT + right) / 2, floor + 28, "middle", "step")]
    labels += [text(_LEFT, floor + 16, "middle", "0"), text(right, floor + 16, "end", str(last))]
    ticks = {_TOP + 4: high, floor: low} if high > low else {(_TOP + floor) // 2: low}
    labels += [text(_LEFT - 6, y, "end", f"{value:.3g}") for y, value in ticks.items()]
    path = " ".join(place(*point) for point in [*means, means[-1]])  # A single point shows as a dot.
    return (
        f"<svg xmlns='http://www.w3.org/2000/svg' width='{_WIDTH}' height='{_HEIGHT}' font-size='12' role='img'>"
        f"<path d='M{_LEFT},{_TOP}V{floor}H{right}' fill='none' stroke='currentColor' opacity='0.4'/>"
        f"<polyline points='{path}' fill='none' stroke='#4477aa' stroke-width='2' stroke-linecap='round'/>"
        f"{''.join(labels)}</svg>"
    )
