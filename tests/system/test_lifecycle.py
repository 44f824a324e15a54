"""However a run ends, it leaves a result, a journal and no process."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support.waiting import wait_for

from feedbench.engine.records import journal
from feedbench.engine.system import cgroup

LONG = "training run -m retinanet -na 3 -p train.epochs=1000 -dd"


def assert_ended(cli, job, code, status):
    assert (job.finish().code, job.result["status"]) == (code, status)
    assert json.loads((job.run_dir / "result.json").read_text())["status"] == status
    assert list(journal.JournalReader(job.run_dir / "journal").ticks)
    assert not cli.processes()
    assert not Path(json.loads((job.run_dir / "supervisor.json").read_text())["sockets_dir"]).exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.alone
def test_an_interrupt_stops_the_run(cli, data, number):
    before = set(os.listdir("/dev/shm"))
    job = cli.start(LONG, data)
    job.stepping()
    job.process.send_signal(number)
    assert_ended(cli, job, 130, "stopped")
    assert job.metrics["steps"] >= 2
    assert set(os.listdir("/dev/shm")) <= before


def test_an_interrupt_before_any_rank_is_up(cli, data):
    job = cli.start(LONG, data)
    job.until("started")
    job.process.send_signal(signal.SIGINT)
    assert (job.finish().code, cli.processes()) == (130, [])


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV", "SIGTERM"])
def test_a_ranks_death_ends_the_run(cli, data, name):
    job = cli.start(LONG, data)
    os.kill(job.stepping()["ranks"][1]["pid"], signal.Signals[name])
    assert_ended(cli, job, 1, "failed")
    assert job.result["message"].startswith("Rank 1 ")
    assert name in job.result["message"]


@pytest.mark.parametrize("victim", ["engine.probe", "bin/mpiexec", "hydra_pmi_proxy"])
def test_losing_a_part_of_the_engine_fails_the_run(cli, data, victim):
    job = cli.start(LONG, data)
    job.stepping()
    (process,) = cli.processes(victim)
    process.kill()
    assert_ended(cli, job, 1, "failed")


def test_with_the_supervisor_killed_all_else_exits_even_a_stopped_rank(cli, data):
    job = cli.start(LONG, data)
    os.kill(job.stepping()["ranks"][0]["pid"], signal.SIGSTOP)
    (supervisor,) = cli.processes("engine.supervisor")
    supervisor.kill()
    assert (job.finish().code, "lost" in job.result["message"]) == (1, True)
    wait_for(lambda: not cli.processes(), "every process to exit")
    assert [run["status"] for run in cli.run("runs").result["runs"]] == ["lost"]


@pytest.mark.parametrize("loss", ["hangup", "kill", "closed pipe"])
def test_the_run_outlives_its_front_end(cli, data, loss):
    job = cli.start(LONG, data)
    step = job.stepping()["totals"]["step"]
    if loss == "closed pipe":
        job.process.stdout.close()
        job.process.wait(60)
        assert "Traceback" not in job.stderr
    else:
        job.process.send_signal(signal.SIGHUP if loss == "hangup" else signal.SIGKILL)
    assert cli.start("attach").stepping(step + 30)["phase"] == "training"


def test_detach_runs_attach_and_stop(cli, data, tmp_path):
    started = cli.run(LONG, data, "--detach", "-rd", tmp_path / "other")
    run_id = started.result["run_id"]
    assert (started.code, [event["event"] for event in started.events]) == (0, ["started", "result"])
    assert cli.run("runs").result["runs"] == []
    (listed,) = cli.run("runs -rd", tmp_path / "other").result["runs"]
    assert (listed["run_id"], listed["status"]) == (run_id, "running")

    leaver, stayer = cli.start("attach", run_id[:-3]), cli.start("attach", started.run_dir)
    leaver.stepping()
    leaver.process.send_signal(signal.SIGINT)
    assert leaver.finish().code == 0
    stayer.stepping(leaver.all("progress")[-1]["totals"]["step"] + 30)

    stop = cli.run("stop", run_id)
    assert (stop.code, stop.result["run_status"]) == (0, "stopped")
    assert_ended(cli, stayer, 130, "stopped")
    assert cli.run("attach", run_id).events == [stayer.result]


def test_the_demo_reads_real_files_and_cleans_up(cli, tmp_path):
    # Also a folder too long for a socket's path.
    scratch = tmp_path / ("long" * 30)
    scratch.mkdir()
    cli.env["TMPDIR"] = str(scratch)
    job = cli.run("demo")
    assert job.code in (0, 3)
    assert job.metrics["read_bytes"] == job.metrics["steps"] * len(job.metrics["ranks"]) * 24 * 322_624
    assert (job.metrics["cold_by"], job.metrics["page_cache_percent"] < 20) == ("evict", True)
    assert (list(scratch.iterdir()), cli.processes()) == ([], [])


def test_a_full_results_disk_costs_neither_the_run_nor_its_result(cli, data, small_disk):
    # With less than 1 MiB free, it would count as full before it is filled.
    disk = small_disk("size=8m")
    job = cli.start(LONG, data, "-rd", disk)
    job.stepping()
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(8 << 20))
    # A first finding may be a warning about the disk half filled.
    found = job.until("finding", lambda event: (event["kind"], event["severity"]) == ("disk-full", "critical"))
    assert found["summary"].endswith("is full.")
    job.until("progress", lambda event: event["elapsed_s"] > 10)
    job.process.send_signal(signal.SIGINT)
    assert_ended(cli, job, 130, "stopped")


def test_a_result_outlives_the_removal_of_its_folder(cli, data):
    job = cli.start(LONG, data)
    job.stepping()
    shutil.rmtree(cli.results)
    job.process.send_signal(signal.SIGINT)
    assert (job.finish().code, job.metrics["steps"] >= 2) == (130, True)
    rescued = Path(job.result["message"].rpartition("this result is in ")[2].removesuffix("."))
    assert json.loads(rescued.read_text()) == job.result
    shutil.rmtree(rescued.parent)


def test_a_run_of_a_newer_release_can_be_stopped_but_not_followed(cli, data):
    owner = cli.run(LONG, data, "--detach").run_dir / "supervisor.json"
    owner.write_text(json.dumps(json.loads(owner.read_text()) | {"protocol": 99}))
    assert "newer feedbench" in cli.run("attach").result["message"]
    assert cli.run("stop").result["run_status"] == "stopped"


def test_a_limit_that_ends_a_run_is_named(cli, tmp_path):
    line = "training datagen -m unet3d -p dataset.num_files_train=1 dataset.record_length_bytes_stdev=0 -dd"
    job = cli.start(line, tmp_path / "d", wrapper=["prlimit", f"--fsize={8 << 20}"]).finish()
    assert (job.code, "8.00 MiB (ulimit -f)" in job.result["message"]) == (1, True)


def test_a_limit_on_processes_is_found_before_the_run(cli, data, needs):
    group = cgroup.locate(cgroup.memberships(os.getpid()), controller="pids")
    needs(group and os.access(group.top, os.W_OK), "root, for a cgroup")
    folder = Path(tempfile.mkdtemp(prefix="feedbench-", dir=group.top))
    try:
        (folder / "pids.max").write_text("25")
        job = cli.start(LONG, data, wrapper=["sh", "-c", f'echo $$ > {folder}/cgroup.procs; exec "$@"', "sh"]).finish()
    finally:
        folder.rmdir()
    assert (job.code, f"25 in {folder}/pids.max" in job.result["message"]) == (2, True)
