"""A data sheet's figures are the storage's own, and it leaves nothing behind."""

import os
import signal

import pytest
from support import acceptance
from support.waiting import wait_for

QUICK = "datasheet run -np 2 --duration 0.5 --trials 1 --layout-time 1 --max-size 40M"
OURS = r"\d+-\d+"


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    return folder


def by_operation(job):
    return {each["operation"]: each for each in job.metrics["points"]}


def test_the_server_saw_each_request_that_is_counted(cli, source, mount):
    storage = mount(source, writable=True, metadata_time=0.001)
    job = cli.run(f"{QUICK} --point write:64K random-read:4K files -dd", storage.path)
    assert (job.code, job.metrics["cold_by"], list(source.iterdir())) == (0, "direct", [])
    reads, writes = (storage.calls(kind, OURS) for kind in ("read", "write"))
    assert ({call.size for call in reads}, 4096 * len(reads)) == ({4096}, job.metrics["read_bytes"])
    assert sum(call.size for call in writes) == job.metrics["written_bytes"]
    # Whatever the client caches, no operation on a name can be quicker than the server.
    assert all(0 < by_operation(job)[name]["per_s"] <= 1000 for name in ("create", "stat", "delete"))


def test_objects(cli, s3):
    job = cli.run(f"{QUICK} --point write:1M write:4K read:64K files,shared -dd", folder := s3.new_prefix())
    assert (job.code, s3.keys(folder)) == (0, [])
    assert set(by_operation(job)) == {"write", "read", "create", "stat", "list", "delete"}


@pytest.mark.parametrize("point", ["files", "read:4K,idle"])
def test_a_stop_leaves_nothing_even_of_a_rank_that_waits(cli, source, point):
    job = cli.start(f"{QUICK} --duration 100 --trials 100 --point {point} -dd", source)
    job.until("progress", lambda event: event["totals"]["epoch"])
    job.process.send_signal(signal.SIGINT)
    assert (job.finish().code, list(source.iterdir())) == (130, [])


def test_clean_removes_what_a_killed_run_left_and_nothing_else(cli, source):
    job = cli.start(f"{QUICK} --duration 100 --point read:4K -dd", source)
    for rank in job.until("progress", lambda event: event["totals"]["epoch"])["ranks"]:
        os.kill(rank["pid"], signal.SIGKILL)
    assert job.finish().code == 1
    (theirs := source / "feedbench-datasheet-0123456789ab/data").mkdir(parents=True)
    (theirs / "0-0").write_text("theirs")
    assert cli.run("clean --remove", source).code == 0
    assert sorted(source.rglob("*")) == [theirs.parent, theirs, theirs / "0-0"]


def test_a_freeze_in_a_soak_is_reported_with_its_time(cli, source, mount):
    storage = mount(source, writable=True, bandwidth=40e6)
    job = cli.start(f"{QUICK} --point soak:1M --duration 12 -dd", storage.path)
    frozen_unix_s = acceptance.freeze_in_the_soak(job, storage)
    soak = job.finish().metrics["soak"]
    pause = max(soak["pauses"], key=lambda each: each["duration_s"])
    assert (pause["start_unix_s"], pause["duration_s"]) == pytest.approx((frozen_unix_s, acceptance.FROZEN_S), abs=1)
    assert (job.code, soak["worst_bytes_per_s"], soak["checked_bytes"] > 0) == (0, 0, True)


def test_a_soak_fails_on_one_wrong_byte(cli, source):
    job = cli.start(f"{QUICK} --point soak:1M --duration 200 -dd", source)
    job.until("progress", lambda event: event["totals"]["epoch"])
    (file,) = source.glob("*/data/1-3")

    def damaged():
        # A write of the soak's may mend it before it is read.
        os.pwrite(fd, os.urandom(1), 70_000)
        return job.process.poll() is not None

    fd = os.open(file, os.O_WRONLY | os.O_SYNC)
    wait_for(damaged, "the soak to fail")
    os.close(fd)
    assert (job.finish().code, f"{file} is damaged: the bytes at offset 70,000" in job.result["message"]) == (1, True)


def test_a_pause_that_is_not_over_when_the_soak_is_stopped_is_reported(cli, source, mount):
    storage = mount(source, writable=True, bandwidth=40e6)
    job = cli.start(f"{QUICK} --point soak:1M --duration 200 -dd", storage.path)
    job.until("progress", lambda event: event["totals"]["epoch"])
    with storage.frozen():
        for _ in range(4):
            job.until("progress", lambda event: not event["totals"]["read_bytes_per_s"])
        job.process.send_signal(signal.SIGINT)
        job.until("progress", lambda event: event["phase"] == "ending")
    assert [pause["duration_s"] > 2 for pause in job.finish().metrics["soak"]["pauses"]][-1]
