"""The folder that a qualification works in. All that touches it runs in a child process with a deadline.

A marker file holds the id of the qualification that made the folder, and keeps any other out.
"""

import contextlib
import os
import subprocess
import sys
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from feedbench.engine.jobs import leftovers
from feedbench.engine.launch import launcher
from feedbench.engine.planning.inspection import DEADLINE_S, plan_in, run_briefly
from feedbench.engine.storage import backend_of, store_of
from feedbench.engine.storage.base import Store
from feedbench.engine.system import linux
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan

Action = Literal["look", "claim", "remove", "release"]
_LONGEST_REMOVAL_S = 3600


class _Errand(Struct):
    action: Action
    folder: str
    id: str
    keep: str | None
    # It says how to reach the storage.
    plan: Raw
    environment: dict[str, str]


class Scratch:
    def __init__(self, data_dir: str, plan: OwnPlan) -> None:
        """`plan` is any that has been settled on this storage."""
        self.folder, self._plan = f"{data_dir.rstrip('/')}/{leftovers.QUALIFY_FOLDER}", plan

    def maker(self) -> str | None:
        """Return the id of the qualification that made the folder, or None if nothing is there."""
        return self._ask("look") or None

    def claim(self, name: str) -> None:
        """Take the folder for the qualification of this id, or raise a Refusal if another has it."""
        self._ask("claim", name)

    def remove(self, keep: str | None = None) -> None:
        """Remove all the data, except what is under the folder `keep`."""
        self._ask("remove", keep=keep)

    def release(self, name: str) -> str | None:
        """Remove the data and the folder, if this qualification has it. Return a sentence if something has to stay."""
        return self._ask("release", name) or None

    def _ask(self, action: Action, name: str = "", keep: str | None = None) -> str:
        plan, command = self._plan, linux.python_module("sequences.qualify.scratch")
        if plan.hosts:
            command = launcher.on_host(plan.launching, plan.hosts[0].name, command)
        variables = backend_of(plan.folder).variables(plan)
        errand = msgspec.json.encode(
            _Errand(action, self.folder, name, keep, Raw(msgspec.json.encode(plan)), variables)
        )
        deadline_s = DEADLINE_S if action in ("look", "claim") else _LONGEST_REMOVAL_S
        try:
            code, output, errors = run_briefly(command, errand, deadline_s, None if plan.hosts else dict(os.environ))
        except subprocess.TimeoutExpired:
            raise Refusal(
                f"{self.folder} has not answered for {deadline_s} s. Check its mount or its server."
            ) from None
        if code:
            raise Refusal(errors.strip().rpartition("\n")[2])
        # The last line, because a shell's start-up files may print before it.
        return output.rpartition("\n")[2]


def _carry_out(errand: _Errand, store: Store) -> str:
    folder, marker = errand.folder, f"{errand.folder}/{leftovers.QUALIFY_MARKER}"
    if errand.action == "remove":
        leftovers.remove(store, folder, (marker, *filter(None, [errand.keep])))
        return ""
    if errand.action == "claim":
        store.make_folder(folder)
        with contextlib.suppress(FileExistsError):
            store.save_new(marker, f"{errand.id}\n".encode())
    text = store.load(marker, 64)
    maker = (text or b"").decode(errors="replace").strip()
    if errand.action == "look" and text is None and store.first_names(folder, 1):
        raise Refusal(f"{folder} holds files that no qualification made. Move it away, or choose another --data-dir.")
    if errand.action == "look":
        return maker or "unknown" * (text is not None)
    if maker != errand.id and (text is not None or errand.action == "claim"):
        raise Refusal(f"Another qualification is using {folder}. Wait for it, or choose another --data-dir.")
    if errand.action == "claim":
        return ""
    leftovers.remove(store, folder)
    _remove_empty_folders(store, folder)
    stays = bool(store.first_names(folder, 1))
    return f"{folder} is still there, because it holds files that feedbench did not make." * stays


def _remove_empty_folders(store: Store, folder: str) -> None:
    """A run that was stopped early, or that removed its own files, may have left folders that no file leads to."""
    for path, _, _ in os.walk(folder, topdown=False) if backend_of(folder).is_mounted else ():
        store.remove_if_empty(path)


if __name__ == "__main__":
    given = sys.stdin.buffer.read()
    asked = msgspec.json.decode(given, type=_Errand)
    linux.set_variables(asked.environment)
    try:
        print(f"\n{_carry_out(asked, store_of(plan_in(given)))}", end="")
    except Refusal as refusal:
        sys.exit(str(refusal))
    except OSError as error:
        sys.exit(f"Cannot use {error.filename or asked.folder}: {error.strerror}. Check the path and its permissions.")
