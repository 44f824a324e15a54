"""The folder that a qualification works in. All that touches it runs in a child process with a deadline.

A marker file holds the id of the qualification that made the folder. Only the files that its runs' plans name are
removed, and a folder only when it is empty, so nothing that somebody else put there is lost.
"""

import errno
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Literal

import msgspec
from msgspec import Struct

from feedbench.engine import jobs
from feedbench.engine.launch import launcher
from feedbench.engine.planning.inspection import DEADLINE_S, run_briefly
from feedbench.engine.storage import backend_of, store_of
from feedbench.engine.storage.base import Store
from feedbench.engine.system import linux
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan

NAME = "feedbench-qualify"
_MARKER = "made-by"
_REMOVERS, _AT_ONCE = 32, 4096
_LONGEST_REMOVAL_S = 3600


class _Errand(Struct):
    action: Literal["look", "claim", "remove", "release"]
    folder: str
    id: str
    # In JSON. The first only says how to reach the storage, and the others made what is to be removed.
    plans: list[bytes]
    environment: dict[str, str]


class Scratch:
    def __init__(self, data_dir: str, plan: OwnPlan) -> None:
        """`plan` is any that has been settled on this storage."""
        self.folder, self._plan = f"{data_dir.rstrip('/')}/{NAME}", plan

    def maker(self) -> str | None:
        """Return the id of the qualification that made the folder, or None if nothing is there."""
        return self._ask("look") or None

    def claim(self, name: str) -> None:
        self._ask("claim", name)

    def remove(self, made_by: Sequence[OwnPlan]) -> None:
        self._ask("remove", made_by=made_by)

    def release(self, made_by: Sequence[OwnPlan]) -> str | None:
        """Remove that, and the folder too. Return a sentence if something has to stay."""
        return self._ask("release", made_by=made_by) or None

    def _ask(
        self, action: Literal["look", "claim", "remove", "release"], name: str = "", made_by: Sequence[OwnPlan] = ()
    ) -> str:
        plan, command = self._plan, linux.python_module("sequences.qualify.scratch")
        if plan.hosts:
            command = launcher.on_host(plan.launching, plan.hosts[0].name, command)
        plans = list(map(msgspec.json.encode, (plan, *made_by)))
        errand = msgspec.json.encode(_Errand(action, self.folder, name, plans, backend_of(plan.folder).variables()))
        deadline_s = _LONGEST_REMOVAL_S if made_by else DEADLINE_S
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


def _carry_out(errand: _Errand) -> str:
    linux.set_variables(errand.environment)
    first, *made_by = (plan for plan in map(jobs.decode_plan, errand.plans) if isinstance(plan, OwnPlan))
    store, folder, marker = store_of(first), errand.folder, f"{errand.folder}/{_MARKER}"
    if errand.action == "look":
        if not (found := store.load(marker, 64)) and store.first_names(folder, 1):
            raise Refusal(
                f"{folder} holds files that no qualification made. Move it away, or choose another --data-dir."
            )
        return (found or b"").decode(errors="replace").strip()
    if errand.action == "claim":
        store.make_folder(folder)
        store.save(marker, f"{errand.id}\n".encode())
        return ""
    for plan in made_by:
        _remove(store, plan)
    if errand.action == "remove":
        return ""
    with suppress(FileNotFoundError):
        store.remove(marker)
    _remove_if_empty(folder)
    return f"{folder} is still there, because it holds files that feedbench did not make." * bool(
        store.first_names(folder, 1)
    )


def _remove(store: Store, plan: OwnPlan) -> None:
    def remove(path: str) -> None:
        with suppress(FileNotFoundError):
            store.remove(path)

    if not store.is_folder(plan.folder):
        return
    files, folders = jobs.kind_named(plan.job).preflight().made(plan)
    left = iter(files)
    with ThreadPoolExecutor(_REMOVERS) as threads:
        while list(threads.map(remove, islice(left, _AT_ONCE))):
            pass
    for folder in (*folders, plan.given_folder):
        if not folder.endswith(f"/{NAME}"):
            _remove_if_empty(folder)


def _remove_if_empty(folder: str) -> None:
    try:
        if backend_of(folder).is_mounted:
            os.rmdir(folder)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
            raise


if __name__ == "__main__":
    asked = msgspec.json.decode(sys.stdin.buffer.read(), type=_Errand)
    try:
        print(f"\n{_carry_out(asked)}", end="")
    except Refusal as refusal:
        sys.exit(str(refusal))
    except OSError as error:
        sys.exit(f"Cannot use {error.filename or asked.folder}: {error.strerror}. Check the path and its permissions.")
