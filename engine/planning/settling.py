"""Settle everything that a draft plan leaves open. This runs in the child that may touch the storage."""

import contextlib
import os
from typing import Any

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.jobs.preflight import Lookup
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import cold_reads, direct_io
from feedbench.engine.planning.inspection import Inspection, InspectionRequest
from feedbench.engine.records import runs
from feedbench.engine.storage.sampling import nearest_existing
from feedbench.engine.storage.target import Mounted
from feedbench.engine.system import mounts, secrets
from feedbench.workloads import manifest
from feedbench.workloads.errors import Refusal


def settle(request: InspectionRequest) -> Inspection[Any]:
    backend = request.group.target.backend
    group = replace(request.group, target=backend.settled(request.group.target))
    if not backend.is_mounted and request.purpose != "preview":
        # The answer to a GET tells a missing bucket from a missing object. That to a HEAD does not.
        group.target.store().load(f"{group.folder}/{manifest.COMPLETE}", 1)
    if not backend.has_locks and request.purpose in ("run", "dry-run"):
        _refuse_conflicts(group)
    lookup = Lookup(request.purpose, request.given)
    group = _with_file_system(jobs.preflight_of(group.job).settle(group, lookup), request)
    if backend.has_direct_io and (group.target.direct or request.purpose == "doctor") and request.purpose != "preview":
        group = direct_io.with_alignment(group)
    group = cold_reads.settle(group, lookup)
    return Inspection(group, lookup.notices, new_files=lookup.new_files, obstacle=lookup.obstacle)


def _with_file_system(group: Group, request: InspectionRequest) -> Group:
    if not group.target.backend.is_mounted:
        return group.with_target(file_system=group.target.backend.name).with_submission(separate_file_systems=True)
    nearest = nearest_existing(group.data_folder)
    # Of other hosts, this one's mounts say nothing.
    seen = not group.placement.hosts or bool(request.host) or os.path.exists(group.folder)
    separate = None
    if (
        group.submission.results_dir
        and seen
        and (not request.host or os.path.exists(os.path.dirname(group.submission.results_dir)))
    ):
        separate = nearest.stat().st_dev != nearest_existing(group.submission.results_dir).stat().st_dev
    group = group.with_submission(separate_file_systems=separate)
    if not seen:
        return group
    mount = mounts.holding(os.path.realpath(nearest))
    source, *options = (secrets.redact(text, ()) for text in (mount.source, *mount.own_options, *mount.options))
    mounted = Mounted(mount.point, source, tuple(dict.fromkeys(options)))
    return group.with_target(file_system=mount.type, mount=mounted)


def _refuse_conflicts(group: Group) -> None:
    """Refuse a clash with one of this user's own runs, which are all that can be known of without locks."""
    for run in runs.everywhere():
        conflict = None
        with contextlib.suppress(Refusal, OSError):
            conflict = next(filter(None, map(group.conflict_with, run.plan.groups)), None) if run.is_live() else None
        if conflict:
            raise Refusal(conflict)
