"""--duration, --flat-out, --label and `training sweep`."""

import csv
import os
import time
from collections import Counter

import pytest
from support.datasets import SMALL


@pytest.mark.parametrize(("model", "flags"), [("retinanet", ""), ("resnet50", ""), ("retinanet", "--loader torch")])
def test_a_timed_run_goes_round_the_dataset_and_all_ranks_end_at_one_step(cli, tmp_path, mount, model, flags):
    cli.datagen(tmp_path / "d", model, 12, *SMALL[model])
    storage, batch = mount(tmp_path / "d"), 2 if model == "retinanet" else 50
    settings = f"train.computation_time=0.02 metric.au=0 reader.batch_size={batch} reader.read_threads=2"
    job = cli.run(f"training run -m {model} -na 3 --duration 2 {flags} -p {settings} -dd", storage.path)
    assert (job.code, len(job.metrics["epochs"]), job.result["division"]) == (0, 1, "invalid")
    assert {rank["step"] for rank in job.all("progress")[-1]["ranks"]} == {job.metrics["steps"]}
    assert job.metrics["wall_s"] > 1.5
    assert job.metrics["read_bytes"] == sum(call.size for call in storage.calls("read"))
    opened = Counter(call.name for call in storage.calls("open"))
    assert (len(opened), min(opened.values()) > 1, max(opened.values()) - min(opened.values()) <= 2) == (12, True, True)
    if model == "retinanet":
        assert opened.total() == 3 * batch * job.metrics["steps"]


def test_a_flat_out_run_has_no_au_and_says_where_and_when_it_ran(cli, data, tmp_path):
    before = time.time()
    job = cli.run("training run -m retinanet --flat-out --duration 3 --o-direct --label 'firmware\xa0<2>' -dd", data)
    assert (job.code, job.result["status"], job.metrics["au_percent"]) == (0, "completed", None)
    (host,), storage = job.result["system"]["hosts"], job.result["system"]["storage"]
    assert (host["host"], host["kernel"], host["cores"]) == (os.uname().nodename, os.uname().release, os.cpu_count())
    assert all((storage["file_system"], storage["source"], "rw" in storage["mount_options"]))
    assert all(before - 1 < event["unix_s"] < time.time() + 1 for event in job.events)
    busy = max((event["totals"] for event in job.all("progress")), key=lambda totals: totals["requests_per_s"] or 0)
    assert busy["requests_per_s"] == pytest.approx(busy["read_bytes_per_s"] / 10_000, rel=0.3)
    assert (busy["read_latency_s"]["p99"] > 0, set(busy["latency_s"])) == (True, {"open", "read", "close"})

    (listed,) = cli.run("runs").result["runs"]
    assert (listed["label"], listed["metrics"]["read_bytes"]) == ("firmware\xa0<2>", job.metrics["read_bytes"])
    cli.run("report --csv", table := tmp_path / "t.csv")
    assert float([*csv.DictReader(table.open())][-1]["unix_s"]) == pytest.approx(
        job.all("progress")[-1]["unix_s"], abs=0.01
    )


def test_a_sweep_is_one_group_that_is_known_by_its_id(cli, data, tmp_path):
    vary = "--vary num-accelerators=1,2 --vary o-direct=no,yes"
    job = cli.run(f"training sweep -m retinanet --flat-out --duration 0.5 {vary} -dd", data)
    name, points = job.result["sequence_id"], job.result["points"]
    values = [{"num-accelerators": count, "o-direct": direct} for count in (1, 2) for direct in (False, True)]
    assert (job.code, [point["values"] for point in points]) == (0, values)
    assert [len(point["metrics"]["ranks"]) for point in points] == [1, 1, 2, 2]
    listed = cli.run("runs").result
    assert ({run["sequence_id"] for run in listed["runs"]}, len(listed["sequences"][0]["run_ids"])) == ({name}, 4)
    assert cli.run("attach", name).result["points"] == points
    assert cli.run("report", name, "--csv", table := tmp_path / "t.csv").result["points"] == points
    assert [row["num-accelerators"] for row in csv.DictReader(table.open())] == ["1", "1", "2", "2"]


def test_a_detached_sweep_is_followed_and_stopped_by_its_id(cli, data):
    line = "training sweep -m retinanet --duration 600 --vary reader.read_threads=1,2 --detach -dd"
    name = cli.run(line, data).result["sequence_id"]
    (follower := cli.start("attach", name)).stepping()
    assert cli.run("stop", name).code == 0
    assert (follower.finish().code, len(follower.result["runs"])) == (130, 1)


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ("", "KEY=V1,V2"),
        ("--vary reader.read_threads=1,x", "With reader.read_threads=x"),
        ("--vary reader.read_thread=1", "reader.read_threads"),
        ("--vary dataset.num_files_train=1,000", "part of a number"),
        ("--flat-out --vary train.computation_time=1,2", "overrules"),
        ("--o-direct --vary reader.odirect=yes,no", "overrules"),
        ("--vary reader.pin_memory=true,false", "no meaning here"),
        (f"--vary train.seed={','.join(map(str, range(101)))}", "at most 100"),
    ],
)
def test_a_bad_sweep_runs_nothing(cli, data, vary, words):
    job = cli.run(f"training sweep -m retinanet {vary} -dd", data)
    assert (job.code, words in job.result["message"], job.all("started")) == (2, True, [])
