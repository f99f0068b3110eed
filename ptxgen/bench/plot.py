"""A suite's records as a picture: the ratio to each peer, beside the rates."""

import io
import warnings
from collections.abc import Sequence

from matplotlib.figure import Figure

from ptxgen.bench.comparison import Record
from ptxgen.bench.suite import OURS, Suite
from ptxgen.bench.tables import conditions, tflops
from ptxgen.common.files import printable

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # told apart by the colour-blind too
_MARKERS = "oDs^v"


def plot(suite: Suite, records: Sequence[Record]) -> bytes:
    """A PNG."""
    figure = Figure(figsize=(12, 2 + 0.36 * len(records)), dpi=110, layout="constrained")
    ratios, rates = figure.subplots(1, 2, sharey=True)
    names = list(records[-1]["peers"])
    for index, name in enumerate(names):
        colour, height = _COLOURS[index % len(_COLOURS)], 0.8 / len(names)
        shift = (index - (len(names) - 1) / 2) * height
        if timed := {row + shift: rate for row, record in enumerate(records) if (rate := tflops(record, name))}:
            rates.barh(list(timed), list(timed.values()), height, color=colour, label=name)
        peers = {row + shift: each["peers"][name] for row, each in enumerate(records) if "ratio" in each["peers"][name]}
        if peers:
            values = [peer["ratio"] for peer in peers.values()]
            errors = [peer["ratio"] * peer["ratio_spread"] / 2 for peer in peers.values()]
            ratios.errorbar(values, list(peers), xerr=errors, fmt=_MARKERS[index % len(_MARKERS)], ms=5, color=colour)

    ratios.axvline(1, color="black", linewidth=0.8)
    if goal := suite.goal:
        ratios.axvline(goal.mean, color="grey", linestyle="--", label=f"goal: a mean of {goal.mean:g}x {goal.peer}")
    ratios.set_yticks(range(len(records)), [record["workload"] for record in records])
    ratios.set_ylim(len(records) - 0.5, -0.5)
    ratios.set_xlabel(f"the peer's time over {OURS}'s: to the right of 1, {OURS} is faster")
    rates.set_xlabel("TFLOP/s")
    for axes in (ratios, rates):
        axes.grid(axis="x", alpha=0.3)
        axes.set_axisbelow(True)
        for row in range(0, len(records), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="black", alpha=0.04, linewidth=0)
    figure.suptitle(printable(f"{suite.name[:60]}: {conditions(records[-1])}"), parse_math=False)
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of glyphs that the font lacks, and of an empty legend
        figure.legend(loc="outside lower center", ncols=len(names) + 1, frameon=False)
        figure.savefig(image, format="png")
    return image.getvalue()
