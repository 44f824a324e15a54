"""Started by the MPI launcher: python -m feedbench.engine.rank SOCKETS_DIR RANK_VARIABLE GRACE_S."""

import faulthandler
import os
import signal
import sys

from feedbench.engine import jobs
from feedbench.engine.rank import keeper
from feedbench.engine.rank.link import Link
from feedbench.engine.system import linux


def main() -> None:
    # Over ssh a rank has its login's limits, and not the supervisor's.
    linux.raise_limits()
    rank = int(os.environ[sys.argv[2]])
    link = Link(keeper.fork_rank(sys.argv[1], rank, float(sys.argv[3])), rank, jobs.assigned_group)
    # Before any native library loads, so that a crash there leaves a stack too.
    faulthandler.enable(link.stacks_fd)
    faulthandler.register(signal.SIGUSR1, link.stacks_fd)
    with link.failures_reported():
        jobs.module(link.group.job, "loop").main(link, link.group)


main()
