"""From a draft plan to one that can run: what it leaves open is looked up, and preflight checks it.

The looking is done in a child process with a deadline, so that a hung mount freezes nothing.
"""

from functools import partial
from typing import Any, Generic, cast

from msgspec import Struct

from feedbench.engine.jobs.load import AnyGroup
from feedbench.engine.jobs.preflight import Purpose
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import storage_child

# Those that any job may have. A load adds its own.
COMMON_CHECKS = (
    *("version", "same-data", "mpi", "dataset-size", "c-reads", "space", "inodes"),
    *("cpus", "memory", "descriptors", "processes", "direct-io", "endpoints", "separation", "drop-caches"),
    "cold-reads",
)


class InspectionRequest(Struct, kw_only=True):
    group: Group
    # The keys that were set outright. The others give way to what the dataset says.
    given: list[str] = []
    purpose: Purpose = "run"
    # The host that is asked, of several. Only the first settles the plan; the others check it as it is.
    host: str | None = None
    settled: bool = False
    # The first host makes a file of this name, and the others look for it at this path.
    marker: str | None = None


class Inspection(Struct, Generic[AnyGroup]):
    group: AnyGroup
    notices: list[str] = []
    # None where the file system does not tell.
    free_bytes: int | None = None
    # How many files the plan will make.
    new_files: int = 0
    # In a preview: why the dataset that is there cannot serve this plan.
    obstacle: str | None = None
    # What this host sees of the storage: the marker, and the sizes of a sample of files.
    marker: str | None = None
    sizes: list[int | None] = []


def inspect_storage(request: InspectionRequest) -> Inspection[Any]:
    answer_type = cast(Any, Inspection)[type(request.group)]
    target, how = request.group.target, request.group.placement.launching
    return storage_child.ask(target, partial(_in_the_child, request), answer_type, request.host, how)


def _in_the_child(request: InspectionRequest) -> Inspection[Any]:
    # Only the child has a use for all that this imports.
    from feedbench.engine.planning import inspector

    return inspector.answer(request)
