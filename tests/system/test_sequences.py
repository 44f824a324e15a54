import os
import signal
import statistics
import subprocess
import tempfile

import pytest
from support.waiting import wait_for

SHORT = "training run -m retinanet -p train.epochs=1 train.total_training_steps=5 metric.au=0.1"


def test_a_series_is_a_warm_up_and_five_runs(cli, data):
    job = cli.run(f"{SHORT} --series -dd", data)
    scores = [event["metrics"]["samples_per_s"] for event in job.all("run-result")]
    assert (job.code, len(job.all("started")), len(job.result["runs"])) == (0, 6, 6)
    assert job.metrics["samples_per_s"] == pytest.approx(statistics.fmean(scores[1:]))
    assert job.metrics["stdev"]["samples_per_s"] == pytest.approx(statistics.pstdev(scores[1:]))
    outcomes = {line["check"]: line["outcome"] for line in cli.run("check").result["verdict"]["lines"]}
    assert (outcomes["run_count"], outcomes["run_gaps"], outcomes["dataset_size"]) == ("met", "met", "invalid")


def test_an_interrupt_ends_the_whole_sequence(cli, data):
    job = cli.start(f"{SHORT} --loops 50 -dd", data)
    job.until("run-result")
    job.process.send_signal(signal.SIGINT)
    begun = len(list(cli.results.glob("*/*/plan.json")))
    # One more may start while the signal is on its way.
    assert (job.finish().code, len(job.result["runs"]) <= begun + 1, cli.processes()) == (130, True, [])


def test_a_sequences_process_does_not_outlive_its_command(cli, data, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, sys, time\nif 'feedbench.engine.sequences' in sys.orig_argv: atexit.register(time.sleep, 2)"
    )
    cli.env["PYTHONPATH"] = str(tmp_path)
    assert (cli.run(f"{SHORT} --loops 2 -dd", data).code, cli.processes()) == (0, [])


def test_search_finds_the_count_that_the_storage_feeds(cli, data_in_memory, mount):
    """The storage serves 50 files a second, and an accelerator wants 14."""
    storage = mount(data_in_memory, latency=0.02, one_at_a_time=True)
    settings = "reader.batch_size=1 reader.read_threads=2 train.computation_time=0.07 train.epochs=1 metric.au=0.89"
    job = cli.run(f"training search -m retinanet -p {settings} train.total_training_steps=50 -dd", storage.path)
    assert (job.code, job.result["max_accelerators"]) == (0, 3)
    points = [(point["accelerators"], point["limited_by"]) for point in job.result["points"]]
    assert points == [(1, "compute"), (2, "compute"), (4, "storage"), (3, "compute"), (3, "compute")]
    assert "too small" in job.result["message"]


def test_dropping_caches_sends_each_epoch_to_the_storage(cli, data, needs):
    needs(os.access("/proc/sys/vm/drop_caches", os.W_OK), "root, to drop the page cache")
    job = cli.run(f"{SHORT} train.epochs=2 train.seed_change_epoch=false --drop-caches -dd", data)
    assert [(host["dropped"], host["error"]) for host in job.metrics["cache_drops"]] == [(2, None)]
    assert job.metrics["page_cache_percent"] < 50


def test_doctor_shows_each_checks_numbers(cli, data, tmp_path):
    def outcomes(line, *words):
        job = cli.run(f"doctor {line}", *words)
        return job.code, {
            # These two depend on who runs the tests, and under what limits.
            check["name"]: check["outcome"]
            for check in job.result["checks"]
            if check["name"] not in ("drop-caches", "cpus")
        }

    host = {"mpi": "ok", "c-reads": "ok", "memory": "ok", "descriptors": "ok", "processes": "ok"}
    assert outcomes("") == (0, host)
    stored = host | {"dataset": "ok", "direct-io": "ok", "dataset-size": "warning", "separation": "warning"}
    assert outcomes("-m retinanet -dd", data) == (0, stored)
    closed = stored | {"dataset-size": "failed", "separation": "skipped"}
    assert outcomes("-m retinanet --closed --skip-check separation -dd", data) == (2, closed)
    assert outcomes("-m flux -dd", tmp_path)[1]["dataset"] == "failed"
    assert outcomes("-m llama3-1t -cf", tmp_path)[1]["space"] == "failed"
    assert outcomes("-dd", data)[1]["space"] == "ok"


def test_a_detached_sequence_goes_on_until_one_of_its_runs_is_stopped(cli, data):
    cli.run(f"{SHORT} train.epochs=8 --loops 500 --detach -dd", data)
    wait_for(lambda: len(cli.run("runs").result["runs"]) > 1, "a second run")
    cli.run("stop")
    wait_for(lambda: not cli.processes(), "the sequence to end")


def test_a_detached_sequence_that_cannot_go_on_says_why(cli, data):
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        cli.env["TMPDIR"] = f"{scratch}/tmp"
        os.mkdir(cli.env["TMPDIR"])
        first = cli.run(f"{SHORT} train.epochs=20 --loops 500 --detach -dd", data).run_dir
        cli.start("attach", first).stepping()
        # The next run will have nowhere to put its sockets.
        os.rename(cli.env["TMPDIR"], f"{scratch}/moved")
        wait_for(lambda: not cli.processes(), "the sequence to end")
    assert "No such file or directory" in cli.run("attach", first).stderr


def test_a_sequence_tells_of_a_results_disk_that_fills(cli, data, small_disk):
    disk = small_disk("size=4m")
    job = cli.start("training run -m retinanet --duration 3 --loops 3 -rd", disk, "-dd", data)
    job.stepping()
    subprocess.run(f"cat /dev/zero > {disk}/filler", shell=True, stderr=subprocess.DEVNULL)
    assert (job.finish().code, "No space left" in job.result["message"]) == (1, True), job.result["message"]
