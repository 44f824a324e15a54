"""The settings of a checkpointing run."""

from typing import Any, ClassVar

from feedbench.engine.plan.group import Group
from feedbench.workloads.checkpoint import Checkpointing, Sharding
from feedbench.workloads.rules.facts import Facts
from feedbench.workloads.units import counted


class CheckpointGroup(Group, frozen=True, kw_only=True):
    scored: ClassVar[bool] = True
    step_title: ClassVar[str] = "Done"
    works_in_bursts: ClassVar[bool] = True

    job: str = "checkpointing"
    workload: Checkpointing

    @property
    def title(self) -> str:
        return f"{self.model} checkpoints, {counted(self.ranks, 'rank')}{' (subset)' * self.sharding.subset}"

    @property
    def id_part(self) -> str:
        return self.model

    @property
    def writes(self) -> bool:
        return self.workload.checkpoint.num_checkpoints_write > 0

    @property
    def reads(self) -> bool:
        return self.workload.checkpoint.num_checkpoints_read > 0

    @property
    def sharding(self) -> Sharding:
        return Sharding(self.workload, self.ranks)

    @property
    def steps(self) -> int:
        return self.workload.checkpoint.num_checkpoints_write + self.workload.checkpoint.num_checkpoints_read

    @property
    def step_s(self) -> float:
        return self.workload.checkpoint.time_between_checkpoints

    @property
    def total_bytes(self) -> int:
        return self.steps * self.sharding.checkpoint_bytes

    def distinct_bytes(self, read_bytes: int) -> float:
        return read_bytes

    def paths(self, rank: int, number: int) -> list[tuple[str, int]]:
        """Return a rank's files in checkpoint `number`, counted from 1, and their sizes."""
        return [(f"{self.folder}/global_epoch1_step{number}/{name}", size) for name, size in self.sharding.files(rank)]

    def name_of(self, path: str) -> str:
        return path.removeprefix(f"{self.folder}/")

    def file_path(self, rank: int, file: int) -> str:
        """Name a file. `file` counts through this rank's files in all checkpoints, from 0."""
        number, nth = divmod(file, len(self.sharding.files(rank)))
        return self.paths(rank, number + 1)[nth][0]

    def position(self, epoch: int | None, step: int | None, steps: int | None) -> list[str]:
        if step is None:
            return []
        writes = self.workload.checkpoint.num_checkpoints_write
        begun = step % self.steps + 1 if self.mixing else min(step + 1, self.steps)
        return [f"write {begun}/{writes}" if begun <= writes else f"read {begun - writes}/{self.steps - writes}"]

    def choices(self) -> dict[str, Any]:
        return super().choices() | {"direct": self.target.direct}

    def conflict_with(self, other: Group) -> str | None:
        clash = isinstance(other, CheckpointGroup) and other.folder == self.folder and (self.writes or other.writes)
        return self.in_use if clash else None

    @property
    def in_use(self) -> str:
        return f"Another run is using the checkpoints in {self.folder}. Wait, or choose another --checkpoint-folder."

    def facts(self) -> Facts:
        return self._facts_under("checkpointing")


GROUP = CheckpointGroup
