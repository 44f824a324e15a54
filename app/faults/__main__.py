"""python -m feedbench.app.faults KIND SCRATCH [CGROUP]"""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import time
from pathlib import Path

from feedbench.engine.rank.keeper import unlink_mpi_memory
from feedbench.workloads.units import MIB

_MOST_GROWTH = 480 * MIB
_SHARD_BYTES = 2 * MIB


def keep_every_batch() -> None:
    """Far from any limit, only a climb that lasts is forecast."""
    kept = []
    for step in range(_MOST_GROWTH // MIB):
        kept.append(os.urandom(MIB))
        print(f"\rstep {step + 1}/{_MOST_GROWTH // MIB}", end="", flush=True)
        time.sleep(0.18)


def index_every_sample(cgroup: str) -> None:
    """Build a lookup entry for each sample before the first step, until the memory runs out."""
    Path(cgroup, "cgroup.procs").write_text(str(os.getpid()))
    print("Building the sample index", flush=True)
    index: list[bytes] = []
    while len(index) * MIB < _MOST_GROWTH:
        index.append(os.urandom(MIB))
        time.sleep(0.04)


def decode_whole_row_groups(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        while row_group := file.read(4096):
            deadline = time.monotonic() + 0.5
            while time.monotonic() < deadline:
                sum(row_group)


def wait_for_a_decoding_worker(scratch: Path) -> None:
    (path := scratch / "train.parquet").write_bytes(os.urandom(MIB))
    print("Starting epoch 1", flush=True)
    worker = multiprocessing.get_context("fork").Process(target=decode_whole_row_groups, args=(path,))
    worker.start()
    worker.join()


def list_the_whole_dataset() -> None:
    time.sleep(3600)


def arrive_late_at_a_barrier(scratch: Path) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    world.Barrier()
    # This job will be killed, and MPICH would leave its file behind.
    unlink_mpi_memory(os.getpid())
    (path := scratch / f"part-{world.rank}").write_bytes(os.urandom(MIB))
    for step in range(1000):
        path.read_bytes()
        time.sleep(0.05)
        if step == 60 and world.rank == 1:
            list_the_whole_dataset()
        world.Barrier()


def parse_record_natively() -> None:
    ctypes.string_at(0)


def crash_in_native_code(scratch: Path) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print("batch_size=512 data_part_num=256 max_iter=1100", flush=True)
    (path := scratch / "part-00000").write_bytes(os.urandom(MIB))
    with path.open("rb"):
        time.sleep(3)
        parse_record_natively()


def fetch_and_die(shard: Path) -> None:
    shard.with_name(f"{shard.name}.cnt").write_text("1")
    shard.write_bytes(os.urandom(_SHARD_BYTES))
    os.kill(os.getpid(), signal.SIGTERM)


def leak_reader_counts(cache: Path) -> None:
    """Start readers that raise a shard's count and end before they lower it, so that it is never evicted."""
    cache.mkdir()
    for number in range(50):
        reader = multiprocessing.get_context("fork").Process(
            target=fetch_and_die, args=(cache / f"chunk-0-{number}.bin",)
        )
        reader.start()
        reader.join()
        print(f"Read shard {number}", flush=True)
        time.sleep(0.3)


def main(kind: str, scratch: Path, cgroup: str | None = None) -> None:
    {
        "memory-growth": lambda: index_every_sample(cgroup) if cgroup else keep_every_batch(),
        "flat-reads": lambda: wait_for_a_decoding_worker(scratch),
        "busy-poll": lambda: arrive_late_at_a_barrier(scratch),
        "crashed": lambda: crash_in_native_code(scratch),
        "cache-overflow": lambda: leak_reader_counts(scratch / "cache"),
    }[kind]()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:])
