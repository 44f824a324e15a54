"""`qualify` against requirements, on storage whose limits are known."""

import shutil
import subprocess
import sys

import pytest
from support import acceptance, browser
from support import cluster as clusters
from support.storage import fuse_available


def outcomes(result):
    return {each["name"]: each["met"] for each in result["requirements"]}


def test_a_contract_is_decided_reported_repeated_and_compared(cli, tmp_path, mount, needs):
    needs(shutil.which("chromium"), "chromium")
    (source := tmp_path / "source").mkdir()
    storage = mount(source, bandwidth=40e6, writable=True)
    (contract := tmp_path / "contract.yaml").write_text("read: 2MB/s\nwrite: 80MB/s\ncheckpoint.llama3-8b: 60s\n")
    line = "qualify --time-budget 95 --max-size 60M --soak 3 --require read-p99=1ms accelerators.retinanet=2"
    job = cli.run(line, "--requirements", contract, "--html", page := tmp_path / "page.html", "-dd", storage.path)
    assert (job.code, job.result["status"], list(source.iterdir())) == (3, "below-threshold", [])
    assert outcomes(job.result) == {
        "read": True,
        "write": False,
        "checkpoint.llama3-8b": None,
        "read-p99": False,
        "accelerators.retinanet": False,
    }
    read, _, checkpoint, *_ = job.result["requirements"]
    assert (5 * read["required"] < read["measured"] < 1.02 * 40e6, checkpoint["measured"]) == (True, None)
    assert job.metrics["soak"]["seconds"] == 3
    assert "the load of a model" in job.result["no_time_for"]

    text, plots = browser.look(page)
    parts = ("Not passed", "Read rate of all hosts", "NOT MET", "Plots", "System", "How to repeat", "For the buyer")
    assert [text.index(part) for part in parts] == sorted(map(text.index, parts))
    assert "The soak's rate, by its worst seconds" in plots

    for command in job.result["commands"].values():
        assert all(cli.run(f"{each.removeprefix('feedbench')} --dry-run").code == 0 for each in command[:1])
    name = job.result["sequence_id"]
    assert "write=80MB/s" in cli.text("compare", name, name).stdout


def test_a_wrong_unit_is_refused_before_the_storage_is_touched(cli, tmp_path):
    job = cli.run("qualify --require read=40Gb/s -dd", folder := tmp_path / "store")
    assert (job.code, "bits" in job.result["message"], folder.exists()) == (2, True, False)


def test_from_python(cli, tmp_path):
    arguments = {"data_dir": str(tmp_path / "store"), "time_budget": 40, "max_size": "40M", "require": {"iops": 1}}
    code = f"import feedbench; print(feedbench.run('qualify', **{arguments!r}).status)"
    assert subprocess.check_output([sys.executable, "-c", code], env=cli.env, text=True) == "passed\n"


@pytest.mark.beds
def test_the_slow_host_of_four_is_named_with_its_mount_option(cli, tmp_path, needs):
    needs(clusters.available() and fuse_available(), "root, sshd, iproute2 and FUSE")
    with acceptance.four_hosts(tmp_path, slow="n2") as (hosts, folder):
        result = acceptance.up_to_the_hosts(cli, hosts, folder)
    (slow,) = (each for each in result["metrics"]["per_host"] if each["outlier"])
    assert (slow["host"], "n2 is clearly slower" in result["message"]) == ("n2", True)
    assert "its mount option noatime is set, and the others' is not set" in slow["differences"]
    assert [each["hosts"] for each in result["metrics"]["scaling"]] == [1, 2, 4]
    assert (outcomes(result), list((tmp_path / "source").iterdir())) == ({"read-per-host": False}, [])
