"""One rank of the MPI check: python -m feedbench.engine.planning.mpi_check_rank LAUNCHING RANK_VARIABLE."""

import os
import sys

import msgspec

from feedbench.engine.launch import launcher
from feedbench.engine.launch.placement import Launching
from feedbench.engine.system import linux
from feedbench.workloads.errors import Refusal

# MPI may wait for ever, on a host that its launcher no longer reaches.
linux.libc.alarm(60)
rank = os.environ[sys.argv[2]]
try:
    os.environ.update(launcher.rank_variables(msgspec.json.decode(sys.argv[1], type=Launching)))
except Refusal as refusal:
    sys.exit(f"On {os.uname().nodename}: {refusal}")
os.write(1, f"started {rank}\n".encode())

from mpi4py import MPI  # noqa: E402

os.write(1, f"met {rank} of {MPI.COMM_WORLD.allreduce(1)}\n".encode())
