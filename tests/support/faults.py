"""Real faults, and what each must be diagnosed as. The tests and the benchmark both run them."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil
from support.storage import Storage
from support.waiting import wait_for

from feedbench.engine.launch import launcher
from feedbench.engine.launch.placement import Launching
from feedbench.engine.system import new_cgroup

JOBS = Path(__file__).with_name("jobs")
RUN = "training run -m retinanet -na 3 -p train.epochs=1000 reader.file_shuffle=off reader.sample_shuffle=off -dd"


class Fault(NamedTuple):
    cause: object
    kind: str
    # None where no rank is to blame.
    culprits: list | None
    # Text that the finding must hold somewhere.
    mentions: tuple = ()
    needs: str = ""


class Stage(ExitStack):
    """Each cause starts a job, lets it get under way, injects its fault, and returns the job."""

    def __init__(self, cli, data, scratch):
        super().__init__()
        self.cli, self.data, self.scratch = cli, data, scratch
        self.train = data / "retinanet/train"
        self.trigger = scratch / "trigger"
        self.injected_at = None

    def now(self):
        self.injected_at = time.monotonic()

    def mount(self):
        self.storage = Storage(self.data, self.scratch / "fuse")
        self.callback(self.storage.close)
        return self.storage

    def small_disk(self, size):
        (disk := self.scratch / "disk").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk], check=True)
        self.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        return disk

    def inject(self, fault):
        self.cli.env |= {"PYTHONPATH": str(JOBS / "inject"), "FAULT": fault}

    def in_cgroup(self, limit):
        """A wrapper that starts its command in a new cgroup."""
        folder = self.enter_context(new_cgroup.limited(limit))
        self.callback(
            wait_for, lambda: self.cli.close() or not (folder / "cgroup.procs").read_text(), "an empty cgroup"
        )
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(folder / "cgroup.procs")]

    def plain(self, mode, path, *words, flags=""):
        return self.cli.start(f"watch {flags} --", sys.executable, JOBS / "plain.py", mode, path, *words)

    def torchrun(self, steps):
        self.cli.env["GLOO_SOCKET_IFNAME"] = "lo"
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
        torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
        return self.cli.start("watch --", *torchrun, JOBS / "torch_loop.py", self.train, steps)


def signalled(number, injected=None, limit=None):
    def cause(stage):
        if injected:
            stage.inject(injected)
        job = stage.cli.start(RUN, stage.data, wrapper=stage.in_cgroup(limit) if limit else ())
        os.kill(job.stepping()["ranks"][1]["pid"], number)
        stage.now()
        return job

    return cause


def on_storage(mark, name="all"):
    def cause(stage):
        storage = stage.mount()
        job = stage.cli.start(RUN, storage.path)
        job.stepping()
        for each in [name] if isinstance(name, str) else name:
            storage.mark(mark, each)
        stage.now()
        return job

    return cause


def own_full_disk(stage):
    disk = stage.small_disk("4m")
    stage.now()
    return stage.cli.start("training datagen -m retinanet --skip-check space -p dataset.num_files_train=99 -dd", disk)


def in_mpi_job(mode, folder=None):
    def cause(stage):
        stage.cli.env |= launcher.rank_variables(Launching())
        # -m mpi4py turns an exception into an abort, as mpi4py advises.
        program = [sys.executable, "-m", "mpi4py", JOBS / "mpi_loop.py", mode, stage.trigger, folder or stage.train]
        job = stage.cli.start("watch --", *launcher.ranks(Launching(), (), 3, program, stage.scratch).words)
        job.until("progress", lambda event: event["rank_count"] == 3 and "under way" in job.stderr)
        job.until("progress")
        if not folder:
            stage.trigger.touch()
        stage.now()
        return job

    return cause


def watched_hang(stage):
    job = in_mpi_job("late", stage.mount().path / "retinanet/train")(stage)
    stage.storage.mark("hold", "img_0001_of_1200.jpeg")
    return job


def loader_worker(number):
    def cause(stage):
        job = stage.torchrun(10**6)
        progress = job.until(
            "progress", lambda e: [(r["step"] or 0) > 5 and r["workers"] for r in e["ranks"]] == [2, 2]
        )
        psutil.Process(progress["ranks"][1]["pid"]).children()[0].send_signal(number)
        stage.now()
        return job

    return cause


def watched_oom(stage):
    stage.inject("leak")
    program = [sys.executable, JOBS / "plain.py", "read_files", next(stage.train.iterdir())]
    job = stage.cli.start("watch --", *stage.in_cgroup(250 << 20), *program)
    job.until("progress", lambda event: event["totals"]["read_bytes_per_s"])
    os.kill(job.until("progress")["ranks"][0]["pid"], signal.SIGUSR2)
    stage.now()
    return job


def watched_sleep(stage):
    job = stage.plain("read_then_sleep", stage.trigger)
    job.until("progress", lambda event: event["elapsed_s"] > 3)
    stage.trigger.write_text("1")
    stage.now()
    return job


def watched_missing_file(stage):
    stage.now()
    return stage.plain("read_files", stage.scratch / "absent.bin")


def watched_full_disk(stage):
    stage.now()
    return stage.plain("fill", stage.small_disk("30m") / "out")


def leaking_cache(stage):
    stage.now()
    cache = stage.scratch / "cache"
    return stage.plain("leak_shards", cache, flags=f"--cache-dir {cache} --cache-size 1MB")


RANK_1_FILES = [f"img_{index:04}_of_1200.jpeg" for index in range(1, 1200, 3)]
FAULTS = {
    "SIGSTOP": Fault(signalled(signal.SIGSTOP), "straggler", [1], ("kill -CONT", "steps.py")),
    "SIGKILL": Fault(signalled(signal.SIGKILL), "killed", [1], ("SIGKILL", "last_file", "rss_bytes", "'training'")),
    "segfault": Fault(signalled(signal.SIGSEGV), "crashed", [1], ("SIGSEGV", "steps.py")),
    "exception": Fault(signalled(signal.SIGUSR2, "exception"), "crashed", [1], ("RuntimeError: injected", "Traceback")),
    "held GIL, asleep": Fault(signalled(signal.SIGUSR2, "hold_the_gil"), "straggler", [1], ("hold_the_gil",)),
    "held GIL, busy": Fault(signalled(signal.SIGUSR2, "spin_with_the_gil"), "busy-poll", [1], ("spin_with_the_gil",)),
    "cgroup OOM kill": Fault(signalled(signal.SIGUSR2, "leak", 500 << 20), "oom-killed", [1], ("oom_kill",), "root"),
    "slow storage": Fault(on_storage("slow"), "storage-bound", None, ("demanded",), "fuse"),
    "one rank's slow files": Fault(on_storage("slow", RANK_1_FILES), "straggler", [1], ("slow reads",), "fuse"),
    "hung storage": Fault(on_storage("hold", RANK_1_FILES[50]), "storage-hang", [1], (RANK_1_FILES[50],), "fuse"),
    "failing storage": Fault(on_storage("fail", RANK_1_FILES[50]), "io-error", [1], (RANK_1_FILES[50],), "fuse"),
    "full disk": Fault(own_full_disk, "disk-full", None, ("disk",), "root"),
    "watched: late rank, spinning barrier": Fault(in_mpi_job("late"), "busy-poll", [1], ("late (", "MPI_Barrier")),
    "watched: late rank that spins too": Fault(in_mpi_job("late_and_busy"), "busy-poll", [1], ("late_and_busy",)),
    "watched: mismatched collectives": Fault(in_mpi_job("mismatched"), "busy-poll", [1], ("another collective",)),
    "watched: segfault": Fault(in_mpi_job("segfault"), "crashed", [1], ("SIGSEGV", "in segfault", "last_file")),
    "watched: exception": Fault(in_mpi_job("exception"), "crashed", [1], ("ValueError: bad batch",)),
    "watched: SIGKILL": Fault(in_mpi_job("killed"), "killed", [1], ("SIGKILL",)),
    "watched: hung storage": Fault(watched_hang, "storage-hang", [1], ("img_0001_of_1200.jpeg",), "fuse"),
    "watched: killed loader worker": Fault(loader_worker(signal.SIGKILL), "killed", [1], ("Worker",)),
    "watched: stopped loader worker": Fault(loader_worker(signal.SIGSTOP), "straggler", [1], ("worker of rank 1",)),
    "watched: cgroup OOM kill": Fault(watched_oom, "oom-killed", [0], ("oom_kill", "262144000"), "root"),
    "watched: reads stop": Fault(watched_sleep, "flat-reads", [0], ("read_then_sleep",)),
    "watched: missing file": Fault(watched_missing_file, "io-error", [0], ("absent.bin",)),
    "watched: disk filling": Fault(watched_full_disk, "disk-full", None, ("lasts",), "root"),
    "watched: leaking cache": Fault(leaking_cache, "cache-overflow", None, ("reader count but no reader",)),
}
