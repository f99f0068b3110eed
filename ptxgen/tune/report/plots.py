"""The three plots: a search's progress, each parameter's effect, and the winners across shapes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from xml.etree.ElementTree import Element

from ptxgen.tune.report import cells
from ptxgen.tune.report.chart import Axis, Chart, Point
from ptxgen.tune.report.markup import add
from ptxgen.tune.report.results import StoredSearch
from ptxgen.tune.report.style import COLOURS
from ptxgen.tune.report.trial import StoredTrial

_RIDGE = 100  # FLOP to a byte, near which the roofline of a GPU with tensor cores turns
_PARAMETERS, _VALUES, _BARS = 12, 12, 40
_LETTER = 7  # pixels


class Palette:
    """A family has one colour all through the page."""

    def __init__(self, searches: Iterable[StoredSearch]) -> None:
        families = dict.fromkeys(trial.config.family for search in searches for trial in search.trials)
        self._classes = {family: f"c{index % COLOURS}" for index, family in enumerate(families)}

    def of(self, trial: StoredTrial) -> str:
        return self._classes[trial.config.family]

    def draw(self, chart: Chart, placed: Iterable[tuple[StoredTrial, Point]]) -> None:
        points = defaultdict(list)
        for trial, point in placed:
            points[self.of(trial)].append(point)
        for css, each in points.items():
            chart.dots(each, css)

    def legend(self, parent: Element, trials: Iterable[StoredTrial]) -> Element:
        legend = add(parent, "p", css="legend")
        for family, trial in list({trial.config.family: trial for trial in trials}.items())[:_VALUES]:
            add(legend, "span", cells.clipped(family, 24), f"key {self.of(trial)}")
        return legend


class SearchPlots:
    """They show speed, not time, so that one very slow trial does not flatten all the others."""

    def __init__(self, search: StoredSearch, palette: Palette) -> None:
        self._search, self._palette = search, palette
        self._timed = [trial for trial in search.trials if trial.time_ms]
        unit, self._work = _unit(search.ranked[0])
        self._unit = search.basis.prefix + unit

    def progress(self, parent: Element) -> None:
        """Of each trial's first time: a finalist's second was not known at that point of the search."""
        search = self._search
        speeds = [self._work / (trial.first_ms or trial.time_ms or 0.0) for trial in self._timed]
        across, up = Axis.up_to(len(search.trials), 7, whole=True), Axis.up_to(max(speeds), 6)
        margin = 12 + _LETTER * max(5, *(len(label) for _, label in up.ticks()))
        chart = Chart(parent, f"The search's progress, in {self._unit}", 190, margin)
        bottom = 0.9 if search.failures else 1.0
        chart.x_axis(across, "trial")
        chart.y_axis(up, bottom)
        placed = [
            (trial, (across.share(trial.place), bottom * (1 - up.share(speed))))
            for trial, speed in zip(self._timed, speeds, strict=True)
        ]
        chart.line(_staircase([point for _, point in placed], across.share(len(search.trials))), "record")
        self._palette.draw(chart, placed)
        chart.dots([point for trial, point in placed if trial is search.best], "best")
        legend = self._palette.legend(chart.figure, self._timed)
        add(legend, "span", "fastest so far", "key dash")
        if search.best:
            add(legend, "span", search.standing, "key ring")
        if search.failures:
            chart.text((0, 0.97), "failed", "end", dx=-7)
            chart.dots([(across.share(trial.place), 0.97) for trial in search.failures], "failure")

    def effects(self, parent: Element) -> None:
        values: dict[str, dict[str, list[StoredTrial]]] = defaultdict(lambda: defaultdict(list))
        fastest_first = sorted(self._timed, key=self._speed, reverse=True)
        for trial in fastest_first:
            for key, value in trial.config.settings.items():
                values[key][value].append(trial)
        varied = [(key, groups) for key, groups in values.items() if len(groups) > 1]
        if not varied:
            return
        add(parent, "h4", "Each parameter's effect")
        reading = "A dot is a trial and a stroke the median. The other settings vary too, as the search chose them."
        rest = f" Only in report.csv: {cells.counted(len(varied) - _PARAMETERS, 'more parameter')}."
        add(parent, "p", reading + rest * (len(varied) > _PARAMETERS), "quiet")
        panels, axis = add(parent, "div", css="panels"), Axis.up_to(self._speed(fastest_first[0]), 5)
        for key, groups in sorted(varied[:_PARAMETERS], key=lambda each: -len(each[1])):
            self._effect(panels, key, groups, axis)

    def _effect(self, parent: Element, key: str, groups: dict[str, list[StoredTrial]], axis: Axis) -> None:
        shown = sorted(list(groups)[:_VALUES], key=_natural)
        part = f": the best {_VALUES} of {len(groups):,} values" if len(groups) > _VALUES else ""
        labels = [cells.clipped(value, 16) for value in shown]
        chart = Chart(parent, cells.clipped(key, 40) + part, 20 * len(shown), 14 + _LETTER * max(map(len, labels)))
        chart.x_axis(axis, self._unit)
        for row, (value, label) in enumerate(zip(shown, labels, strict=True)):
            y, half = (row + 0.5) / len(shown), 0.38 / len(shown)
            placed = [(trial, (axis.share(self._speed(trial)), y)) for trial in groups[value]]
            middle = median(x for _, (x, _) in placed)
            chart.text((0, y), label, "end strong", dx=-7)
            self._palette.draw(chart, placed)
            chart.line([(middle, y - half), (middle, y + half)], "median")
            chart.dots([point for trial, point in placed if trial is self._search.best], "best")

    def _speed(self, trial: StoredTrial) -> float:
        return self._work / trial.time_ms if trial.time_ms else 0.0


def winners(parent: Element, numbered: Sequence[tuple[int, StoredSearch]], palette: Palette) -> None:
    """Of one basis. Each search comes with its number on the page."""
    bests = [(number, search, search.best) for number, search in numbered if search.best]
    if not bests:
        return
    shown, panels = bests[:_BARS], add(parent, "div", css="panels bars")
    measures: dict[str, Callable[[StoredTrial], float | None]] = {
        "TFLOP/s": lambda trial: trial.tflops,
        "GB/s": lambda trial: trial.gigabytes_per_second,
        "% of the roofline": lambda trial: trial.roofline_share and 100 * trial.roofline_share,
    }
    for measure, value_of in measures.items():
        if not (most := max(value_of(trial) or 0.0 for *_, trial in shown)):
            continue
        axis, unit = Axis.up_to(max(most, 100 * ("%" in measure)), 5), shown[0][1].basis.prefix + measure
        chart = Chart(panels, f"Best of each shape, in {unit}", 34 * len(shown), 6)
        chart.x_axis(axis, unit)
        for row, (number, search, trial) in enumerate(shown):
            text_y, bar_y, value = (row + 0.25) / len(shown), (row + 0.68) / len(shown), value_of(trial)
            label = cells.clipped(f"{number}. {cells.clipped(search.name, 16)} {search.problem.shape}", 36)
            chart.text((0, text_y), label, "strong", dx=3)
            chart.text((1, text_y), cells.figure(value) or "not known", "end strong", dx=-3)
            faint = "" if search.winner else " unsettled"
            chart.line([(0, bar_y), (axis.share(value or 0.0), bar_y)], f"bar {palette.of(trial)}{faint}")
    legend = palette.legend(parent, (trial for *_, trial in shown))
    if not all(search.winner for _, search, _ in shown):
        add(legend, "span", "A pale bar is only the fastest verified trial.")
    if len(bests) > _BARS:
        add(legend, "span", f"The plots have the first {_BARS} of {len(bests):,} shapes.")


def _unit(trial: StoredTrial) -> tuple[str, float]:
    """Of the rate that limits the problem, and that rate for a time of 1 ms."""
    if trial.bytes and (trial.flops or 0) < _RIDGE * trial.bytes:
        return "GB/s", trial.bytes / 1e6
    return ("TFLOP/s", trial.flops / 1e9) if trial.flops else ("runs/s", 1e3)


def _staircase(points: Sequence[Point], end: float) -> list[Point]:
    """Along the highest point so far."""
    corners = [points[0]]
    for x, y in points:
        if y < corners[-1][1]:
            corners += [(x, corners[-1][1]), (x, y)]
    return [*corners, (end, corners[-1][1])]


def _natural(value: str) -> list[tuple[int, str]]:
    """So that 64x64 comes before 128x64."""
    return [(len(part) if part.isdigit() else 0, part) for part in value.split("x")]
