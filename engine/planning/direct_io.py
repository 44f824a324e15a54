"""Find out what direct I/O needs on the storage under test, and try it with one real request."""

import contextlib
import errno
import os
from collections.abc import Iterator

from msgspec.structs import replace

from feedbench.engine.jobs.preflight import CheckOutcome
from feedbench.engine.planning.trial_file import trial_file
from feedbench.engine.storage import posix
from feedbench.engine.system import page_cache
from feedbench.workloads import units
from feedbench.workloads.plan import OwnPlan


def with_alignment(plan: OwnPlan) -> OwnPlan:
    # If there is no file to ask about, the check says so.
    with contextlib.suppress(OSError), trial_file(plan) as path:
        return replace(plan, direct_alignment=posix.direct_alignment(path))
    return plan


def works(plan: OwnPlan) -> bool:
    """Say whether the plan's requests can be made with direct I/O, at its alignment."""
    block = plan.direct_alignment
    with contextlib.suppress(OSError), _opened(plan) as fd:
        # At the second block, because the start of a file is aligned to anything.
        os.preadv(fd, [posix.aligned_buffer(block, block)], block)
        return not plan.request_bytes % block
    return False


def is_cached(plan: OwnPlan) -> bool:
    """Say whether a direct read goes through the page cache all the same, as it does on ext4 with data=journal."""
    with _opened(plan) as fd:
        page_cache.evict(fd, 0, 1)
        os.preadv(fd, [posix.aligned_buffer(plan.direct_alignment, plan.direct_alignment)], 0)
        return page_cache.holds_start(fd)


def check(plan: OwnPlan) -> CheckOutcome:
    block, opened = plan.direct_alignment, False
    if plan.direct and plan.request_bytes % block:
        return "failed", f"direct I/O here needs a reader.transfer_size that is a multiple of {block:,}"
    try:
        with _opened(plan) as fd:
            opened = True
            os.preadv(fd, [posix.aligned_buffer(block, block)], 0)
        if is_cached(plan):
            return "warning", f"the file system of {plan.folder} accepts direct I/O, but reads through the page cache"
    except OSError as error:
        if error.errno != errno.EINVAL:
            return "warning", f"could not be tried: {error.strerror}"
        fault = f"refuses a direct read of {units.size(block)}" if opened else "has none"
        return "failed" if plan.direct else "warning", f"the file system of {plan.folder} {fault}. Leave --o-direct out"
    return "ok", f"a direct read in {plan.folder} worked, aligned to {block:,} bytes"


@contextlib.contextmanager
def _opened(plan: OwnPlan) -> Iterator[int]:
    with trial_file(plan) as path, contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, fd := os.open(path, os.O_DIRECT))
        yield fd
