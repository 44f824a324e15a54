"""Make sure, before any clock starts, that the files which a rank will read can be evicted from the page cache."""

import contextlib
import os
from collections.abc import Iterable, Sequence

from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.rank.link import Link
from feedbench.engine.storage.sampling import spread
from feedbench.engine.system import linux, page_cache
from feedbench.engine.telemetry import counter_page

_FILES_TRIED_A_HOST = 16


def prepare(link: Link, group: DatasetGroup, files: Sequence[int]) -> float | None:
    """Evict a sample of these files, and return the percentage that stays cached, or None if that was not tried.

    Files that have just been copied are dirty, and have to be written out first. Those that another program has mapped
    or locked stay whatever we do.
    """
    if not group.target.evicts or group.target.reads_direct or not files:
        return None
    sample = spread(len(files), max(1, _FILES_TRIED_A_HOST // link.ranks_here))
    paths = [group.file_path(0, files[at]) for at in sample]
    if staying := _staying(paths):
        link.page.enter(counter_page.FLUSHING)
        with contextlib.suppress(OSError), open(staying[0], "rb") as file:
            linux.sync_file_system(file.fileno())
        link.page.enter(counter_page.STARTING)
    return 100 * len(_staying(staying)) / len(paths)


def _staying(paths: Iterable[str]) -> list[str]:
    found = []
    for path in paths:
        # A file that is missing, empty or no file at all is named by the run, when that reaches it.
        with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as cleanup:
            if os.path.isfile(path):
                cleanup.callback(os.close, fd := os.open(path, os.O_RDONLY))
                page_cache.evict(fd)
                found += [path] * page_cache.holds_start(fd)
    return found
