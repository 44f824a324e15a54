"""What the rules ask about. None is "cannot be seen from here", and leaves its rule not checked."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from feedbench.workloads import catalog, params
from feedbench.workloads.checkpoint import Checkpointing
from feedbench.workloads.plan import DatasetPlan, OwnPlan
from feedbench.workloads.workload import Workload


class SeriesRun(Struct):
    """One run of a series."""

    start_s: float
    end_s: float
    samples_per_s: float | None = None
    writes: int = 0
    reads: int = 0


class Unofficial(NamedTuple):
    """What puts a run outside every edition, whatever its parameters are."""

    reason: str
    fix: str


class Facts(Struct, kw_only=True):
    job: Literal["training", "checkpointing"]
    edition: str
    model: str
    accelerator: str | None
    workload: Workload | Checkpointing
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

    @property
    def stock(self) -> Workload | Checkpointing | None:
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


def of_plan(plan: OwnPlan) -> Facts:
    reads = plan.job in ("training", "checkpointing")
    barred = any((check.name, check.outcome) == ("drop-caches", "warning") for check in plan.checks)
    return Facts(
        job="checkpointing" if plan.job == "checkpointing" else "training",
        edition=plan.edition,
        model=plan.model,
        accelerator=plan.accelerator,
        workload=plan.workload,
        other_keys=plan.ignored,
        ranks=plan.ranks if reads else None,
        ranks_per_host=plan.ranks_per_host if reads else None,
        host_count=len(plan.ranks_per_host),
        memory_bytes=plan.memory_bytes or None,
        host_memory_bytes=[host.memory_bytes for host in plan.hosts if host.memory_bytes] or None,
        data_path=plan.folder if reads else None,
        results_path=plan.results_dir,
        separate_file_systems=plan.separate_file_systems if reads else None,
        unofficial=_unofficial(plan),
        caches_cleared=plan.drop_caches and not barred,
    )


def _unofficial(plan: OwnPlan) -> Unofficial | None:
    if plan.cache_dir:
        return Unofficial("reading through a node-local cache cannot be submitted", "Leave --cache-dir out.")
    if isinstance(plan, DatasetPlan) and plan.index:
        return Unofficial("reading from an index cannot be submitted", "Leave --index out.")
    return None
