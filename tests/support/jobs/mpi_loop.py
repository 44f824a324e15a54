"""An MPI job that tells its watcher nothing. Once TRIGGER exists, rank 1 does what MODE names.

mpi_loop.py MODE TRIGGER DATA_FOLDER
"""

import ctypes
import itertools
import os
import sys
import time
from pathlib import Path

from mpi4py import MPI

from feedbench.engine.rank.keeper import unlink_mpi_memory

mode, trigger, folder = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
world = MPI.COMM_WORLD
world.Barrier()
# This job will be killed, and MPICH would leave its file behind.
unlink_mpi_memory(os.getpid())
files = sorted(folder.iterdir())[world.rank :: world.size][:50]


def late():
    time.sleep(1000)


def late_and_busy():
    sum(range(10**14))


def mismatched():
    world.Allreduce(MPI.IN_PLACE, bytearray(8), MPI.BOR)
    world.Allreduce(MPI.IN_PLACE, bytearray(8), MPI.BOR)


def segfault():
    ctypes.string_at(0)


def exception():
    raise ValueError("bad batch")


def killed():
    # Freeing this takes the kernel a while, after it has closed the link to the launcher. So the launcher has
    # killed the other ranks, and they have ended, before this one has.
    os.dup2(ballast := os.memfd_create("ballast"), 0)
    os.close(ballast)
    os.posix_fallocate(0, 0, 1 << 30)
    os.kill(os.getpid(), 9)


for step, file in enumerate(itertools.cycle(files)):
    with file.open("rb") as opened:
        opened.read()
        time.sleep(0.05)
        if world.rank == 1 and trigger.exists():
            globals()[mode]()
    world.Barrier()
    if step == 10 and not world.rank:
        print("under way", flush=True)
