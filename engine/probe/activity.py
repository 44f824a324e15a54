"""Tell from one sample of a rank's Python stack where its time goes. The sample does not pause the rank."""

import linecache
import os
import re

from feedbench.engine.probe import stacks
from feedbench.engine.system import procfs
from feedbench.engine.telemetry.samples import Activity

_COLLECTIVE_FRAME = re.compile(r"distributed_c10d|/horovod/|_sync_\w*buffers|_distributed_broadcast|_rebuild_buckets")
# A call into C has no frame, so the line that makes it has to tell.
_COLLECTIVE_CALL = re.compile(
    r"\.(?:barrier|all_?reduce|all_?gather\w*|bcast|broadcast|alltoall|_rebuild_buckets)\(", re.I
)
_LOADER_FRAME = re.compile(
    r"utils/data/|/litdata/|/webdataset/|/streaming/|iterator_ops|dlio_benchmark/(?:reader|data_)"
)
_WAITS_FOR_WORKERS = re.compile(r"_try_get_data|_get_data")
_JOINS = re.compile(r"\bos\.wait")
_READ_CALL = re.compile(r"\.(?:read\w*|pread\w*|recv\w*)\(|\bopen\(")
_BACKWARD = re.compile(r"^_?(?:engine_run_)?backward$")


def of_rank(pid: int, workers: list[int], among_others: bool) -> Activity | None:
    """Return None for a rank that is importing. Raise `LookupError` if its stack cannot be read."""
    threads = stacks.dump(pid, "--nonblocking")
    if isinstance(threads, str) or not threads or not threads[0].frames:
        raise LookupError(pid)
    main = threads[0]
    frames, top = "\n".join(f"{frame.name} {frame.filename}" for frame in main.frames), main.frames[0]
    line = linecache.getline(os.path.join(f"/proc/{pid}/cwd", top.filename), top.line)
    if "importlib._bootstrap" in frames:
        return None
    joins = workers and not main.active and (_JOINS.search(line) or "/multiprocessing/" in top.filename)
    if joins or _WAITS_FOR_WORKERS.search(frames):
        states = {stat.state for worker in workers if (stat := procfs.stat(worker))}
        return "decoding" if "R" in states and states.isdisjoint("DI") else "data_wait"
    if _READ_CALL.search(line):
        return "data_wait"
    if _LOADER_FRAME.search(frames):
        return "decoding" if main.active else "data_wait"
    # On CPUs, DistributedDataParallel waits for the others' gradients at the end of the backward pass.
    in_backward = _BACKWARD.match(top.name) and not main.active and not _has_a_gpu(pid)
    if among_others and (in_backward or _COLLECTIVE_FRAME.search(frames) or _COLLECTIVE_CALL.search(line)):
        return "sync_wait"
    return "computing"


def _has_a_gpu(pid: int) -> bool:
    names = (procfs.read(f"/proc/{pid}/task/{thread}/comm") or b"" for thread in procfs.entries(f"/proc/{pid}/task"))
    return any(name.startswith(b"pt_autograd") for name in names)
