"""report and compare, and the commands that we print."""

import csv
import json
import re
import shlex
from pathlib import Path

import pytest
from support.datasets import SMALL
from support.recordings import record
from support.upstream import RETINANET, training_run

import feedbench


def test_a_run_is_found_by_any_unique_part_of_its_id(cli):
    for name in ("20260102_030405-retinanet-b200-aaa111", "20260102_030406-retinanet-b200-bbb111"):
        record(cli.results, 1, 2, name=name)
    assert cli.run("report bbb").result["run_id"].endswith("bbb111")
    assert "2 runs have '111'" in cli.run("report 111").result["message"]


@pytest.mark.parametrize("change", [{"schema": 2}, {"status": "a-later-status"}])
def test_a_newer_releases_result_is_not_called_damaged(cli, change):
    run = record(cli.results, 1, 2)
    run.result_file.write_text(json.dumps(json.loads(run.result_file.read_text()) | change))
    assert "from a newer feedbench" in cli.run("report").result["message"]


def test_a_runs_own_config_is_a_workload_file(cli, tmp_path):
    config = training_run(tmp_path / "a") / "dlio_config/config.yaml"
    result = cli.run("training configview -s a -cm 64 --workload-file", config).result
    assert (result["division"], result["plan"]["accelerator"], result["plan"]["folder"]) == (
        "closed",
        "mi355",
        "/mnt/r/retinanet",
    )
    config.write_text(RETINANET.replace("read_threads", "read_thread"))
    assert "nearest known one" in cli.run("training configview --workload-file", config).result["message"]


@pytest.mark.slow
def test_report_and_compare(cli, tmp_path):
    data = tmp_path / "<b>data"
    cli.datagen(data, "retinanet", 1200, *SMALL["retinanet"])
    first, second = (cli.run(f"training run -m retinanet -na {n} -p train.epochs=1 -dd", data) for n in (1, 2))
    summary = json.loads((second.run_dir / "summary.json").read_text())
    assert summary["producer"].startswith("feedbench")
    assert summary["metric"]["train_au_mean_percentage"] == second.metrics["au_percent"]

    page, table = tmp_path / "r.html", tmp_path / "r.csv"
    for _ in ("first", "over our own"):
        assert cli.run("report", second.run_dir, "--html", page, "--csv", table).metrics == second.metrics
    html = page.read_text()
    assert ("<svg" in html, "&lt;b&gt;data" in html, "<b>data" in html, "http" in html) == (True, True, False, False)
    rows = list(csv.DictReader(table.open()))
    assert {(row["rank"], row["step"]) for row in rows[-2:]} == {("0", "25"), ("1", "25")}
    (mine := tmp_path / "notes.txt").write_text("mine")
    assert (cli.run("report --csv", mine).code, mine.read_text()) == (2, "mine")

    compared = cli.run("compare", first.run_dir, second.run_dir).result
    assert (compared["plan"], compared["metrics"]["steps"]) == ({"ranks": [1, 2]}, [50, 25])
    cache = tmp_path / "cache"
    cached = cli.run("training run -m retinanet -p train.epochs=1 --cache-size 1G --cache-dir", cache, "-dd", data)
    differing = cli.run("compare", first.run_dir, cached.run_dir).result["plan"]
    assert differing == {"cache_dir": [None, str(cache)], "cache_bytes": [None, 1 << 30]}
    shown = cli.text("compare", first.run_dir, cached.run_dir).stdout
    assert ("nominal AU" in shown, "read latency p99.9" in shown) == (True, True)
    theirs = training_run(tmp_path / "theirs")
    assert "mlpstorage" in cli.text("compare", first.run_dir, theirs).stdout
    assert cli.run("report", theirs, "--html", page, "--csv", table).code == 0
    assert table.read_text() == "epoch,au_percent,samples_per_s\n1,91.5,900.0\n2,91.5,950.0\n"


def test_the_commands_that_we_print_run(cli, data, tmp_path):
    tiny = "dataset.record_length_bytes=400 dataset.record_length_bytes_stdev=0"
    sized = cli.text(f"training datasize -m cosmoflow -cm 0.0001 -p {tiny} -dd", tmp_path / "a b")
    assert cli.run(sized.stdout.split("with: feedbench ")[1]).metrics["files"] == 1342
    detached = cli.run("training run -m retinanet -p train.epochs=1000 --detach -dd", data)
    attach, stop = re.findall(r"`feedbench ([^`]+)`", detached.result["message"])
    assert (cli.run(stop).code, cli.run(attach).code) == (0, 130)
    # The rest are named in messages without their arguments.
    source = "".join(
        path.read_text() for part in Path(feedbench.__file__).parent.iterdir() for path in part.rglob("*.py")
    )
    for command in set(re.findall(r"`feedbench ([a-z ]+)[`{-]", source)):
        assert cli.text(shlex.join([*command.split(), "--help"])).returncode == 0, command


def test_only_a_report_that_is_as_we_wrote_it_is_replaced(cli, tmp_path):
    record(cli.results, 1, 3)
    page, table = tmp_path / "r.html", tmp_path / "r.csv"
    assert [cli.run("report --html", page, "--csv", table).code for _ in range(2)] == [0, 0]
    for path, flag in ((page, "--html"), (table, "--csv")):
        path.write_text(edited := path.read_text() + "my note")
        assert (cli.run("report", flag, path).code, path.read_text()) == (2, edited)
    assert "named twice" in cli.run("report --html", tmp_path / "x", "--csv", tmp_path / "x").result["message"]


def test_a_full_disk_leaves_no_half_file(cli, small_disk):
    disk = small_disk("size=16k")
    assert (cli.run("kvcache maketrace", disk / "t.jsonl").code, list(disk.iterdir())) == (2, [])
