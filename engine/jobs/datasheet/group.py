"""The settings of a data sheet's run."""

from typing import Any, ClassVar

from msgspec import Struct

from feedbench.engine.jobs.datasheet.points import Point
from feedbench.engine.plan.group import Group
from feedbench.engine.system import mounts
from feedbench.workloads.units import MIB, counted

FOLDER_STEM, MARKER, MARK = "feedbench-datasheet-", "made-by", b"feedbench datasheet\n"
# Empty files get this share of the room, at about what a name and an inode take.
_FILES_SHARE, _EMPTY_FILE_BYTES = 0.1, 256
# mdtest is usually given fewer, and they all have to be deleted again.
MOST_EMPTY_FILES = 100_000


class Sheet(Struct, frozen=True, kw_only=True):
    points: tuple[Point, ...]
    trials: int
    trial_s: float
    # The data is written until it has this size or has taken this long. Preflight settles a size of 0.
    data_bytes: int
    layout_s: float
    time_limit_s: float | None = None
    # Of each rank. Preflight lowers it where inodes are scarce.
    most_empty_files: int = MOST_EMPTY_FILES


class SheetGroup(Group, frozen=True, kw_only=True):
    step_title: ClassVar[str] = "Done"
    needs_shared_storage: ClassVar[bool] = True

    job: str = "datasheet"
    workload: Sheet

    @property
    def title(self) -> str:
        return f"{'soak' if self.soaks else 'data sheet'}, {counted(self.ranks, 'rank')}"

    @property
    def soaks(self) -> bool:
        return self.workload.points[0].operation == "soak"

    @property
    def steps(self) -> int:
        return len(self.workload.points) * self.workload.trials

    @property
    def planned_s(self) -> float | None:
        return self.workload.trial_s + self.workload.layout_s if self.soaks else None

    @property
    def reads(self) -> bool:
        """True of writes too, so that they use direct I/O whatever the other points are."""
        return bool(self.request_bytes)

    @property
    def reads_overlap(self) -> bool:
        return True

    @property
    def removes_its_files(self) -> bool:
        return True

    @property
    def request_bytes(self) -> int:
        return max(point.request_bytes for point in self.workload.points)

    @property
    def stripe_bytes(self) -> int:
        """The unit in which the data is laid out. A soak's is its request, so that it replaces whole objects."""
        return self.request_bytes if self.soaks else max(MIB, self.request_bytes)

    @property
    def most_stripes(self) -> int:
        """How many stripes a rank has room for."""
        room = rank_room_bytes(self.workload.data_bytes, self.ranks, self.target.backend.is_mounted)
        return room // self.stripe_bytes if self.request_bytes else 0

    @property
    def most_empty_files(self) -> int:
        fitting = int(_FILES_SHARE * self.workload.data_bytes / self.ranks / _EMPTY_FILE_BYTES)
        return max(1, min(self.workload.most_empty_files, fitting))

    @property
    def has_server(self) -> bool:
        """Whether the client may have a cache of attributes that is not the file system's own."""
        local = (*mounts.ON_A_DEVICE, *mounts.IN_MEMORY, "overlay", "zfs")
        return self.target.backend.is_mounted and self.target.file_system not in local

    @property
    def own_folder(self) -> str:
        return f"{self.folder.rstrip('/')}/{FOLDER_STEM}{self.random_seed:012x}"

    def ranks_in(self, point: Point) -> range:
        if point.host:
            return self.placement.ranks_of(point.host)
        return range(1 if point.idle else sum(self.placement.ranks_per_host[: point.hosts or None]))

    def crosses_hosts(self, point: Point) -> bool:
        """Say whether each rank that takes part can stat the files that another host made."""
        taking_part = self.placement.ranks_per_host[: point.hosts or None]
        return (
            not point.host
            and 2 * max(taking_part) <= sum(taking_part)
            and max(taking_part) == max(self.placement.ranks_per_host)
        )

    def file_path(self, rank: int, file: int) -> str:
        return self.own_folder if file < 0 else f"{self.own_folder}/data/{rank}-{file}"

    def position(self, epoch: int | None, step: int | None, steps: int | None) -> list[str]:
        if not epoch:
            return ["laying out the data" if self.request_bytes else "starting"]
        point = self.workload.points[min(step or 0, self.steps - 1) % len(self.workload.points)]
        return [str(point) if self.soaks else f"trial {epoch}/{self.workload.trials}, {point}"]

    def choices(self) -> dict[str, Any]:
        sheet = self.workload
        own = {"points": " ".join(map(str, sheet.points)), "trials": sheet.trials, "trial_s": sheet.trial_s}
        return super().choices() | own | {"folder": self.folder, "ranks": self.ranks}


def rank_room_bytes(data_bytes: int, ranks: int, mounted: bool) -> int:
    """Return the most data that one rank may lay out. An object store needs as much again for its write trials."""
    return int((1 - _FILES_SHARE) * data_bytes / ranks / (1 if mounted else 2))


GROUP = SheetGroup
