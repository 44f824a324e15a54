"""Every engine puts the same load on the storage, times it, and can be seen through and stopped."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.datasets import SMALL
from support.waiting import wait_for

from feedbench.engine.io import HAS_C_ENGINE

ENGINES = ("python", "threads", "io_uring")
FAST = "-p train.computation_time=0 metric.au=0 train.epochs=2 reader.batch_size=2"
# Runs a command for which io_uring_setup, whose number is the same on every architecture, fails as in a container.
WITHOUT_IO_URING = f"""
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 425), (0x06, 0, 0, 0x50000 | {errno.EPERM}), (0x06, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program, libc = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None)
assert not libc.prctl(38, 1, 0, 0, 0) and not libc.prctl(22, 2, program)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture
def engines(cli, data, needs):
    """A kernel that has io_uring switched off is no fault, so there it is left out, even in CI."""
    needs(HAS_C_ENGINE, "an installation that had a C compiler")
    return (
        ENGINES
        if not cli.run("training run -m retinanet --io-engine io_uring --dry-run -dd", data).code
        else ENGINES[:2]
    )


@pytest.mark.parametrize(
    ("model", "flag"), [("unet3d", "--no-drop-caches"), ("unet3d", "--o-direct"), ("resnet50", "")]
)
def test_storage_sees_the_same_requests(cli, tmp_path, mount, engines, model, flag):
    cli.datagen(tmp_path / "d", model, 12, *SMALL[model])
    seen = []
    for engine in engines:
        storage = mount(tmp_path / "d")
        line = f"training run -m {model} -na 2 --io-engine {engine} {flag} {FAST} reader.transfer_size=16K -dd"
        metrics = cli.run(line, storage.path).metrics
        assert metrics["io_engine"] == engine
        counts = {name: (each["count"], each["bytes"]) for name, each in metrics["operations"].items()}
        opens, reads = storage.calls("open"), storage.calls("read")
        assert counts == {"open": (24, 0), "read": (len(reads), sum(call.size for call in reads)), "close": (24, 0)}
        assert {bool(call.offset & os.O_DIRECT) for call in opens} == {flag != "--no-drop-caches"}
        seen.append((sorted(call.name for call in opens), sorted(call[1:] for call in reads)))
    assert all(each == seen[0] for each in seen)


def test_scattering_is_recorded_and_changes_no_request(cli, tmp_path, small_disk, engines):
    folder = small_disk("size=64M")
    cli.datagen(folder, "retinanet", 48)
    seen = set()
    for engine in engines:
        for flag in ("", "--no-scatter"):
            metrics = cli.run(f"training run -m retinanet --io-engine {engine} {flag} {FAST} -dd", folder).metrics
            assert metrics["scattered_reads"] == (not flag)
            seen.add((metrics["read_bytes"], *(each["count"] for each in metrics["operations"].values())))
    assert seen == {(2 * sum(file.stat().st_size for file in (folder / "retinanet/train").iterdir()), 96, 96, 96)}


def test_slow_opens_overlap_and_are_told_from_the_reads(cli, data_in_memory, mount, engines):
    storage = mount(data_in_memory, latency=0.2)
    settings = "train.epochs=1 train.total_training_steps=48 reader.read_threads=8 reader.prefetch_size=16"
    for engine in engines:
        metrics = cli.run(f"training run -m retinanet --io-engine {engine} {FAST} {settings} -dd", storage.path).metrics
        operations = metrics["operations"]
        assert operations["open"]["latency_s"]["p50"] > 0.19 > 2 * operations["read"]["latency_s"]["p50"]
        assert 6 < metrics["mean_in_flight"] <= 8.01
        assert 0 < metrics["cpu_s"] < metrics["wall_s"]


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_a_hung_request_is_named_and_a_stop_ends_the_run(cli, data, mount, engines, engine):
    cli.hurry()
    if engine not in engines:
        pytest.skip("io_uring is switched off here")
    storage = mount(data)
    storage.mark("hold", "img_0100_of_1200.jpeg")
    job = cli.start(f"training run -m retinanet --o-direct --io-engine {engine} -dd", storage.path)
    assert "img_0100_of_1200.jpeg" in job.finding("storage-hang")["summary"]
    cli.run("stop")
    assert (job.finish().code, job.metrics["io_engine"]) == (130, engine)


def test_without_io_uring_threads_are_used_and_asking_for_it_is_refused(cli, data, needs):
    needs(HAS_C_ENGINE, "an installation that had a C compiler")
    cli.wrapper = [Path(sys.executable), "-c", WITHOUT_IO_URING]
    line = f"training run -m retinanet --o-direct {FAST} train.epochs=1 -dd"
    assert cli.run(line, data).metrics["io_engine"] == "threads"
    refused = cli.run(line, data, "--io-engine", "io_uring")
    assert (refused.code, "it is switched off" in refused.result["message"]) == (2, True)


def test_an_idle_rank_does_not_wait_in_the_ring_which_the_kernel_would_count_as_io_pressure(cli, data, engines):
    slow = "-p train.computation_time=0.5 train.epochs=100 reader.batch_size=1"
    job = cli.start(f"training run -m retinanet --io-engine {engines[-1]} {slow} -dd", data)
    threads = Path(f"/proc/{job.stepping()['ranks'][0]['pid']}/task")
    io_uring_enter = "426 "

    def all_wait_elsewhere():
        # The kernel's own workers come and go.
        with suppress(FileNotFoundError, ProcessLookupError):
            own = [each for each in threads.iterdir() if not (each / "comm").read_text().startswith("iou-")]
            return not any((each / "syscall").read_text().startswith((io_uring_enter, "running")) for each in own)

    wait_for(all_wait_elsewhere, "the rank to be idle")
    assert cli.run("stop").code == 0
