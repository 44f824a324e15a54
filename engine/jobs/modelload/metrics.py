"""The figures of a model's loading."""

import msgspec
from msgspec import Struct

from feedbench.engine.jobs.metrics import ReadingMetrics, Row, Status, Table, transfer_rows
from feedbench.engine.jobs.modelload.methods import METHODS
from feedbench.workloads import units


class MethodFigures(Struct, kw_only=True):
    # Until the slowest rank had all its tensors.
    time_to_ready_s: float
    # What all ranks together took, and what their hosts' kernels fetched for that, where they count it.
    read_bytes: int
    read_bytes_per_s: float
    fetched_bytes: int | None
    # What a real loader would need on the fullest host.
    memory_bytes: int


class ModelLoadMetrics(ReadingMetrics, kw_only=True):
    model_bytes: int | None = None
    methods: dict[str, MethodFigures] = msgspec.field(default_factory=dict)
    fastest: str | None = None
    time_to_ready_s: float | None = None
    # With --tensor-parallel: the share of the model that is in tensors which each rank reads whole.
    undivided_percent: float | None = None
    # Of all the methods together.
    read_bytes: int | None = None
    read_bytes_per_s: float | None = None
    wall_s: float | None = None

    def by_name(self) -> dict[str, float | None]:
        names = ("time_to_ready_s", "read_bytes_per_s")
        return {f"{method}_{name}": getattr(each, name) for method, each in self.methods.items() for name in names}

    def rows(self, status: Status) -> list[Row]:
        rows = [("Model", units.size(self.model_bytes))] if self.model_bytes else []
        if self.undivided_percent is not None:
            rows.append(("Not divided", f"{units.percent(self.undivided_percent)} of it, which each rank needs whole"))
        if self.fastest:
            flags = METHODS[self.fastest]
            rows += [("In vLLM", flags.vllm), ("In SGLang", flags.sglang)]
            rows += [("", flags.note)] if flags.note and self.cold_by else []
        return [*rows, *transfer_rows("Read", self.read_bytes), *self.cache_rows()]

    def tables(self) -> dict[str, Table]:
        lines = [
            [
                name,
                units.duration(each.time_to_ready_s),
                units.size(each.read_bytes),
                units.rate(each.read_bytes_per_s),
                units.size(each.fetched_bytes),
                units.size(each.memory_bytes),
            ]
            for name, each in self.methods.items()
        ]
        titles = ["Method", "ready in", "read", "at", "from storage", "needs memory"]
        return ({"Methods": [titles, *lines]} if lines else {}) | super().tables()


METRICS = ModelLoadMetrics
