"""The manual stays true: its `console` and `python` blocks run, and the commands of its `sh` blocks parse."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import COMMAND_DEADLINE_S

from feedbench.app.cli import parser

TOP = Path(__file__).parents[2]
PAGES = [TOP / "README.md", TOP / "CHANGELOG.md", *sorted(TOP.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [block.replace("\\\n", "") for block in found]


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


@pages_with("console")
def test_sessions_run_and_print_the_rows_that_are_shown(cli, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    text = "".join(blocks(page, "console")).replace("/mnt/test", str(tmp_path / "data"))
    # A smaller qualification shows the same rows.
    text = text.replace("--time-budget 300", "--time-budget 60 --max-size 500M")
    for command, shown in re.findall(r"^\$ feedbench (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
        done = cli.text(command)
        # Whether this host's disk meets the AU target is no matter of the manual's.
        assert done.returncode in (0, 3, 5), done.stdout + done.stderr
        for label in re.findall(r"^  ([A-Za-z][^\d\n]*?)  ", shown, re.MULTILINE):
            assert f"  {label}  " in done.stdout


@pages_with("sh")
def test_commands_parse(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line, comments=True)
        assert program in ("make", "pipx") or (program == "feedbench" and parser.parse(words)[0].handler)


def test_the_python_page_runs(cli, tmp_path):
    code = "".join(blocks(TOP / "docs/python.md", "python")).replace("/mnt/test", str(tmp_path / "data"))
    printed = subprocess.check_output([sys.executable, "-c", code], env=cli.env, text=True, timeout=COMMAND_DEADLINE_S)
    assert re.search(
        r"^(passed|below-threshold|inconclusive) \d.*^stopped$.*read_bytes_per_s", printed, re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / file if file else page
        target = "" if path.is_dir() else path.read_text(errors="replace")
        headings = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in re.findall(r"#+ (.*)", target)]
        assert not anchor or anchor in headings
