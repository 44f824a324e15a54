"""A job's own part of preflight: what it looks up on the storage, what it checks, and what its ranks take."""

from collections.abc import Callable
from typing import Generic, Literal, NamedTuple

from msgspec import Struct

from feedbench.engine.jobs.load import AnyGroup
from feedbench.engine.storage.base import Store
from feedbench.workloads.units import MIB

CheckOutcome = tuple[Literal["ok", "warning", "failed"], str]
# preview: only the plan is wanted, so nothing on the storage is an obstacle and no check is made.
# dry-run: as a run, except that the dataset need not be there yet. doctor: try more, and take longer.
Purpose = Literal["run", "dry-run", "preview", "doctor"]
# What one rank takes before its buffers, and what a request takes where the workload does not say.
RANK_BYTES, REQUEST_BYTES = 40 * MIB, 4 * MIB


class Lookup(Struct):
    """What `Preflight.settle` is asked, and what it finds besides the plan."""

    purpose: Purpose
    # The dotted keys that were set outright. The others give way to what the storage holds.
    given: list[str]
    notices: list[str] = []
    # How many files and folders the job will make.
    new_files: int = 0
    # In a preview: why what is on the storage cannot serve this plan.
    obstacle: str | None = None


class Footprint(NamedTuple):
    """What one rank takes."""

    threads: int = 1
    memory_bytes: float = RANK_BYTES + REQUEST_BYTES
    # The threads and processes that it is certain to start.
    tasks: int = 0


class Made(NamedTuple):
    """Something that a job has left on the storage."""

    # Such as "dataset".
    what: str
    folder: str
    # The folders that it makes below that one, besides those that hold its files.
    empty_folders: tuple[str, ...] = ()


class Preflight(Generic[AnyGroup]):
    """Only `assumed` and `footprint` are called outside the child process that may touch the storage."""

    def settle(self, group: AnyGroup, lookup: Lookup) -> AnyGroup:
        """Fill in what a draft leaves open, or refuse it."""
        return group

    def assumed(self, group: AnyGroup) -> AnyGroup:
        """Fill in a draft by arithmetic alone, as if the storage were empty."""
        return group

    def checks(self, group: AnyGroup, ranks: int, purpose: Purpose) -> dict[str, Callable[[], CheckOutcome]]:
        """Return the job's own checks, for a host that has this many ranks."""
        return {}

    def footprint(self, group: AnyGroup) -> Footprint:
        return Footprint()

    def lacks_data(self, group: AnyGroup) -> bool:
        """Say whether what the job reads has yet to be generated."""
        return False

    def owner_of(self, path: str, store: Store) -> Made | None:
        """Say what a file is part of, if a job of this kind made it. A name alone is never enough."""
        return None

    def sample_sizes(self, group: AnyGroup) -> list[int | None]:
        """Return the sizes of a few files, by which hosts can tell whether they see the same data."""
        return []


def compiled_reads() -> CheckOutcome:
    from feedbench.engine.io import HAS_C_ENGINE

    if HAS_C_ENGINE:
        return "ok", "the compiled I/O engine is there"
    return "warning", "requests will take more CPU. Install a C compiler and Python's headers, and then feedbench again"
