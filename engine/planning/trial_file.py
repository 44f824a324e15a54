"""A file on the storage under test, on which preflight can try a way of reading."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator

from feedbench.engine.plan.group import Group
from feedbench.engine.storage.sampling import nearest_existing
from feedbench.workloads import manifest


@contextlib.contextmanager
def trial_file(group: Group) -> Iterator[str]:
    """Yield the path of a file that is there, or, for a job that writes anyway, of a temporary one."""
    folder = nearest_existing(group.data_folder)
    # The manifest comes first, so that the storage serves the dataset only to the run.
    described = f"{group.folder}/{manifest.COMPLETE}"
    on_same_mount = os.path.isfile(described) and os.stat(group.folder).st_dev == folder.stat().st_dev
    path = described if on_same_mount else group.file_path(0, 0)
    if os.path.isfile(path) and os.path.getsize(path):
        yield path
        return
    if group.lacking_bytes is None:
        raise FileNotFoundError(errno.ENOENT, "there is no file to read")
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".feedbench-") as file:
        # A read at the end of a file would not reach the device, and a dirty page cannot be evicted.
        file.write(bytes(2 * group.target.direct_alignment))
        file.flush()
        os.fsync(file.fileno())
        yield file.name
