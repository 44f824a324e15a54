"""Start a training rank. The DataLoader's workers are forked first, while there is no MPI or thread to inherit."""

import contextlib

from feedbench.engine.jobs.dataset.feed import FileFeed, RangeFeed
from feedbench.engine.jobs.dataset.files import files_of
from feedbench.engine.jobs.dataset.reading import Reading
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.rank.link import Link
from feedbench.engine.telemetry.rank_messages import Finished


def main(link: Link, group: TrainingGroup) -> None:
    with contextlib.ExitStack() as guards:
        loader = None
        if group.uses_torch:
            from feedbench.engine.jobs.dataset.torch_feed import TorchFeed

            loader = TorchFeed(link, group)
            guards.enter_context(loader.deaths_named())

        from feedbench.engine.jobs.training import steps
        from feedbench.engine.rank.world import World, take_part

        def work(link: Link, world: World, group: TrainingGroup) -> Finished:
            if loader:
                return steps.run(link, world, group, loader)
            feed = (RangeFeed if Reading(group).in_ranges else FileFeed)(files_of(link, group))
            finished = steps.run(link, world, group, feed)
            feed.close()
            return finished

        take_part(link, group, work)
