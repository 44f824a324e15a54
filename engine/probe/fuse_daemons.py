"""Find the process that serves a FUSE mount. Its CPU time is the client's, though no rank's."""

import contextlib
import os

from feedbench.engine.system import procfs
from feedbench.engine.system.mounts import Mount

# A daemon opens the device as it starts. Looking at every descriptor of a busy host would take seconds.
_DESCRIPTORS_LOOKED_AT = 64
# The kernel cuts a process's name to this length.
_NAME_LENGTH = 15


class FuseDaemons:
    """Where the kernel does not tell which daemon serves which mount, all that could be this mount's are counted."""

    def __init__(self, mount: Mount) -> None:
        stats = ((pid, procfs.stat(pid)) for pid in procfs.entries("/proc"))
        self._first = {pid: stat.cpu_s for pid, stat in stats if stat and _may_serve(pid, stat.name, mount)}

    def cpu_s(self) -> float | None:
        """Return the CPU time that they have used since they were found, or None if none was, as in a container."""
        used = [stat.cpu_s - first for pid, first in self._first.items() if (stat := procfs.stat(pid))]
        return sum(used) if used else None


def _may_serve(pid: int, name: str, mount: Mount) -> bool:
    connection = int(mount.device.partition(":")[2])
    try:
        for fd in sorted(map(int, os.listdir(f"/proc/{pid}/fd")))[:_DESCRIPTORS_LOOKED_AT]:
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(f"/proc/{pid}/fd/{fd}") == "/dev/fuse":
                    told = procfs.numbers(f"/proc/{pid}/fdinfo/{fd}")
                    if told.get(b"fuse_connection", connection) == connection:
                        return True
    except OSError:
        # Another user's descriptors are hidden from us, but a daemon usually gives the mount its own name.
        return name in (mount.type.removeprefix("fuse.")[:_NAME_LENGTH], mount.source[:_NAME_LENGTH])
    return False
