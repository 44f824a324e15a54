"""Start a training rank. The DataLoader's workers are forked first, while there is no MPI or thread to inherit."""

import contextlib

from feedbench.engine.jobs.training.plan import TrainingPlan
from feedbench.engine.rank import io_engine
from feedbench.engine.rank.feed import Feed
from feedbench.engine.rank.files import files_of
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.native_feed import NativeFeed


def main(link: Link, plan: TrainingPlan) -> None:
    with contextlib.ExitStack() as guards:
        loader = None
        if plan.uses_torch:
            from feedbench.engine.rank.torch_feed import TorchFeed

            loader = TorchFeed(link, plan)
            guards.enter_context(loader.deaths_named())

        from feedbench.engine.jobs.training import steps
        from feedbench.engine.rank.world import take_part

        take_part(link, plan, lambda _, world, __: steps.run(link, world, plan, loader or _own_feed(link, plan)))


def _own_feed(link: Link, plan: TrainingPlan) -> Feed | NativeFeed:
    files = files_of(link, plan)
    whole = files.engine in ("threads", "io_uring") and not io_engine.in_ranges(plan)
    return NativeFeed(link, files) if whole else Feed(link, files)
