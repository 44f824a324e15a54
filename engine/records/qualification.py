"""What a qualification was asked, and what it has found so far."""

import msgspec
from msgspec import Struct

from feedbench.engine.jobs.metrics import Metrics, Row, Status
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.workloads import units

NOT_CLOSED = "This is not a CLOSED run, and none of its figures is an MLPerf result."


class Brief(Struct, frozen=True):
    """An interrupted qualification is resumed only by a command with the same brief."""

    data_dir: str
    models: tuple[str, ...]
    hosts: tuple[str, ...]
    time_budget_s: float
    max_size_bytes: int | None
    label: str | None = None
    endpoints: tuple[str, ...] = ()


class ReaderTrial(Struct):
    read_threads: int
    in_flight: float
    read_bytes_per_s: float


class AcceleratorTrial(Struct):
    accelerators: int
    au_percent: float | None
    read_bytes_per_s: float | None
    held: bool


class ModelAnswer(Struct, kw_only=True):
    model: str
    accelerator: str
    # None if it could not be tried.
    max_accelerators: int | None = None
    # How the count was found, or why there is none.
    basis: str = ""
    trials: list[AcceleratorTrial] = []
    # What a CLOSED run of that many would need.
    closed: str | None = None


class QualificationMetrics(Metrics, kw_only=True):
    # The peak, which is the fastest that any of its runs read, and what that run read.
    read_bytes_per_s: float | None = None
    peak_load: str = "of 315 KiB files"
    # Flat out on small files, and the fewest readers per rank that came within a twentieth of that.
    small_file_read_bytes_per_s: float | None = None
    read_threads: int | None = None
    large_file_read_bytes_per_s: float | None = None
    # Of the generation.
    write_bytes_per_s: float | None = None
    checkpoint_write_bytes_per_s: float | None = None
    checkpoint_read_bytes_per_s: float | None = None
    kvcache_read_bytes_per_s: float | None = None
    kvcache_write_bytes_per_s: float | None = None
    # By model.
    max_accelerators: dict[str, int | None] = msgspec.field(default_factory=dict)

    def by_name(self) -> dict[str, float | None]:
        return {f"max_accelerators_{model}": count for model, count in self.max_accelerators.items()}

    def rows(self, status: Status) -> list[Row]:
        rows = []
        readers = f", with {units.counted(self.read_threads, 'reader')} per rank" if self.read_threads else ""
        small, large = self.small_file_read_bytes_per_s, self.large_file_read_bytes_per_s
        if self.read_bytes_per_s:
            rows.append(("Peak read", f"{units.rate(self.read_bytes_per_s)} {self.peak_load}{readers * (not small)}"))
        if small:
            rows.append(("Small files", f"{units.rate(small)} of 315 KiB files{readers}"))
        if large:
            rows.append(("Large files", f"{units.rate(large)} of 4 MiB files"))
        if self.write_bytes_per_s:
            rows.append(("Generation", units.rate(self.write_bytes_per_s)))
        if self.checkpoint_write_bytes_per_s:
            rates = map(units.rate, (self.checkpoint_write_bytes_per_s, self.checkpoint_read_bytes_per_s))
            rows.append(("Checkpoint", "written at {}, and read at {}".format(*rates)))
        if self.kvcache_write_bytes_per_s:
            rates = map(units.rate, (self.kvcache_read_bytes_per_s, self.kvcache_write_bytes_per_s))
            rows.append(
                ("KV cache", "read at {} while written at {}, with smaller entries than CLOSED's".format(*rates))
            )
        return rows


class Qualification(Struct, kw_only=True):
    brief: Brief
    # The most that it may have on the storage at once.
    max_bytes: int
    # It keeps the page cache out by direct I/O. Otherwise its runs evict what they read.
    direct: bool
    # The stages that need not be done again.
    done: list[str] = []
    # How many files each model's dataset has.
    files: dict[str, int] = {}
    ranks: int | None = None
    metrics: QualificationMetrics = msgspec.field(default_factory=QualificationMetrics)
    readers: list[ReaderTrial] = []
    models: list[ModelAnswer] = []
    # What its limit is named from: the flat-out runs that differ in depth and request size, and all the later ones.
    experiments: list[Evidence] = []
    other_loads: list[Evidence] = []
    # What was left out or left behind, and why.
    notes: list[str] = []
