"""Choose the engine that makes a session's requests, and set the native one up."""

import errno
import os

from feedbench.engine.io import HAS_C_ENGINE
from feedbench.engine.io.gets import FRESH_NS, Gets
from feedbench.engine.io.problems import STOPPED, Stopped, short
from feedbench.engine.storage.posix import PosixFolder, aligned_buffer
from feedbench.engine.storage.target import Target
from feedbench.engine.telemetry import counter_page

if HAS_C_ENGINE:
    from feedbench.engine.io import c_engine

# Those for a file system. For an object store, "http" has native lanes too, whose requests obstore may make.
NATIVE = ("threads", "io_uring")
# On these, opening a file whose name is cached does not wait, and a direct read only starts the device.
_NEVER_BLOCKING = ("ext4", "xfs")
_WHY_NO_RING = {
    errno.EPERM: "it is switched off, by kernel.io_uring_disabled or by the container",
    errno.ENOSYS: "this kernel or container does not have it",
    errno.EINVAL: "it takes Linux 6.1 or later",
    errno.ENOTSUP: "feedbench was built with the headers of a kernel before Linux 6.1",
}


def obstacle(target: Target, engine: str) -> str | None:
    """Say why a native engine cannot read this target on this host, if it cannot."""
    if not target.backend.is_mounted:
        return "the engine for object storage follows from its URL"
    if not HAS_C_ENGINE:
        return "feedbench was installed without a C compiler"
    if engine == "threads":
        return None
    try:
        meter = counter_page.private_meter()
        engine_of_one_lane = c_engine.Engine(-1, False, False, 1, 0, meter.histograms, meter.slot, aligned_buffer(1, 1))
        engine_of_one_lane.use_ring(False, False)
    except OSError as error:
        return _WHY_NO_RING.get(error.errno or 0, error.strerror)
    return None


def nearest(target: Target, wanted: str) -> str:
    """Return the engine that is wanted, or else the next best that can be used."""
    if not target.backend.is_mounted:
        return "http" if HAS_C_ENGINE and wanted != "python" else "obstore"
    if wanted == "python" or obstacle(target, "threads"):
        return "python"
    return "io_uring" if wanted == "io_uring" and not obstacle(target, "io_uring") else "threads"


def may_block(target: Target) -> bool:
    """Say whether a call may wait for the storage in the thread that makes it, and so hold up a whole ring."""
    return not target.reads_direct or target.file_system not in _NEVER_BLOCKING


def for_files(folder: PosixFolder, histograms: memoryview, slots: memoryview, buffers: memoryview) -> "c_engine.Engine":
    how = folder.access
    return c_engine.Engine(folder.fd, how.direct, how.evicts, how.alignment, how.fold_bytes, histograms, slots, buffers)


def for_objects(
    gets: Gets, discards: bool, header: memoryview, histograms: memoryview, slots: memoryview, buffers: memoryview
) -> "c_engine.Engine":
    engine = c_engine.Engine(-1, False, False, 1, 0, histograms, slots, buffers)
    engine.use_server(gets.server, discards, gets.through_obstore, gets.urls, FRESH_NS, header)
    return engine


def cause_of(failure: "c_engine.Failure", size: int = 0) -> Exception:
    _, code, reached, end = failure
    if code == STOPPED:
        return Stopped()
    return OSError(code, os.strerror(code)) if code else short(reached, size or end)
