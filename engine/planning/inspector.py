"""Settle a group, check it, and say what this host sees of its storage. This runs in a child with a deadline."""

import os
from typing import Any

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.planning import preflight, settling
from feedbench.engine.planning.inspection import Inspection, InspectionRequest
from feedbench.engine.storage.sampling import nearest_existing


def answer(request: InspectionRequest) -> Inspection[Any]:
    found = Inspection(request.group) if request.settled else settling.settle(request)
    if request.purpose != "preview":
        found.group = replace(found.group, checks=preflight.run_checks(found.group, found.new_files, request))
    group = found.group
    if request.host:
        found.sizes = jobs.preflight_of(group.job).sample_sizes(group)
    if not group.target.backend.is_mounted:
        return found
    nearest = nearest_existing(group.data_folder)
    room = os.statvfs(nearest)
    found.free_bytes = room.f_bavail * room.f_frsize if room.f_blocks else None
    if request.marker and request.settled:
        found.marker = request.marker if os.path.exists(request.marker) else None
    elif request.marker:
        nearest = nearest_existing(group.folder)
        try:
            (nearest / request.marker).touch(exist_ok=False)
            found.marker = str(nearest / request.marker)
        except OSError:
            # On a read-only mount, the sample has to do.
            pass
    return found
