"""Record the order in which ranks close their link to MPICH's launcher.

When one rank's link closes, the launcher kills the others. The rank that died first may still be freeing its memory
by then, and so end last. The order of the closings tells cause from consequence, where the order of the ends does not.
"""

import os
import struct

from feedbench.engine.system import linux

# An inotify event: the watch, the mask, a cookie, and the length of a name, which a watch on one file never has.
_EVENT = struct.Struct("iIII")


class HangUps:
    def __init__(self) -> None:
        self._inotify: int | None = None
        # A rank's wrapper and its workers may share its link.
        self._pids: dict[int, dict[int, None]] = {}

    def watch(self, pid: int, fd: int) -> None:
        """Raise OSError if the process has gone or is another user's."""
        if self._inotify is None:
            self._inotify = linux.inotify()
        path = f"/proc/{pid}/fd/{fd}"
        # The number may since have been given to a file, and a look at that could hang.
        if os.readlink(path).startswith("socket:"):
            self._pids.setdefault(linux.watch_for_close(self._inotify, path), {})[pid] = None

    def take(self) -> list[int]:
        """Return the processes whose link has closed since the last call, the earliest first."""
        if self._inotify is None:
            return []
        try:
            events = os.read(self._inotify, 4096 * _EVENT.size)
        except BlockingIOError:
            return []
        return [pid for watch, *_ in _EVENT.iter_unpack(events) for pid in reversed(self._pids.pop(watch, {}))]
