"""Settle everything that a draft plan leaves open. This runs in the child that may touch the storage."""

import contextlib
import os

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.jobs.preflight import Lookup
from feedbench.engine.planning import cold_reads, direct_io
from feedbench.engine.planning.inspection import Inspection, InspectionRequest
from feedbench.engine.records import runs
from feedbench.engine.storage import backend_of, store_of
from feedbench.engine.storage.sampling import nearest_existing
from feedbench.engine.system import mounts, secrets
from feedbench.workloads import manifest
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import Mounted, OwnPlan


def make_plan(request: InspectionRequest) -> Inspection:
    backend = backend_of(request.plan.folder)
    plan = backend.with_settings(request.plan)
    if not backend.is_mounted and request.purpose != "preview":
        # The answer to a GET tells a missing bucket from a missing object. That to a HEAD does not.
        store_of(plan).load(f"{plan.folder}/{manifest.COMPLETE}", 1)
    if not backend.has_locks and request.purpose in ("run", "dry-run"):
        _refuse_conflicts(plan)
    lookup = Lookup(request.purpose, request.given)
    plan = _with_file_system(jobs.kind_named(plan.job).preflight().settle(plan, lookup), request)
    if backend.has_direct_io and (plan.direct or request.purpose == "doctor") and request.purpose != "preview":
        plan = direct_io.with_alignment(plan)
    plan = cold_reads.settle(plan, lookup)
    return Inspection(plan, lookup.notices, new_files=lookup.new_files, obstacle=lookup.obstacle)


def _with_file_system(plan: OwnPlan, request: InspectionRequest) -> OwnPlan:
    if not backend_of(plan.folder).is_mounted:
        return replace(plan, file_system=backend_of(plan.folder).name, separate_file_systems=True)
    nearest = nearest_existing(plan.data_folder)
    # Of other hosts, this one's mounts say nothing.
    seen = not plan.hosts or bool(request.host) or os.path.exists(plan.folder)
    separate = None
    if plan.results_dir and seen and (not request.host or os.path.exists(os.path.dirname(plan.results_dir))):
        separate = nearest.stat().st_dev != nearest_existing(plan.results_dir).stat().st_dev
    if not seen:
        return replace(plan, separate_file_systems=separate)
    mount = mounts.holding(os.path.realpath(nearest))
    source, *options = (secrets.redact(text, ()) for text in (mount.source, *mount.own_options, *mount.options))
    mounted = Mounted(mount.point, source, tuple(dict.fromkeys(options)))
    return replace(plan, file_system=mount.type, mount=mounted, separate_file_systems=separate)


def _refuse_conflicts(plan: OwnPlan) -> None:
    """Where the storage has no locks, only this user's own runs can be known of."""
    for run in runs.everywhere():
        conflict = None
        with contextlib.suppress(Refusal, OSError):
            conflict = plan.conflict_with(run.plan) if run.is_live() else None
        if conflict:
            raise Refusal(conflict)
