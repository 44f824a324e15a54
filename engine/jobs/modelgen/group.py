"""The settings of a model's generation."""

from functools import cache
from typing import ClassVar

from feedbench.engine.plan.group import Group
from feedbench.workloads.weights import safetensors
from feedbench.workloads.weights.llama import Llama


class ModelGenGroup(Group, frozen=True, kw_only=True):
    verb: ClassVar[str] = "Write"
    step_title: ClassVar[str] = "Files"
    shares_steps: ClassVar[bool] = True
    needs_shared_storage: ClassVar[bool] = True

    job: str = "modelgen"
    workload: Llama

    @property
    def title(self) -> str:
        return f"{self.model} weights"

    @property
    def reads(self) -> bool:
        return False

    @property
    def steps(self) -> int:
        return len(_names(self.workload))

    @property
    def total_bytes(self) -> int:
        return sum(map(safetensors.data_bytes, self.workload.tensors().values()))

    @property
    def in_use(self) -> str:
        return f"Another run is writing a model to {self.folder}. Wait, or choose another --model-dir."

    def file_path(self, rank: int, file: int) -> str:
        return f"{self.folder}/{_names(self.workload)[file]}"

    def conflict_with(self, other: Group) -> str | None:
        return self.in_use if isinstance(other, ModelGenGroup) and other.folder == self.folder else None


@cache
def _names(model: Llama) -> list[str]:
    return list(model.shards())


GROUP = ModelGenGroup
