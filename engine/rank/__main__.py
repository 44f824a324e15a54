"""Started by the MPI launcher: python -m feedbench.engine.rank SOCKETS_DIR RANK_VARIABLE GRACE_S."""

import contextlib
import faulthandler
import signal
import sys

from feedbench.engine.rank import keeper
from feedbench.engine.rank.link import Link
from feedbench.engine.telemetry import counter_page
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan


def main() -> None:
    link = Link(keeper.fork_rank(sys.argv[1], sys.argv[2], float(sys.argv[3])))
    # Before any native library loads, so that a crash there leaves a stack too.
    faulthandler.enable(link.stacks_fd)
    faulthandler.register(signal.SIGUSR1, link.stacks_fd)
    with link.failures_reported(), contextlib.ExitStack() as guards:
        plan, loader = link.plan, None
        if isinstance(plan, DatasetPlan) and plan.uses_torch:
            from feedbench.engine.rank.torch_feed import TorchFeed

            # Its workers are forked now, while there is no MPI and no thread for them to inherit.
            loader = TorchFeed(link, plan)
            guards.enter_context(loader.deaths_named())
        from feedbench.engine.rank.world import World

        world = World(plan.ranks)
        if isinstance(plan, CheckpointPlan):
            from feedbench.engine.jobs.checkpointing import loop as checkpointing

            link.send(checkpointing.run(link, world, plan))
        elif plan.job == "training":
            from feedbench.engine.jobs.training import steps as training
            from feedbench.engine.rank import feed

            link.send(training.run(link, world, plan, loader or feed.Feed(link, plan)))
        else:
            from feedbench.engine.jobs.datagen import loop as datagen
            from feedbench.engine.jobs.verify import loop as verify

            link.send((datagen if plan.job == "datagen" else verify).run(link, world, plan))
        link.page.enter(counter_page.SYNC_WAIT)
        world.close()
        link.page.enter(counter_page.DONE)


main()
