"""A plotting area that takes the width of its place on the page, while its text and dots keep their size.

A position is a share of the area, from its left and from its top. Labels hang outside it, in the figure's padding.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from ptxgen.tune.report.markup import add

Point = tuple[float, float]

_GRID = 1000  # of the paths' coordinates across the area
_CELLS = 80  # across the area, in a crowded plot
_DEEP = 6  # rows of cells that scattered dots may fill before they are a crowd


@dataclass(frozen=True)
class Axis:
    """From 0, so that lengths compare as the values do."""

    step: float
    steps: int

    @classmethod
    def up_to(cls, most: float, about: int, whole: bool = False) -> "Axis":
        least_step = max(most / about, 1.0) if whole else most / about
        decade = 10.0 ** math.floor(math.log10(least_step))
        step = next(each * decade for each in (1, 2, 5, 10) if each * decade >= least_step)
        return cls(step, math.ceil(most / step))

    def share(self, value: float) -> float:
        return value / (self.step * self.steps)

    def ticks(self) -> list[tuple[float, str]]:
        return [(index / self.steps, f"{index * self.step:,.7g}") for index in range(self.steps + 1)]


class Chart:
    def __init__(self, parent: Element, caption: str, height: int, margin: int) -> None:
        """`margin` is the room for labels on the left. It and `height` are in pixels."""
        self.figure, self._height = add(parent, "figure"), height
        add(self.figure, "figcaption", caption)
        frame = add(self.figure, "div", css="frame", style=f"padding-left:{margin}px")
        self._area = add(frame, "svg", height=height, role="img", aria_label=caption)
        self._paths = add(self._area, "svg", viewBox=f"0 0 {_GRID} {height}", preserveAspectRatio="none")

    def x_axis(self, axis: Axis, title: str) -> None:
        for x, label in axis.ticks():
            self.line([(x, 0), (x, 1)], "rule")
            self.text((x, 1), label, "middle", dy=15)
        self.text((0.5, 1), title, "middle", dy=31)

    def y_axis(self, axis: Axis, bottom: float) -> None:
        for share, label in axis.ticks():
            y = bottom * (1 - share)
            self.line([(0, y), (1, y)], "rule")
            self.text((0, y), label, "end", dx=-7)

    def text(self, at: Point, text: str, css: str, dx: int = 0, dy: int = 4) -> None:
        add(self._area, "text", text, css, x=f"{at[0]:.1%}", y=round(at[1] * self._height) + dy, dx=dx)

    def line(self, points: Iterable[Point], css: str) -> None:
        add(self._paths, "path", css=css, d="M" + "L".join(dict.fromkeys(map(self._coordinates, points))))

    def dots(self, points: list[Point], css: str) -> None:
        """One path of strokes with no length, whose round ends are the dots. A crowd is thinned to one dot a cell."""
        if len(points) > _CELLS * min(_DEEP, len({y for _, y in points})):
            rows = self._height / 6
            points = list({(round(x * _CELLS), round(y * rows)): (x, y) for x, y in points}.values())
        if points:
            add(self._paths, "path", css=f"dot {css}", d="".join(f"M{self._coordinates(at)}h.01" for at in points))

    def _coordinates(self, at: Point) -> str:
        return f"{at[0] * _GRID:.0f} {at[1] * self._height:.0f}"
