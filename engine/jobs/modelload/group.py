"""The settings of a model's loading."""

import math
from typing import Any, ClassVar

from msgspec import Struct

from feedbench.engine.jobs.modelload import methods
from feedbench.engine.plan.group import Group
from feedbench.workloads.units import counted
from feedbench.workloads.weights.slices import Division


class Loading(Struct, frozen=True, kw_only=True):
    # Until preflight has settled them, none stands for all that the storage allows.
    methods: tuple[str, ...]
    tensor_parallel: int


class ModelLoadGroup(Group, frozen=True, kw_only=True):
    verb: ClassVar[str] = "Read"
    step_title: ClassVar[str] = "Done"
    shares_page_cache: ClassVar[bool] = True
    works_in_bursts: ClassVar[bool] = True

    job: str = "modelload"
    workload: Loading
    # Preflight finds the rest. First, the files that a loader would read, in its order, with their sizes.
    files: tuple[tuple[str, int], ...] = ()
    kv_heads: int | None = None
    # The bytes of the tensors that each rank reads whole, and of the largest tensor.
    undivided_bytes: int = 0
    largest_tensor_bytes: int = 0

    @property
    def title(self) -> str:
        return f"loading {self.model}, {counted(self.ranks, 'rank')}"

    @property
    def steps(self) -> int:
        return len(self.workload.methods)

    @property
    def model_bytes(self) -> int:
        return sum(size for _, size in self.files)

    @property
    def division(self) -> Division:
        return Division(self.workload.tensor_parallel, self.kv_heads)

    @property
    def total_bytes(self) -> int:
        return self.ranks * sum(map(self.rank_bytes, self.workload.methods))

    def rank_bytes(self, method: str) -> int:
        """Return about how much one rank reads."""
        whole = {"read": self.model_bytes, "parallel": self.model_bytes, "direct": 0}.get(method, self.undivided_bytes)
        return whole + (self.model_bytes - whole) // self.workload.tensor_parallel

    def memory_bytes(self, method: str) -> int:
        """Return the memory that a real loader needs on the fullest host, besides that of the GPUs."""
        ranks = max(self.placement.ranks_per_host)
        return {
            # Mapped pages can be given up, except those that are being copied.
            "mmap": self.largest_tensor_bytes,
            "prefetch": self.model_bytes,
            # A file's bytes, and the tensors that are made from them.
            "read": ranks * 2 * max(size for _, size in self.files),
            "parallel": ranks * max(self.largest_tensor_bytes, min(self.model_bytes, methods.STREAM_MEMORY_BYTES)),
            "direct": ranks * math.prod(methods.lanes_of(direct=True, mounted=True)),
        }[method]

    def file_path(self, rank: int, file: int) -> str:
        return f"{self.folder}/{self.files[file][0]}"

    def position(self, epoch: int | None, step: int | None, steps: int | None) -> list[str]:
        at = min(step or 0, self.steps - 1)
        which = f"load {(step or 0) + 1}" if self.mixing else f"method {at + 1}/{self.steps}"
        return [f"{which}, {self.workload.methods[at]}"]

    def choices(self) -> dict[str, Any]:
        own = {"methods": " ".join(self.workload.methods), "tensor_parallel": self.workload.tensor_parallel}
        return super().choices() | own | {"folder": self.folder, "ranks": self.ranks}


GROUP = ModelLoadGroup
