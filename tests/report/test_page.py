"""The plots are read back against their own axes."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptxgen.tune.report import page, tables
from ptxgen.tune.report.chart import Axis
from tests.report.records import csv_of, page_of, record, report, store


def page_for(folder, *lines):
    store(folder, *lines)
    report(folder)
    return page_of(folder)


def figure(root, caption):
    (found,) = [each for each in root.all("figure") if each.all("figcaption")[0].text == caption]
    return found


def points(chart, css):
    return [
        (float(x), float(y))
        for path in chart.all("path", css)
        for x, y in re.findall(r"[ML](\d+) (\d+)", path.attributes["d"])
    ]


def across(chart, css):
    """In the units of the last tick's label, which is at the right edge."""
    last = float(chart.all("text", "middle")[-2].text.replace(",", ""))
    return [x / 1000 * last for x, _ in points(chart, css)]


def up(chart, css):
    zero, *_, top = (label for label in chart.all("text", "end") if label.text != "failed")
    bottom = float(zero.attributes["y"]) - float(top.attributes["y"])
    return [(1 - y / bottom) * float(top.text) for _, y in points(chart, css)]


def near(values):
    return pytest.approx(values, abs=0.05)


def test_progress_shows_each_trial_as_the_search_saw_it(tmp_path):
    lines = record(2, 2.0), record(3, 0.01, status="wrong"), record(4, 0.5), record(5, 1.0)
    root = page_for(tmp_path, *lines, record(4, 0.4, stage="final", first_ms=0.5, winner=True))
    chart = figure(root, "The search's progress, in TFLOP/s")
    assert (across(chart, "c0"), up(chart, "c0")) == (near([1, 3, 4]), near([1, 4, 2]))
    assert (across(chart, "record"), up(chart, "record")) == (near([1, 3, 3, 4]), near([1, 1, 4, 4]))
    assert (across(chart, "failure"), across(chart, "best")) == (near([2]), near([3]))


def test_each_varied_parameter_has_a_plot_of_the_trials_that_have_it(tmp_path):
    kernels = [{"family": "mma", "band": 8, "stages": 16, "splits": splits} for splits in (1, 2, 4)]
    kernels += [{"family": "wgmma", "band": 8, "stages": 2}]
    root = page_for(tmp_path, *(record(kernel=k, time_ms=t) for k, t in zip(kernels, (2, 1, 0.4, 0.5), strict=True)))
    captions = [each.text for each in root.all("details")[0].all("figcaption")[1:]]
    assert sorted(captions) == ["family", "splits", "stages"]
    stages = figure(root, "stages")
    assert [label.text for label in stages.all("text", "strong")] == ["2", "16"]
    assert (across(stages, "c1"), across(stages, "c0")) == (near([4]), near([5, 2, 1]))
    assert across(stages, "median") == near([4, 4, 2, 2])
    assert across(figure(root, "splits"), "c1") == []


def test_winners_are_plotted_across_shapes_and_specs(tmp_path):
    lines = record(m=2000, winner=True, floor_ms=0.8), record(name="other"), record(m=8, status="refused")
    root = page_for(tmp_path, *lines)
    chart = figure(root, "Best of each shape, in TFLOP/s")
    assert (across(chart, "bar"), across(chart, "unsettled")) == (near([0, 4, 0, 2]), near([0, 2]))
    labels = [each.text for each in figure(root, "Best of each shape, in % of the roofline").all("text", "strong")]
    assert labels == ["1. demo 2000x1000x1000", "80.0", "2. other 1000x1000x1000", "not known"]


@pytest.mark.parametrize(
    ("line", "unit"),
    [(record(m=1), "GB/s"), (record(problem={"op": "conv"}), "runs/s"), (record(flops=0, bytes=0), "runs/s")],
)
def test_the_unit_suits_the_problem(tmp_path, line, unit):
    assert len(points(figure(page_for(tmp_path, line), f"The search's progress, in {unit}"), "c0")) == 1


def test_sources_have_sections_of_their_own_and_every_estimate_says_so(tmp_path):
    estimates = [record(stages, 7.0 + stages, basis="estimated", floor_ms=1.0) for stages in (2, 3)]
    other, measured, estimated = page_for(tmp_path, *estimates, record(), record(time_ms=5.0, gpu="A")).all("section")
    for section, time in ((other, "5.000"), (measured, "1.000"), (estimated, "9.000")):
        assert {cell.text for cell in section.all("td")} & {"5.000", "1.000", "9.000"} == {time}
    assert estimated.all("h2")[0].text == "Estimates for Test GPU, not measured"
    assert "est." not in measured.text
    for text in (estimated.text, (tmp_path / "report.md").read_text().split("## Estimates")[1]):
        marks = re.findall(r"(\S+) (?:% of the )?(?:ms|TFLOP/s|GB/s|(?<!the )roofline)\b", text)
        assert set(marks) == {"est."}


def test_the_page_needs_nothing_else(tmp_path):
    root = page_for(tmp_path, record(), record(3), record(gpu="Other"))
    targets = {f"#{node.attributes['id']}" for node in root.all() if "id" in node.attributes}
    assert {link.attributes["href"] for link in root.all("a")} == targets
    assert not re.search(r"src=|url\(|@import|<link|<script|http:|https:", (tmp_path / "report.html").read_text())


def test_a_long_search_says_what_it_leaves_to_the_csv(tmp_path):
    failures = [record(-each, status="crashed") for each in range(1, 61)]
    root = page_for(tmp_path, *(record(each, 1 + each % 2) for each in range(1, 2001)), *failures)
    assert len(csv_of(tmp_path)) == 2060
    assert "These are 15 of 2,000; the others are in report.csv" in root.text
    assert "These are 50 of 60; the others are in report.csv" in (tmp_path / "report.md").read_text()
    assert "stages: the best 12 of 2,000 values" in root.text
    speeds = up(figure(root, "The search's progress, in TFLOP/s"), "c0")
    assert len(speeds) < 300
    assert {round(each) for each in speeds} == {1, 2}


def test_many_shapes_are_listed_or_left_to_the_csv(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "LISTED", 45)
    monkeypatch.setattr(page, "DETAILED", 4)
    monkeypatch.setattr(tables, "_MARKDOWN_SHAPES", 3)
    root = page_for(tmp_path, *(record(m=m) for m in range(1, 51)))
    assert (len(root.all("details")), len(root.all("tbody")[0].all("tr")), len(csv_of(tmp_path))) == (4, 45, 50)
    assert "the trials of the first 4 shapes and the best of the first 45" in root.text
    assert "The plots have the first 40 of 45 shapes" in root.text
    text = (tmp_path / "report.md").read_text()
    assert (text.count("| demo |"), text.count("### demo")) == (50, 3)
    assert "The trials of the first 3 shapes follow" in text


@given(st.floats(1e-200, 1e200), st.integers(4, 8))
def test_an_axis_holds_its_values_in_a_few_steps(most, about):
    axis = Axis.up_to(most, about)
    assert 0.5 <= axis.share(most) <= 1 + 1e-9
    assert len({label for _, label in axis.ticks()}) == axis.steps + 1 <= about + 2
