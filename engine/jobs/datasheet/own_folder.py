"""The folder that a run's ranks work in. Each removes its own files, also after a stop, and the last one the rest."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from feedbench.engine.io.pattern import Names
from feedbench.engine.io.problems import named
from feedbench.engine.io.repeater import Repeater
from feedbench.engine.jobs.datasheet.group import MARK, MARKER, SheetGroup
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World
from feedbench.engine.system import linux
from feedbench.engine.telemetry import counter_page

_THREADS = 16


class OwnFolder:
    def __init__(self, link: Link, world: World, group: SheetGroup) -> None:
        self._link, self._world, self._path, self._store = link, world, group.own_folder, link.store()
        self._folders = {b"data"}
        self._tidying = threading.Lock()
        # Once there is one, its volume's files are removed too.
        self.repeater: Repeater | None = None
        # The empty files that there may be. While they are being made, the repeater has their count.
        self.empty_files: tuple[Names, int | None] = Names(), 0

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        # A rank that waits in the sync runs no signal handler, so a thread is woken too.
        woken, waking = os.pipe2(os.O_CLOEXEC)
        os.set_blocking(waking, False)
        signal.set_wakeup_fd(waking)
        threading.Thread(target=self._tidy_when_woken, args=[woken], name="tidier", daemon=True).start()
        with linux.sigterm_raised():
            try:
                if not self._world.rank:
                    with named(self._path, "written"):
                        self._store.make_folder(f"{self._path}/data")
                        self._store.save(f"{self._path}/{MARKER}", MARK)
                self._world.sync()
                yield
            finally:
                self._tidy()

    def make_folders(self, names: Names) -> None:
        folders = set(map(names.folder, range(names.folders)))
        with named(self._path, "written"):
            for folder in folders - self._folders:
                self._folders.add(folder)
                self._store.make_folder(f"{self._path}/{folder.decode()}")

    def _tidy_when_woken(self, fd: int) -> None:
        os.read(fd, 1)
        with contextlib.suppress(Exception):
            self._tidy()
        os._exit(1)

    def _tidy(self) -> None:
        with self._tidying, named(self._path, "emptied"), ThreadPoolExecutor(_THREADS) as threads:
            # Removing terabytes can be as long and as silent as flushing them.
            self._link.page.enter(counter_page.FLUSHING)
            if repeater := self.repeater:
                repeater.stop()
                (names, count), self.repeater = self.empty_files, None
                empty = map(names.file, range(repeater.turn[0] if count is None else count))
                list(threads.map(self._remove, chain(repeater.volume.close(), empty)))
            for folder in self._folders:
                self._store.remove_if_empty(f"{self._path}/{folder.decode()}")
            if self._store.first_names(self._path, 2) == [MARKER]:
                self._remove(MARKER.encode())
                self._store.remove_if_empty(self._path)

    def _remove(self, name: bytes) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._store.remove(f"{self._path}/{name.decode()}")
