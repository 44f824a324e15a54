"""What the rules ask about. None is "cannot be seen from here", and leaves its rule not checked."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from feedbench.workloads import catalog, params
from feedbench.workloads.checkpoint import Checkpointing
from feedbench.workloads.kvcache.settings import KvWorkload
from feedbench.workloads.workload import Workload

Benchmark = Literal["training", "checkpointing", "kvcache"]


class SeriesRun(Struct):
    """One run of a series."""

    start_s: float
    end_s: float
    samples_per_s: float | None = None
    writes: int = 0
    reads: int = 0
    # When the command that made it began and ended, where that is known apart from the run's own times.
    invoked_s: float | None = None
    returned_s: float | None = None


class Unofficial(NamedTuple):
    """What puts a run outside every edition, whatever its parameters are."""

    reason: str
    fix: str


class Facts(Struct, kw_only=True):
    job: Benchmark
    edition: str
    model: str
    accelerator: str | None
    workload: Workload | Checkpointing | KvWorkload
    # Overrides that are not part of `workload`.
    other_keys: dict[str, str] = {}
    # None where only the dataset is in question, as in datagen.
    ranks: int | None
    ranks_per_host: list[int] | None = None
    host_count: int = 1
    memory_bytes: int | None = None
    host_memory_bytes: list[int] | None = None
    data_path: str | None = None
    results_path: str | None = None
    separate_file_systems: bool | None = None
    caches_cleared: bool | None = None
    au_percent: float | None = None
    series: list[SeriesRun] | None = None
    # Direct I/O was asked for with reader.odirect in mlpstorage's --params, and not with its flag.
    odirect_parameter: bool = False
    unofficial: Unofficial | None = None
    # Of a KV cache run: whether it made the idle waits, and whether `workload` is more than the defaults assumed.
    rests: bool = True
    settings_known: bool = True

    @property
    def stock(self) -> Workload | Checkpointing | KvWorkload | None:
        if self.job == "kvcache":
            # Its settings are all flags, so none of them is a changed parameter.
            return self.workload
        if self.job == "checkpointing":
            return catalog.checkpointing(self.model) if self.model in catalog.checkpoint_models() else None
        known = self.model in catalog.models() and {self.accelerator, "any"} & set(catalog.accelerators(self.model))
        return catalog.workload(self.model, self.accelerator) if known and self.accelerator else None

    @property
    def changes(self) -> dict[str, Any]:
        """What differs from the official workload, less what only describes the dataset on disk."""
        changed = params.differences(stock, self.workload) if (stock := self.stock) else {}
        changed.pop("dataset.num_files_generated", None)
        if isinstance(self.workload, Workload) and self.workload.dataset.parquet.columns:
            changed.pop("dataset.record_length_bytes", None)
        return changed | {key: text for key, text in self.other_keys.items() if not key.startswith("workflow")}
