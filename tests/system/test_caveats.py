"""A figure never stands without its doubt."""

import json
import os
import signal
import time
import urllib.request

import pytest
from support.datasets import SMALL
from support.ports import free_ports
from support.waiting import wait_for

import feedbench

RUN = "training run -m retinanet"
# One accelerator wants 20 files a second, and reads 8 of them ahead.
LIGHT = "reader.batch_size=1 train.computation_time=0.05 train.epochs=1"


def kinds(result):
    return [caveat["kind"] for caveat in result["caveats"]]


def test_reads_from_memory_are_not_credited_to_the_storage_in_any_view(cli, tmp_path, small_disk):
    disk = small_disk("size=50m")
    cli.datagen(disk, "retinanet", 1200, *SMALL["retinanet"])
    job = cli.run(f"{RUN} -p train.epochs=1 metric.au=0.1 -dd", disk)
    assert (job.code, kinds(job.result), "is memory" in job.result["conclusion"]["text"]) == (0, ["page-cache"], True)
    assert kinds(cli.run("runs").result["runs"][-1]) == ["page-cache"]
    assert (
        kinds(cli.run("check").result) == kinds(cli.run("report --html", tmp_path / "r.html").result) == ["page-cache"]
    )
    views = [
        cli.text(line).stdout for line in ("attach", "report", "runs", "check", f"compare {job.run_dir} {job.run_dir}")
    ]
    for shown in (*views, (tmp_path / "r.html").read_text()):
        assert ("page-cache" in shown, "kept up" in shown) == (True, False), shown


def test_a_steady_run_on_storage_that_keeps_up_has_no_caveat(cli, data_in_memory, mount):
    job = cli.run(f"{RUN} -p {LIGHT} train.total_training_steps=80 metric.au=0.5 -dd", mount(data_in_memory).path)
    assert (job.result["caveats"], job.metrics["limited_by"]) == ([], "compute")
    assert job.metrics["overall_au_percent"] == pytest.approx(100 * 80 * 0.05 / job.metrics["wall_s"])


@pytest.mark.parametrize(("steps", "open_s", "most_percent"), [(4, 0.2, 25), (30, 0.0625, 80)])
def test_storage_that_only_the_read_ahead_carries_is_a_short_run(
    cli, data_in_memory, mount, steps, open_s, most_percent
):
    """The storage serves `most_percent` of the demand. Its requests end together, as on a shared link."""
    storage = mount(data_in_memory, latency=open_s * min(steps, 8))
    job = cli.run(f"{RUN} -p {LIGHT} train.total_training_steps={steps} metric.au=0.7 -dd", storage.path)
    assert (job.code, kinds(job.result), job.metrics["limited_by"]) == (5, ["short-run"], None)
    assert job.metrics["overall_au_percent"] <= job.metrics["sustained_au_percent"] <= most_percent


