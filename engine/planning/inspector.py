"""The child that looks at the storage. A request comes on standard input, and the answer goes to standard output."""

import os
import sys

import msgspec
from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.planning import preflight
from feedbench.engine.planning.inspection import Inspection, InspectionRequest, Refused, plan_in
from feedbench.engine.planning.settling import make_plan
from feedbench.engine.storage import backend_of
from feedbench.engine.storage.sampling import nearest_existing
from feedbench.engine.system import linux
from feedbench.workloads.errors import Refusal


def answer(request: InspectionRequest) -> Inspection:
    linux.set_variables(request.environment)
    found = Inspection(request.plan) if request.settled else make_plan(request)
    if request.purpose != "preview":
        found.plan = replace(found.plan, checks=preflight.run_checks(found.plan, found.new_files, request))
    plan = found.plan
    if request.host:
        found.sizes = jobs.kind_named(plan.job).preflight().sample_sizes(plan)
    if not backend_of(plan.folder).is_mounted:
        return found
    nearest = nearest_existing(plan.data_folder)
    room = os.statvfs(nearest)
    found.free_bytes = room.f_bavail * room.f_frsize if room.f_blocks else None
    if request.marker and request.settled:
        found.marker = request.marker if os.path.exists(request.marker) else None
    elif request.marker:
        nearest = nearest_existing(plan.folder)
        try:
            (nearest / request.marker).touch(exist_ok=False)
            found.marker = str(nearest / request.marker)
        except OSError:
            # On a read-only mount, the sample has to do.
            pass
    return found


def main() -> None:
    text = sys.stdin.buffer.read()
    request = replace(msgspec.json.decode(text, type=InspectionRequest), plan=plan_in(text))
    found: Inspection | Refused
    try:
        found = answer(request)
    except Refusal as refusal:
        found = Refused(str(refusal))
    except OSError as error:
        advice = " Check the path." * backend_of(request.plan.folder).is_mounted
        found = Refused(f"Cannot use {error.filename or request.plan.folder}: {error.strerror}.{advice}")
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(found) + b"\n")


main()
