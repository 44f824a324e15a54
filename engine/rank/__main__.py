"""Started by the MPI launcher: python -m feedbench.engine.rank SOCKETS_DIR RANK_VARIABLE GRACE_S."""

import faulthandler
import signal
import sys

from feedbench.engine import jobs
from feedbench.engine.rank import keeper
from feedbench.engine.rank.link import Link


def main() -> None:
    link = Link(keeper.fork_rank(sys.argv[1], sys.argv[2], float(sys.argv[3])), jobs.assigned_plan)
    # Before any native library loads, so that a crash there leaves a stack too.
    faulthandler.enable(link.stacks_fd)
    faulthandler.register(signal.SIGUSR1, link.stacks_fd)
    with link.failures_reported():
        jobs.module(link.plan.job, "loop").main(link, link.plan)


main()
