import pytest

from ptxgen.cli.display import progress_bar


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal_and_keeps_text_as_it_is(monkeypatch, capsys, terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    with progress_bar("[red]spec") as progress:
        progress("timing", 3, 7)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert ("[red]spec timing" in printed.err, "3/7" in printed.err) == (terminal, terminal)
