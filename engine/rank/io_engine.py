"""Choose what makes a rank's read requests, and set the native engine up."""

import errno
import os
from typing import Literal

from feedbench.engine.rank import HAS_C_READS
from feedbench.engine.storage import backend_of
from feedbench.engine.storage.posix import PosixFolder, aligned_buffer
from feedbench.engine.telemetry import counter_page
from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats import format_of
from feedbench.workloads.plan import DatasetPlan

if HAS_C_READS:
    from feedbench.engine.rank import c_reads

# On these, opening a file whose name is cached does not wait, and a direct read only starts the device.
_NEVER_BLOCKING = ("ext4", "xfs")
_WHY_NO_RING = {
    errno.EPERM: "it is switched off, by kernel.io_uring_disabled or by the container",
    errno.ENOSYS: "this kernel or container does not have it",
    errno.EINVAL: "it takes Linux 6.1 or later",
    errno.ENOTSUP: "feedbench was built with the headers of a kernel before Linux 6.1",
}


def checks_framing(plan: DatasetPlan) -> bool:
    """With nothing else to go by, a file's own framing has to show whether it is whole. A raw jpeg has none."""
    return not plan.manifest and not plan.index and plan.workload.dataset.format != "jpeg"


def in_ranges(plan: DatasetPlan) -> bool:
    dataset, request_bytes = plan.workload.dataset, plan.workload.reader.transfer_size
    return dataset.num_samples_per_file > 1 or format_of(dataset).samples_per_range(request_bytes) is not None


def obstacle(plan: DatasetPlan, engine: Literal["threads", "io_uring"]) -> str | None:
    """Say why that engine cannot make this plan's requests on this host, if it cannot."""
    if not backend_of(plan.folder).is_mounted:
        return "object storage is read through obstore"
    if not HAS_C_READS:
        return "feedbench was installed without a C compiler"
    if plan.cache_dir:
        return "a node-local cache is read from Python"
    if plan.workload.dataset.format == "ofrecord" or (checks_framing(plan) and not in_ranges(plan)):
        return "the framing of these files is checked in Python as they are read"
    if engine == "threads":
        return None
    if plan.uses_torch:
        return "the DataLoader's workers use threads"
    try:
        words = memoryview(bytearray(8 * counter_page.HISTOGRAM_WORDS))
        slot = words[: 8 * counter_page.SLOT_WORDS]
        c_reads.Engine(-1, False, False, 1, 0, words, slot, aligned_buffer(1, 1)).use_ring(False, False)
    except OSError as error:
        return _WHY_NO_RING.get(error.errno or 0, error.strerror)
    return None


def choose(plan: DatasetPlan) -> str:
    """Preflight has refused an engine that was asked for and cannot be used."""
    if not backend_of(plan.folder).is_mounted:
        return "obstore"
    if plan.io_engine == "python" or obstacle(plan, "threads"):
        return "python"
    # Buffered reads are copies, which many threads make faster than one. A range is too large for the calls to matter.
    gains = not _may_block(plan) and not in_ranges(plan) and plan.has_au
    wanted = plan.io_engine == "io_uring" or (plan.io_engine == "auto" and gains)
    return "io_uring" if wanted and not obstacle(plan, "io_uring") else "threads"


def native(folder: PosixFolder, histograms: memoryview, slots: memoryview, buffers: memoryview) -> "c_reads.Engine":
    how = folder.access
    return c_reads.Engine(folder.fd, how.direct, how.evicts, how.alignment, how.fold_bytes, histograms, slots, buffers)


def use_ring(engine: "c_reads.Engine", plan: DatasetPlan, pin_buffers: bool) -> None:
    engine.use_ring(_may_block(plan), pin_buffers)


def cause_of(failure: "c_reads.Failure", size: int = 0) -> OSError | Damaged:
    _, code, reached, end = failure
    return OSError(code, os.strerror(code)) if code else short(reached, size or end)


def short(found: int, size: int) -> Damaged:
    return Damaged(f"is short: it has {found:,} of {size:,} bytes" if found else "is empty")


def _may_block(plan: DatasetPlan) -> bool:
    return not plan.direct or plan.file_system not in _NEVER_BLOCKING
