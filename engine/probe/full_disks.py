"""Find the file system that a job has filled, which the exception that it dies of may not tell."""

import contextlib
import subprocess
import time

from feedbench.engine.probe.storage_checks import SPACE_COMMAND, SpaceWatcher, spaces_in
from feedbench.engine.system import mounts, procfs
from feedbench.engine.system.child import run_briefly
from feedbench.engine.telemetry.samples import Space
from feedbench.workloads.units import MIB

_MOST_MOUNTS, _DEADLINE_S, _FRESH_S = 64, 0.5, 1


class FullDisks:
    def __init__(self) -> None:
        writable = (mount for mount in mounts.table() if "rw" in mount.own_options and mount.type != "autofs")
        self._points = [mount.point for mount in writable if procfs.is_file(f"{mount.point}/")][-_MOST_MOUNTS:]
        self._first_look: SpaceWatcher | None = SpaceWatcher()
        self._had_room: list[str] = []
        self._found: tuple[float, str | None] = 0, None

    def look_at_the_start(self) -> None:
        """Call this until it has had its answer. A disk that was full before is not the job's doing."""
        if self._first_look and (spaces := self._first_look.sample(self._points)):
            self._first_look, self._had_room = None, [space.path for space in spaces if not _is_full(space)]

    def find(self, written: list[str]) -> str | None:
        """Return one of these folders, or a mount, that is full now."""
        if time.monotonic() - self._found[0] > _FRESH_S and (folders := [*written, *self._had_room]):
            output = ""
            with contextlib.suppress(subprocess.TimeoutExpired):
                output = run_briefly([*SPACE_COMMAND, *folders], b"", _DEADLINE_S)[1]
            self._found = (
                time.monotonic(),
                next((each.path for each in spaces_in(output.encode()) if _is_full(each)), None),
            )
        return self._found[1]


def _is_full(space: Space) -> bool:
    return space.free_bytes < MIB or space.free_inodes == 0
