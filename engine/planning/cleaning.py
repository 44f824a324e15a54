"""`clean`: list or remove what feedbench has made in a folder, once nothing is using it."""

import contextlib
import os
from functools import partial

from feedbench.engine.jobs import leftovers
from feedbench.engine.jobs.leftovers import Leftover
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.planning import storage_child
from feedbench.engine.records import runs, sequence
from feedbench.engine.storage import backend_of
from feedbench.engine.storage.target import Target
from feedbench.workloads.errors import Refusal


def clean(folder: str, options: RunOptions, remove: bool) -> list[Leftover]:
    """Return what was there."""
    folder = folder.rstrip("/")
    _refuse_if_in_use(folder, options)
    target = Target(
        folder=folder, instance_credentials=options.instance_credentials, verifies_tls=not options.no_verify_ssl
    )
    # It takes as long as there are files, and somebody is there to interrupt it.
    return storage_child.ask(target, partial(_clean, target, remove), list[Leftover], deadline_s=None)


def _clean(target: Target, remove: bool) -> list[Leftover]:
    store = target.store()
    if target.backend.is_mounted and not (target.folder and store.is_folder(target.folder)):
        raise Refusal(f"{target.folder or '/'} is not a folder that feedbench can have written in. Check the path.")
    found = leftovers.survey(store, target.folder)
    if remove:
        leftovers.remove(store, target.folder)
    return found


def _refuse_if_in_use(folder: str, options: RunOptions) -> None:
    """Refuse a folder that one of this user's runs is using. Readers take no lock, and an object store has none."""
    for run in {run.path: run for run in (*runs.everywhere(), *runs.listed(options.results_dir))}.values():
        live = False
        with contextlib.suppress(Refusal, OSError):
            if any(_overlap(folder, group.folder) for group in run.plan.groups):
                live = run.is_live() or bool((record := sequence.of(run)) and record.is_live())
        if live:
            name = sequence.id_of(run) or run.id
            raise Refusal(f"A run is using {folder}. Wait for it, or end it with `feedbench stop {name}`.")


def _overlap(*locations: str) -> bool:
    one, other = (f"{os.path.realpath(each) if backend_of(each).is_mounted else each}/" for each in locations)
    return one.startswith(other) or other.startswith(one)
