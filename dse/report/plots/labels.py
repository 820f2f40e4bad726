"""Puts text on a static plot where it covers neither marks nor other text."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox

from targets.knobs import Floats


class Spot(NamedTuple):
    """An anchor in the axes' data, and the way from it to the text, in points."""

    x: float
    y: float
    right: float
    up: float


def around(x: float, y: float, gaps: Sequence[float]) -> list[Spot]:
    """Nearest first. Below and left of a Pareto front there are no points, so that comes first."""
    ways = [(-1, -1), (1, 1), (1, -1), (-1, 1), (0, -1.3), (0, 1.3), (1.3, 0), (-1.3, 0)]
    return [Spot(x, y, right * gap, up * gap) for gap in gaps for right, up in ways]


class Labeller:
    """For axes whose layout is final."""

    def __init__(self, axes: Axes) -> None:
        self._axes = axes
        self._marks = np.zeros((0, 2))
        self._texts: list[Bbox] = []

    def avoid(self, x: Floats, y: Floats, *, joined: bool = False) -> None:
        points = self._axes.transData.transform(np.column_stack([x, y]))
        if joined and 1 < len(points) < 500:
            points = np.linspace(points[:-1], points[1:], max(2, 300 // len(points))).reshape(-1, 2)
        self._marks = np.vstack([self._marks, points])

    def write(self, text: str, spots: Sequence[Spot], *, needed: bool, **look: Any) -> None:
        """At the first free spot. With none free, a text that is `needed` takes the least bad."""
        note = self._axes.annotate(text, spots[0][:2], (0, 0), textcoords="offset points", **look)
        note.set_in_layout(False)

        def move(spot: Spot) -> Bbox:
            note.xy, note.xyann = (spot.x, spot.y), (spot.right, spot.up)
            across: Literal["left", "right", "center"] = (
                "left" if spot.right > 0 else "right" if spot.right < 0 else "center"
            )
            note.set_horizontalalignment(across)
            note.set_verticalalignment("bottom" if spot.up > 0 else "top" if spot.up else "center")
            return note.get_window_extent()

        costs = []
        for spot in spots:
            costs.append(self._cost(move(spot)))
            if not costs[-1]:
                break
        if min(costs) and not needed:
            note.remove()
            return
        spot = spots[int(np.argmin(costs))]
        self._texts.append(move(spot))
        if min(costs):
            note.set_path_effects([withStroke(linewidth=2.5, foreground="white")])
        if max(abs(spot.right), abs(spot.up)) > 16:
            line = {"arrowstyle": "-", "color": note.get_color(), "lw": 0.6, "shrinkB": 7}
            self._axes.annotate(
                "", note.xy, note.xyann, textcoords="offset points", arrowprops=line
            )

    def _cost(self, box: Bbox) -> int:
        frame, padded = self._axes.bbox, box.padded(self._axes.figure.dpi / 36)
        outside = not (frame.contains(box.x0, box.y0) and frame.contains(box.x1, box.y1))
        clashes = outside + sum(padded.overlaps(other) for other in self._texts)
        return 100_000 * clashes + int(padded.count_contains(self._marks))
