"""Tell from one sample of a rank's Python stack which part of its code it is in. The sample does not pause the rank."""

import linecache
import os
import re

from feedbench.engine.probe import stacks
from feedbench.engine.system import procfs
from feedbench.engine.watch import sleeps
from feedbench.engine.watch.time_use import Place

_COLLECTIVE_FRAME = re.compile(r"distributed_c10d|/horovod/|_sync_\w*buffers|_distributed_broadcast|_rebuild_buckets")
# A call into C has no frame, so the line that makes it has to tell.
_COLLECTIVE_CALL = re.compile(
    r"\.(?:barrier|all_?reduce|all_?gather\w*|bcast|broadcast|alltoall|_rebuild_buckets)\(", re.I
)
_LOADER_FRAME = re.compile(
    r"utils/data/|/litdata/|/webdataset/|/streaming/|iterator_ops|dlio_benchmark/(?:reader|data_)"
)
_BACKWARD = re.compile(r"^_?(?:engine_run_)?backward$")


def of_rank(pid: int, among_others: bool) -> tuple[sleeps.Kind, Place] | None:
    """Return how its main thread sleeps, and where, or None if it is importing or has just changed from one to another.

    Raise `LookupError` if its stack cannot be read.
    """
    threads, kind = stacks.dump(pid, "--nonblocking"), sleeps.of_thread(pid, pid).kind
    if isinstance(threads, str) or not threads or not threads[0].frames:
        raise LookupError(pid)
    main = threads[0]
    frames, top = "\n".join(f"{frame.name} {frame.filename}" for frame in main.frames), main.frames[0]
    if "importlib._bootstrap" in frames or (kind == "running") != main.active:
        return None
    if _LOADER_FRAME.search(frames):
        return kind, "loader"
    line = linecache.getline(os.path.join(f"/proc/{pid}/cwd", top.filename), top.line)
    # On CPUs, DistributedDataParallel waits for the others' gradients at the end of the backward pass.
    in_backward = _BACKWARD.match(top.name) and not main.active and not _has_a_gpu(pid)
    in_collective = in_backward or _COLLECTIVE_FRAME.search(frames) or _COLLECTIVE_CALL.search(line)
    return kind, "collective" if among_others and in_collective else "other"


def _has_a_gpu(pid: int) -> bool:
    names = (procfs.read(f"/proc/{pid}/task/{thread}/comm") or b"" for thread in procfs.entries(f"/proc/{pid}/task"))
    return any(name.startswith(b"pt_autograd") for name in names)
