"""Tables at the usual widths, and progress."""

import io
import re
import threading

import pytest

from ptxgen.cli import display
from ptxgen.cli.display import print_message, print_table, progress_bar
from tests.support import SMALL_SPEC, ptxgen, write_spec

SHAPES = ["512x512x512", "16384x14336x4096", "3x40x72x104 lda=2147483648"]
CAUSE = "wrong: out[3, 17] is 0.25 and should be -1.5e-03, " * 3


def assert_fits(text, width):
    assert max(map(len, text.splitlines())) <= width, text


@pytest.mark.parametrize("width", [60, 80, 120])
@pytest.mark.parametrize("figures", [1, 6, 20])
@pytest.mark.parametrize("terminal", [True, False])
def test_a_table_fits_and_keeps_every_word_whole(monkeypatch, capsys, width, figures, terminal):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    rows = [
        {"shape": shape, **{f"est. TFLOP/s {at}": f"{row}{at}.125e-03" for at in range(figures)}, "status": CAUSE}
        for row, shape in enumerate(SHAPES)
    ]
    title = "[bold]spec " + "tile=128x256x64 " * 12
    print_table(title, rows)
    printed = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    assert_fits(printed, width)
    wanted = " ".join([title, *rows[0], *(cell for row in rows for cell in row.values())])
    assert set(wanted.split()) <= set(printed.split())
    for row, shape in enumerate(SHAPES):  # in whichever part a figure is, its line says whose it is
        for line in (line for line in printed.splitlines() if re.search(rf"\b{row}\d+\.125e", line)):
            assert line.split()[0] in (shape.split()[0], str(row + 1))


def test_remarks_that_do_not_fit_follow_for_the_rows_that_have_one(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    figures, remark = {f"figure{at}": "1" for at in range(8)}, "12 of 12 the same to the bit"
    print_table("title", [{"step": "one", **figures, "note": ""}, {"step": "two", **figures, "note": remark}])
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith(("one", "two"))]
    assert rows == [["one", *"1" * 8], ["two", *"1" * 8], ["two", *remark.split()]]


def test_a_word_wider_than_the_screen_is_not_cut(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    print_table("title", [{"spec": "x" * 100, "ms": "1.25"}])
    assert {"x" * 100, "1.25"} <= set(capsys.readouterr().out.split())


def test_a_name_that_the_encoding_lacks_is_escaped(monkeypatch):
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    print_table("Zoë", [{"spec": "Zoë"}])
    print_message("Zoë")
    assert out.buffer.getvalue().count(rb"Zo\xeb") == 3


def test_the_commands_fit(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width := 80))
    spec, results = write_spec(tmp_path, SMALL_SPEC.replace("m: 40, n: 72", "m: 512, n: 512")), tmp_path / "results"
    on_emulator = "--device", "emulator"
    for command, word in [
        (("verify", spec, *on_emulator, "--effort", 0), "512x512x104"),
        (("tune", spec, *on_emulator, "--budget", 1, "--results", results), "512x512x104"),
        (("report", results), "512x512x104"),
        (("inspect", spec), "512x512x104"),
        (("lint", "--explain", "all"), "divergent-barrier"),
        (("lint", "--explain", "syntax"), "semicolon"),
    ]:
        printed = ptxgen(*command).stdout
        assert_fits(printed, width)
        assert word in printed


@pytest.mark.parametrize(("terminal", "lines"), [(True, 3), (False, 1)])
def test_a_finding_is_one_line_in_a_pipe(monkeypatch, capsys, terminal, lines):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
    print_message(f"kernel.ptx:12: {CAUSE}")
    assert len(capsys.readouterr().out.splitlines()) == lines


@pytest.mark.parametrize("terminal", [True, False])
def test_quick_work_shows_only_on_a_terminal_and_keeps_text_as_it_is(monkeypatch, capsys, terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    monkeypatch.setattr(display, "_FIRST_WORD_S", 3600)
    with progress_bar("[red]spec") as progress:
        progress("timing", 3, 7)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert ("[red]spec timing" in printed.err, "3/7" in printed.err) == (terminal, terminal)


def test_slow_work_is_told_in_plain_lines_where_there_is_no_terminal(monkeypatch, capsys):
    told, write = threading.Event(), display.sys.stderr.write
    monkeypatch.setattr(display, "_FIRST_WORD_S", 0)
    monkeypatch.setattr(display, "_NEXT_WORD_S", 0.01)
    monkeypatch.setattr("sys.stderr.write", lambda text: (write(text), "3,000" in text and told.set()))
    with progress_bar("running") as progress:
        progress("blocks of k", 3000, 7000)
        assert told.wait(60)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert re.search(r"(?m)^running: blocks of k, 3,000 of 7,000, \d+ s so far, about \d+ s left$", printed.err)
