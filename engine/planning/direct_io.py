"""Find out what direct I/O needs on the storage under test, and try it with one real request."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator

from msgspec.structs import replace

from feedbench.engine.jobs.preflight import CheckOutcome
from feedbench.engine.storage import posix
from feedbench.engine.storage.sampling import nearest_existing
from feedbench.workloads import manifest, units
from feedbench.workloads.plan import OwnPlan


def with_alignment(plan: OwnPlan) -> OwnPlan:
    # If there is no file to ask about, the check says so.
    with contextlib.suppress(OSError), _some_file(plan) as path:
        return replace(plan, direct_alignment=posix.direct_alignment(path))
    return plan


def check(plan: OwnPlan) -> CheckOutcome:
    block, opened = plan.direct_alignment, False
    if plan.direct and plan.request_bytes % block:
        return "failed", f"direct I/O here needs a reader.transfer_size that is a multiple of {block:,}"
    try:
        with _some_file(plan) as path, contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, fd := os.open(path, os.O_DIRECT))
            opened = True
            # Where there is a manifest that is read, so that the storage serves the dataset only to the run.
            if os.path.isfile(described := f"{plan.folder}/{manifest.COMPLETE}"):
                cleanup.callback(os.close, fd := os.open(described, os.O_DIRECT))
            os.preadv(fd, [posix.aligned_buffer(block, block)], 0)
    except OSError as error:
        if error.errno != errno.EINVAL:
            return "warning", f"could not be tried: {error.strerror}"
        fault = f"refuses a direct read of {units.size(block)}" if opened else "has none"
        return "failed" if plan.direct else "warning", f"the file system of {plan.folder} {fault}. Leave --o-direct out"
    return "ok", f"a direct read in {plan.folder} worked, aligned to {block:,} bytes"


@contextlib.contextmanager
def _some_file(plan: OwnPlan) -> Iterator[str]:
    """Yield the job's first file, or else one that is made for the moment by a job that writes anyway."""
    if os.path.isfile(path := plan.file_path(0, 0)):
        yield path
    elif plan.lacking_bytes is None:
        raise FileNotFoundError(errno.ENOENT, "there is no file to read")
    else:
        with tempfile.NamedTemporaryFile(dir=nearest_existing(plan.data_folder), prefix=".feedbench-") as file:
            # A read at the end of a file would not reach the device.
            file.write(bytes(plan.direct_alignment))
            file.flush()
            yield file.name
