"""Find what feedbench has made below a folder, and remove that and nothing else.

Each load knows its own files by their content or by their manifest, so no record of a run is needed.
"""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from feedbench.engine import jobs
from feedbench.engine.jobs.datagen import claim
from feedbench.engine.jobs.folder_lock import LOCK_NAME, FolderLock
from feedbench.engine.jobs.preflight import Made
from feedbench.engine.storage import backend_of
from feedbench.engine.storage.base import Store
from feedbench.workloads import manifest

QUALIFY_FOLDER, QUALIFY_MARKER = "feedbench-qualify", "made-by"
# These prove that other files are ours, or that they are in use, so they go last.
_MARKERS = (manifest.COMPLETE, manifest.UNFINISHED, QUALIFY_MARKER, LOCK_NAME)
_IN_OWN_FOLDERS = ("dataset", "data sheet")
_THREADS, _AT_ONCE = 32, 4096


@dataclass
class Leftover:
    what: str
    folder: str
    files: int = 0
    size_bytes: int = 0


def survey(store: Store, folder: str) -> list[Leftover]:
    """Count what is there. Raise a Refusal if a run holds a lock on any of it."""
    found: dict[Made, Leftover] = {}
    with ThreadPoolExecutor(_THREADS) as threads:
        for batch in _own_files(store, folder, threads):
            for (path, made), size in zip(batch, threads.map(lambda each: store.size(each[0]), batch), strict=True):
                _refuse_if_held(path)
                counted = found.setdefault(made, Leftover(made.what, made.folder))
                counted.files, counted.size_bytes = counted.files + 1, counted.size_bytes + (size or 0)
    return sorted(found.values(), key=lambda each: each.folder)


def remove(store: Store, folder: str, keep: tuple[str, ...] = ()) -> None:
    """Remove our files, except those at or below a path in `keep`, and then our folders that hold nothing more."""

    def remove_file(path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            store.remove(path)

    markers: list[str] = []
    folders: set[str] = set()
    with ThreadPoolExecutor(_THREADS) as threads:
        for batch in _own_files(store, folder, threads):
            going = {path: made for path, made in batch if not f"{path}/".startswith(tuple(f"{k}/" for k in keep))}
            markers += [path for path in going if path.endswith(_MARKERS)]
            list(threads.map(remove_file, (path for path in going if not path.endswith(_MARKERS))))
            for holder, made in {(path.rpartition("/")[0], made) for path, made in going.items()}:
                folders.update(_own_folders(holder, made))
    for path in sorted(markers, key=len, reverse=True):
        remove_file(path)
    for path in sorted(folders - {folder}, key=len, reverse=True):
        store.remove_if_empty(path)


def _own_files(store: Store, folder: str, threads: ThreadPoolExecutor) -> Iterator[list[tuple[str, Made]]]:
    loads = list(map(jobs.preflight_of, jobs.NAMES))

    def owner_of(path: str) -> Made | None:
        holder, _, name = path.rpartition("/")
        if name == LOCK_NAME:
            return Made("lock", holder)
        if path.endswith(f"/{QUALIFY_FOLDER}/{QUALIFY_MARKER}"):
            return Made("qualification", holder)
        with contextlib.suppress(PermissionError):
            return next(filter(None, (load.owner_of(path, store) for load in loads)), None)
        return None

    files = store.files_below(folder)
    while paths := list(islice(files, _AT_ONCE)):
        yield [(path, made) for path, made in zip(paths, threads.map(owner_of, paths), strict=True) if made]


def _own_folders(holder: str, made: Made) -> Iterator[str]:
    """Yield the folders that were made for the files in `holder`. The one that the user named is not among them."""
    above, marked, _ = f"{holder}/".partition(f"/{QUALIFY_FOLDER}/")
    top = above if marked else made.folder.rpartition("/")[0] if made.what in _IN_OWN_FOLDERS else made.folder
    for path in (holder, *(f"{made.folder}/{name}" for name in made.empty_folders)):
        while len(path) > len(top):
            yield path
            path = path.rpartition("/")[0]


def _refuse_if_held(path: str) -> None:
    holder, _, name = path.rpartition("/")
    if name == LOCK_NAME and backend_of(path).has_locks:
        FolderLock(holder, True, f"A run is using {holder}. Wait for it, or stop it.").refuse_if_held()
    elif name in (manifest.COMPLETE, manifest.UNFINISHED) and backend_of(path).has_locks:
        claim.refuse_if_held(Path(path))
