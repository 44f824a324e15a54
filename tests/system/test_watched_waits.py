"""What a watched job waits on, as the kernel tells it, and the figures that follow from that."""

import contextlib
import os
import shutil
import sys

import pytest
from support.faults import JOBS
from support.web_server import WebServer

FED = [sys.executable, JOBS / "fed.py"]
SIZE = 500_000


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "files").mkdir()
    (folder / "sample").write_bytes(os.urandom(SIZE))
    return folder


@pytest.fixture
def server(files):
    with contextlib.closing(WebServer(files, delay_s=0.2)) as started:
        yield started


def stepping(job, step=5):
    job.until("progress", lambda event: (event["totals"]["step"] or 0) >= step)
    return job


@pytest.mark.parametrize(
    ("way", "kinds"),
    [("request", ["socket"]), ("request_in_a_thread", ["lock", "socket"]), ("curl", ["pipe", "socket"])],
)
def test_a_silent_server_is_named(cli, server, needs, way, kinds):
    needs(way != "curl" or shutil.which("curl"), "curl")
    cli.hurry()
    job = stepping(cli.start("watch --", *FED, way, f"http://{server.address}/sample"))
    with server.frozen():
        finding = job.finding("storage-hang")
    chain = finding["evidence"]["waits_on"]
    assert ([link["kind"] for link in chain], chain[-1]["target"]) == (kinds, server.address)
    assert (finding["severity"], f"for an answer from {server.address}" in finding["summary"]) == ("critical", True)


@pytest.mark.parametrize(("way", "kind"), [("read_beside_a_logger", "file"), ("mapped", "mapped-file")])
def test_a_hung_mount_is_named_below_a_script_and_a_launcher(cli, files, mount, way, kind):
    cli.hurry()
    storage = mount(files, cached=True)
    launcher = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    job = stepping(cli.start("""watch -- sh -c '"$@" | cat' sh""", *launcher, *FED, way, storage.path / "sample"), 30)
    storage.mark("hold", "sample")
    (last,) = job.finding("storage-hang")["evidence"]["waits_on"]
    assert (last["kind"], last["target"]) == (kind, str(storage.path / "sample"))


def test_what_a_server_sends_is_data_and_a_job_that_always_waits_for_it_is_told(cli, server):
    job = cli.start("watch --", *FED, "request", f"http://{server.address}/sample")
    assert server.address in job.finding("storage-bound")["summary"]
    job.process.terminate()
    metrics = job.finish().metrics
    assert metrics["network_read_bytes"] == pytest.approx(metrics["steps"] * SIZE, rel=0.2)
    assert (metrics["server"], metrics["time_percent"]["data_wait"] > 50) == (server.address, True)


def test_downloads_that_are_too_brief_to_be_sampled_are_counted(cli, server, needs):
    needs(shutil.which("curl"), "curl")
    metrics = cli.run("watch --", *FED, "curl", f"http://{server.address}/sample", 40).metrics
    assert (metrics["server"], metrics["shape"]["step_bytes"]) == (server.address, pytest.approx(SIZE, rel=0.25))


def test_a_wait_that_is_not_understood_is_not_called_computing(cli):
    shares = cli.run("watch --", *FED, "lock", "", 20).metrics["time_percent"]
    assert max(shares, key=shares.get) == "unknown"


def test_saves_are_counted_and_a_full_disk_is_named_behind_another_exception(cli, small_disk):
    disk = small_disk("size=70m")
    job = cli.run("watch --", *FED, "save", disk)
    saves = job.metrics["checkpoints"][:3]
    assert [(each["folder"], each["bytes"]) for each in saves] == [(str(disk), pytest.approx(20e6, rel=0.1))] * 3
    assert {alarm["kind"] for alarm in job.alarms()} == {"disk-full"}


def test_an_open_log_does_not_make_saves_of_other_writes(cli, tmp_path):
    assert cli.run("watch --", *FED, "pipe_beside_a_log", tmp_path / "metrics.jsonl", 25).metrics["checkpoints"] == []


def test_a_connection_that_a_worker_inherits_counts_once(cli, server):
    metrics = cli.run("watch --", *FED, "request_then_fork", f"http://{server.address}/sample", 100).metrics
    assert metrics["network_read_bytes"] == pytest.approx(SIZE, rel=0.01)


def test_an_error_behind_tee_is_named_although_the_script_succeeds(cli):
    job = cli.run("""watch -- sh -c '"$@" 2>&1 | cat' sh""", *FED, "fail", "")
    (alarm,) = job.alarms()
    assert (alarm["kind"], "ValueError: a bad batch" in alarm["summary"]) == ("crashed", True)


def test_new_numbers_in_the_log_do_not_hide_a_hang(cli):
    cli.hurry()
    finding = stepping(cli.start("watch --", *FED, "hang_and_chatter", "")).finding("flat-reads")
    assert finding["evidence"]["waits_on"][-1]["kind"] == "timer"
