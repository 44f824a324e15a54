"""The folder that a qualification works in. All that touches it runs in a child process with a deadline.

A marker file holds the id of the qualification that made the folder, and keeps any other out.
"""

import contextlib
import os
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from feedbench.engine.jobs import leftovers
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import storage_child
from feedbench.engine.storage.target import Target
from feedbench.workloads.errors import Refusal

_LONGEST_REMOVAL_S = 3600


class Scratch:
    def __init__(self, data_dir: str, group: Group) -> None:
        """Name the folder. `group` is any that has been settled on this storage."""
        self.folder = f"{data_dir.rstrip('/')}/{leftovers.QUALIFY_FOLDER}"
        self._target, self._placement = replace(group.target, folder=self.folder), group.placement

    def maker(self) -> str | None:
        """Return the id of the qualification that made the folder, or None if nothing is there."""
        return self._ask(_maker) or None

    def claim(self, name: str) -> None:
        """Take the folder for the qualification of this id, or raise a Refusal if another has it."""
        self._ask(_claim, name)

    def remove(self) -> None:
        """Remove all the data."""
        self._ask(_remove, deadline_s=_LONGEST_REMOVAL_S)

    def release(self, name: str) -> str | None:
        """Remove the data and the folder, if this qualification has it. Return a sentence if something has to stay."""
        return self._ask(_release, name, deadline_s=_LONGEST_REMOVAL_S) or None

    def _ask(self, work: Callable[..., str], *arguments: object, deadline_s: float = storage_child.DEADLINE_S) -> str:
        host, how = next((host.name for host in self._placement.hosts), None), self._placement.launching
        return storage_child.ask(self._target, partial(work, self._target, *arguments), str, host, how, deadline_s)


def _marker(target: Target) -> str:
    return f"{target.folder}/{leftovers.QUALIFY_MARKER}"


def _marked_id(target: Target) -> str | None:
    text = target.store().load(_marker(target), 64)
    return None if text is None else text.decode(errors="replace").strip() or "unknown"


def _maker(target: Target) -> str:
    if not (name := _marked_id(target)) and target.store().first_names(target.folder, 1):
        raise Refusal(
            f"{target.folder} holds files that no qualification made. Move it away, or choose another --data-dir."
        )
    return name or ""


def _claim(target: Target, name: str) -> str:
    store = target.store()
    store.make_folder(target.folder)
    with contextlib.suppress(FileExistsError):
        store.save_new(_marker(target), f"{name}\n".encode())
    _refuse_if_anothers(target, name)
    return ""


def _remove(target: Target) -> str:
    leftovers.remove(target.store(), target.folder, (_marker(target),))
    return ""


def _release(target: Target, name: str) -> str:
    store, folder = target.store(), target.folder
    _refuse_if_anothers(target, name)
    leftovers.remove(store, folder)
    # A run that was stopped early, or that removed its own files, may have left folders that no file leads to.
    for path, _, _ in os.walk(folder, topdown=False) if target.backend.is_mounted else ():
        store.remove_if_empty(path)
    stays = bool(store.first_names(folder, 1))
    return f"{folder} is still there, because it holds files that feedbench did not make." * stays


def _refuse_if_anothers(target: Target, name: str) -> None:
    if _marked_id(target) not in (name, None):
        raise Refusal(f"Another qualification is using {target.folder}. Wait for it, or choose another --data-dir.")
