"""The settings of a trace's replay."""

import math
import os
from typing import Any

from msgspec import Struct

from feedbench.engine.jobs.kvcache.group import EntryGroup
from feedbench.workloads import params
from feedbench.workloads.kvcache.trace import BLOCK_TOKENS
from feedbench.workloads.units import counted

_LATE_S, _LATE_SHARE = 1, 0.05


class Replaying(Struct, frozen=True, kw_only=True):
    trace: str
    block_bytes: int
    # For each rank. Without one, it is `usual_capacity_bytes`.
    capacity_bytes: int | None
    speed: float
    tensor_parallel: int = 1
    # Preflight finds these: a block's tokens, the trace's requests, and the seconds from its first to its last.
    block_tokens: int = BLOCK_TOKENS
    requests: int = 0
    span_s: float = 0

    def allowed_late_s(self, span_s: float) -> float:
        """Return how late the replay of so much of a trace may end, and still have kept pace."""
        return max(_LATE_S, _LATE_SHARE * span_s / self.speed) if self.speed else math.inf


class ReplayGroup(EntryGroup, frozen=True, kw_only=True):
    job: str = "kvreplay"
    workload: Replaying

    @property
    def title(self) -> str:
        return f"replay of {os.path.basename(self.workload.trace)}, {self.model}, {counted(self.ranks, 'rank')}"

    @property
    def steps(self) -> int:
        return self.ranks * self.workload.requests

    @property
    def reads_overlap(self) -> bool:
        return True

    def entry_name(self, key: int) -> str:
        return f"block_{key:09}.npy"

    def position(self, epoch: int | None, step: int | None, steps: int | None) -> list[str]:
        return [f"request {step or 0:,}" + (f"/{steps:,}" if steps else "")]

    def choices(self) -> dict[str, Any]:
        return super().choices() | params.flatten(self.workload)


GROUP = ReplayGroup