def test_a_search_does_not_credit_the_read_ahead(cli, data_in_memory, mount):
    """Each reader gets a file a second, so an accelerator gets 8 of the 20 that it wants."""
    storage = mount(data_in_memory, latency=1)
    job = cli.run(
        f"training search -m retinanet -p {LIGHT} train.total_training_steps=8 metric.au=0.6 -dd", storage.path
    )
    (point,) = job.result["points"]
    assert (point["status"], point["held"], job.result["max_accelerators"], job.code) == ("inconclusive", False, 0, 5)
    assert kinds(job.result) == ["short-run"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_frozen_rank_interrupts_the_run_and_live_au_ends_at_the_final_one(cli, data_in_memory, mount, ranks):
    storage = mount(data_in_memory)
    job = cli.start(f"{RUN} -na {ranks} -p {LIGHT} train.epochs=3 train.total_training_steps=60 -dd", storage.path)
    pid = job.stepping()["ranks"][-1]["pid"]
    os.kill(pid, signal.SIGSTOP)
    time.sleep(4)
    os.kill(pid, signal.SIGCONT)
    metrics = job.finish().metrics
    assert (kinds(job.result), metrics["limited_by"] != "compute") == (["interrupted"], True)
    assert metrics["overall_au_percent"] < 100 * 9 / 12.9
    late = [event["totals"]["au_percent"] for event in job.all("progress") if event["totals"]["epoch"] == 3]
    assert late[-1] == pytest.approx(metrics["au_percent"], abs=4)


def test_a_stopped_run_keeps_its_figures_but_the_rules_do_not_judge_them(cli, data):
    job = cli.start(f"{RUN} -na 2 -p train.epochs=1000 -dd", data)
    job.stepping(60)
    job.process.send_signal(signal.SIGINT)
    metrics = job.finish().metrics
    assert (job.code, kinds(job.result)[0], len(metrics["epochs"]) >= 2) == (130, "partial", True)
    assert metrics["samples_per_s"] == pytest.approx(2 * 24 / 0.04755 * metrics["au_percent"] / 100, rel=0.15)
    assert metrics["read_bytes_per_s"] == pytest.approx(metrics["samples_per_s"] * 10_000, rel=0.3)
    assert 0 < metrics["overall_au_percent"] <= 100
    assert metrics["read_latency_s"]["p50"] > 0
    assert "au" not in [line["check"] for line in job.result["verdict"]["lines"]]


def test_inconclusive_carries_through_loops_a_sweep_python_and_prometheus(cli, data, monkeypatch):
    cached = f"-m retinanet --no-drop-caches -p {LIGHT} train.total_training_steps=40 metric.au=0.1 -dd"
    for file in data.rglob("*.jpeg"):
        file.read_bytes()
    sweep = cli.run(f"training sweep --vary reader.read_threads=2 {cached}", data)
    assert (sweep.code, sweep.result["points"][0]["status"]) == (5, "inconclusive")
    compared = cli.run("compare --max-regression 50", *[sweep.result["sequence_id"]] * 2)
    assert (compared.code, compared.result["regressions"]) == (5, [])

    (port,) = free_ports(1)
    loops = cli.start(f"training run --loops 2 --prometheus {port} {cached}", data)
    verdict = f'run_id="{loops.until("started")["sequence_id"]}",status="inconclusive"}} 1.0'
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    wait_for(lambda: verdict in opener.open(f"http://127.0.0.1:{port}/metrics").read().decode(), "it", pause_s=1)
    assert (loops.finish().code, "--no-drop-caches" in loops.result["message"]) == (5, True)

    monkeypatch.setenv("FEEDBENCH_RESULTS_DIR", str(cli.results))
    stored = feedbench.load(loops.result["runs"][0]["run_id"])
    assert (stored.status, stored.exit_code, stored.caveats[0].inconclusive) == ("inconclusive", 5, True)


@pytest.mark.parametrize("mode", ["--closed", "--open"])
def test_the_rules_divisions_get_no_eviction_and_no_direct_io(cli, data, mount, mode):
    line = f"training run {mode} -m retinanet --allow-invalid-params -p train.epochs=1"
    line += " --skip-check dataset-size --skip-check separation -dd"
    job = cli.run(line, (storage := mount(data)).path)
    plan = json.loads((job.run_dir / "plan.json").read_text())["groups"][0]["target"]
    assert (plan["evicts"], plan["bypasses_cache"], len(storage.calls("open"))) == (False, False, 1200)
    assert not any(call.offset & os.O_DIRECT for call in storage.calls("open"))


def test_readers_that_would_share_a_few_files_pages_use_direct_io(cli, tmp_path):
    cli.datagen(tmp_path / "d", "retinanet", 2, "dataset.record_length_bytes=4000000")
    job = cli.run("training run -m retinanet -na 2 --flat-out --duration 1 -p reader.batch_size=1 -dd", tmp_path / "d")
    assert (job.code, job.metrics["cold_by"], job.metrics["page_cache_percent"] < 5) == (0, "direct", True)


def test_cached_figures_are_doubted_also_where_they_miss_the_target(cli, data):
    line = "-m retinanet --no-drop-caches -p train.epochs=3 train.computation_time=1e-6 -dd"
    sweep = cli.run(f"training sweep --vary reader.read_threads=2 {line}", data)
    assert (sweep.code, sweep.result["points"][0]["status"]) == (5, "below-threshold")
    assert cli.run("compare --max-regression 5", *[sweep.result["runs"][0]["run_id"]] * 2).code == 5
