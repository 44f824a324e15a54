"""Start a training rank. The DataLoader's workers are forked first, while there is no MPI or thread to inherit."""

import contextlib

from feedbench.engine.jobs.training.plan import TrainingPlan
from feedbench.engine.rank.link import Link


def main(link: Link, plan: TrainingPlan) -> None:
    with contextlib.ExitStack() as guards:
        loader = None
        if plan.uses_torch:
            from feedbench.engine.rank.torch_feed import TorchFeed

            loader = TorchFeed(link, plan)
            guards.enter_context(loader.deaths_named())

        from feedbench.engine.jobs.training import steps
        from feedbench.engine.rank.feed import Feed
        from feedbench.engine.rank.world import take_part

        take_part(link, plan, lambda _, world, __: steps.run(link, world, plan, loader or Feed(link, plan)))
