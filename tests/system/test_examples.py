"""Each file in examples/ works by the commands at its top. test_cluster.py runs those that need several hosts."""

import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_it_runs(cli, tmp_path, monkeypatch, example):
    monkeypatch.chdir(tmp_path)
    text = example.read_text().replace("/mnt/test", str(tmp_path / "data"))
    Path(example.name).write_text(text)
    *_, job = jobs = [cli.run(line) for line in re.findall(r"^#   feedbench (.*)", text, re.MULTILINE)]
    # Whether this host's disk meets the AU target is no matter of the example's.
    assert {each.code for each in jobs} <= {0, 3, 5}, job.result
    assert all(run["metrics"]["operations"] for run in job.result.get("runs", [job.result]))
