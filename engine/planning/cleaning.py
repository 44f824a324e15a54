"""`clean`: list or remove what feedbench has made in a folder, once nothing is using it."""

import contextlib
import os

from feedbench.engine.jobs import leftovers
from feedbench.engine.jobs.leftovers import Leftover
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.planning import planner
from feedbench.engine.records import runs, sequence
from feedbench.engine.storage import backend_of, store_of
from feedbench.workloads import catalog
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan


def clean(options: RunOptions, remove: bool, notify: Notify) -> list[Leftover]:
    """Return what was there. `options.data_dir` is the folder."""
    folder = (options.data_dir or "").rstrip("/")
    # Any plan on this storage says how to reach it.
    any_job = RunOptions(
        job="datagen",
        model=catalog.models()[0],
        data_dir=folder,
        instance_credentials=options.instance_credentials,
        no_verify_ssl=options.no_verify_ssl,
    )
    try:
        store = store_of(planner.estimate(any_job, notify))
        if backend_of(folder).is_mounted and not store.is_folder(folder):
            raise Refusal(f"{folder or '/'} is not a folder that feedbench can have written in. Check the path.")
        _refuse_if_in_use(folder, options)
        found = leftovers.survey(store, folder)
        if remove:
            leftovers.remove(store, folder)
    except OSError as error:
        raise Refusal(f"Cannot clean {error.filename or folder}: {error.strerror}.") from None
    return found


def _refuse_if_in_use(folder: str, options: RunOptions) -> None:
    """Readers take no lock, and S3 has none. So this user's own runs are looked at too."""
    for run in {run.path: run for run in (*runs.everywhere(), *runs.listed(options.results_dir))}.values():
        live = False
        with contextlib.suppress(Refusal, OSError):
            if isinstance(run.plan, OwnPlan) and _overlap(folder, run.plan.folder):
                live = run.is_live() or bool((record := sequence.of(run)) and record.is_live())
        if live:
            name = sequence.id_of(run) or run.id
            raise Refusal(f"A run is using {folder}. Wait for it, or end it with `feedbench stop {name}`.")


def _overlap(*locations: str) -> bool:
    one, other = (f"{os.path.realpath(each) if backend_of(each).is_mounted else each}/" for each in locations)
    return one.startswith(other) or other.startswith(one)
