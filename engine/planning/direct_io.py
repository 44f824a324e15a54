"""Find out what direct I/O needs on the storage under test, and try it with one real request."""

import contextlib
import errno
import os
from collections.abc import Iterator

from feedbench.engine.jobs.preflight import CheckOutcome
from feedbench.engine.plan.group import Group
from feedbench.engine.planning.trial_file import trial_file
from feedbench.engine.storage import posix
from feedbench.engine.system import page_cache
from feedbench.workloads import units


def with_alignment(group: Group) -> Group:
    # If there is no file to ask about, the check says so.
    with contextlib.suppress(OSError), trial_file(group) as path:
        return group.with_target(direct_alignment=posix.direct_alignment(path))
    return group


def works(group: Group) -> bool:
    """Say whether the plan's requests can be made with direct I/O, at its alignment."""
    block = group.target.direct_alignment
    with contextlib.suppress(OSError), _opened(group) as fd:
        # At the second block, because the start of a file is aligned to anything.
        os.preadv(fd, [posix.aligned_buffer(block, block)], block)
        return not group.request_bytes % block
    return False


def is_cached(group: Group) -> bool:
    """Say whether a direct read goes through the page cache all the same, as it does on ext4 with data=journal."""
    with _opened(group) as fd:
        page_cache.evict(fd, 0, 1)
        os.preadv(fd, [posix.aligned_buffer(group.target.direct_alignment, group.target.direct_alignment)], 0)
        return page_cache.holds_start(fd)


def check(group: Group) -> CheckOutcome:
    block, opened = group.target.direct_alignment, False
    if group.target.direct and group.request_bytes % block:
        return "failed", f"direct I/O here needs a reader.transfer_size that is a multiple of {block:,}"
    try:
        with _opened(group) as fd:
            opened = True
            os.preadv(fd, [posix.aligned_buffer(block, block)], 0)
        if is_cached(group):
            return "warning", f"the file system of {group.folder} accepts direct I/O, but reads through the page cache"
    except OSError as error:
        if error.errno != errno.EINVAL:
            return "warning", f"could not be tried: {error.strerror}"
        fault = f"refuses a direct read of {units.size(block)}" if opened else "has none"
        return (
            "failed" if group.target.direct else "warning",
            f"the file system of {group.folder} {fault}. Leave --o-direct out",
        )
    return "ok", f"a direct read in {group.folder} worked, aligned to {block:,} bytes"


@contextlib.contextmanager
def _opened(group: Group) -> Iterator[int]:
    with trial_file(group) as path, contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, fd := os.open(path, os.O_DIRECT))
        yield fd
