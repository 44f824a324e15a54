import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.progress import Progress

from feedbench.engine.watch.redrawn_lines import RedrawnLines


def logged(*chunks):
    lines = RedrawnLines()
    return "".join(map(lines.add, chunks)) + lines.rest()


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (["a\nb", "c\n\nd"], "a\nbc\n\nd"),
        (["a\r\nb\r", "\n"], "a\nb\n"),
        (["\r1/3", "\r2/3", "\r3/3\n", "done\n"], "3/3\ndone\n"),
        (["1/3\r", "2/3\r", "\n"], "2/3\n"),
        (["\router 1", "\n", "\rinner 1", "\x1b[A", "\n\rinner 2\x1b[A", "\router 2\n"], "outer 2\ninner 2"),
    ],
)
def test_a_redrawn_line_is_logged_once(chunks, expected):
    assert logged(*chunks) == expected


def test_richs_bars_are_logged_once_and_what_is_printed_above_them_is_kept():
    console = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, width=80, color_system=None)
    with Progress(console=console, auto_refresh=False) as progress:
        tasks = [progress.add_task(name, total=50) for name in ("train", "check")]
        for step in range(50):
            for task in tasks:
                progress.update(task, advance=1, refresh=True)
            if step % 10 == 0:
                console.print(f"note {step}")
    text = logged(console.file.getvalue())
    assert (text.count("note"), text.count("100%"), text.count("\n") < 10) == (5, 2, True)


@given(st.lists(st.sampled_from(["a", "\n", "\r", "\x1b[A", "\x1b[99999999999A", "\x1b[2K", "\x1b[", "\x1b[31m"])))
def test_any_output_leaves_a_last_line_whole(pieces):
    assert "the end" in logged(*pieces, "\nthe end\n")
