"""What a qualification was asked, and what it has found so far."""

import msgspec
from msgspec import Struct

from feedbench.engine.jobs.datasheet.metrics import PointFigures, SoakFigures
from feedbench.engine.jobs.metrics import Metrics, Row, Status
from feedbench.engine.options.requirements import Requirement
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
    # Each as NAME=VALUE.
    requirements: tuple[str, ...] = ()
    soak_s: float | None = None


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


class HostAlone(Struct, kw_only=True):
    host: str
    read_bytes_per_s: float | None
    write_bytes_per_s: float | None
    trials: int = 1
    # It is clearly slower than the others. Then come the ways in which it was seen to differ from them.
    outlier: bool = False
    differences: list[str] = []


class HostsTogether(Struct, kw_only=True):
    hosts: int
    read_bytes_per_s: float | None
    write_bytes_per_s: float | None


class AmountRead(Struct):
    """The rate of reads that went round so much data."""

    data_bytes: int
    read_bytes_per_s: float


class ModelLoading(Struct, kw_only=True):
    model_bytes: int
    fastest: str
    time_to_ready_s: float
    # By method.
    times_s: dict[str, float]


class BesideCheckpoint(Struct, kw_only=True):
    """What training on retinanet lost while checkpoints were written."""

    # None where it read flat out, because the storage feeds no accelerator.
    accelerators: int | None
    slowdown_percent: float
    au_alone_percent: float | None
    au_beside_percent: float | None


class QualificationMetrics(Metrics, kw_only=True):
    # The peak, which is the fastest that any of its runs read, and what that run read.
    read_bytes_per_s: float | None = None
    peak_load: str = "of 315 KiB files"
    # Flat out on small files, and the fewest readers per rank that came within a twentieth of that.
    small_file_read_bytes_per_s: float | None = None
    read_threads: int | None = None
    large_file_read_bytes_per_s: float | None = None
    # The fastest that any of its runs wrote, and what that run wrote. Earlier releases measured only the generation.
    write_bytes_per_s: float | None = None
    peak_write_load: str = "of a dataset"
    generation_write_bytes_per_s: float | None = None
    read_iops: float | None = None
    # In the best of the layouts of folders.
    creates_per_s: float | None = None
    stats_per_s: float | None = None
    listed_per_s: float | None = None
    deletes_per_s: float | None = None
    per_host: list[HostAlone] = msgspec.field(default_factory=list)
    scaling: list[HostsTogether] = msgspec.field(default_factory=list)
    by_amount: list[AmountRead] = msgspec.field(default_factory=list)
    depends_on_amount: bool | None = None
    soak: SoakFigures | None = None
    model_load: ModelLoading | None = None
    beside_checkpoint: BesideCheckpoint | None = None
    checkpoint_write_bytes_per_s: float | None = None
    checkpoint_read_bytes_per_s: float | None = None
    kvcache_read_bytes_per_s: float | None = None
    kvcache_write_bytes_per_s: float | None = None
    # By model.
    max_accelerators: dict[str, int | None] = msgspec.field(default_factory=dict)

    def by_name(self) -> dict[str, float | None]:
        found: dict[str, float | None] = {f"max_accelerators_{name}": n for name, n in self.max_accelerators.items()}
        parts: list[tuple[str, HostAlone | HostsTogether]] = [(f"{each.host} alone", each) for each in self.per_host]
        parts += [(units.counted(each.hosts, "host"), each) for each in self.scaling]
        for name, each in parts if len(self.scaling) > 1 else ():
            found |= {f"{name}: {key}": getattr(each, key) for key in ("read_bytes_per_s", "write_bytes_per_s")}
        if soak := self.soak:
            found |= {"soak_first_bytes_per_s": soak.first_bytes_per_s, "soak_last_bytes_per_s": soak.last_bytes_per_s}
            found |= {"soak_worst_bytes_per_s": soak.worst_bytes_per_s, "soak_pauses": len(soak.pauses)}
        if load := self.model_load:
            found |= {"model_bytes": load.model_bytes, "model_ready_s": load.time_to_ready_s}
        if beside := self.beside_checkpoint:
            found["slowdown_beside_checkpoint_percent"] = beside.slowdown_percent
        return found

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
            rows.append(("Peak write", f"{units.rate(self.write_bytes_per_s)} {self.peak_write_load}"))
        if self.generation_write_bytes_per_s:
            rows.append(("Generation", units.rate(self.generation_write_bytes_per_s)))
        if self.read_iops:
            rows.append(("Random reads", f"{self.read_iops:,.0f} a second, of 4 KiB each"))
        counts = {"creates": self.creates_per_s, "stats": self.stats_per_s, "deletes": self.deletes_per_s}
        if told := [f"{count:,.0f} {name}" for name, count in counts.items() if count]:
            rows.append(("Metadata", f"{', '.join(told)} a second"))
        if self.checkpoint_write_bytes_per_s:
            rates = map(units.rate, (self.checkpoint_write_bytes_per_s, self.checkpoint_read_bytes_per_s))
            rows.append(("Checkpoint", "written at {}, and read at {}".format(*rates)))
        if self.kvcache_write_bytes_per_s:
            rates = map(units.rate, (self.kvcache_read_bytes_per_s, self.kvcache_write_bytes_per_s))
            rows.append(
                ("KV cache", "read at {} while written at {}, with smaller entries than CLOSED's".format(*rates))
            )
        if load := self.model_load:
            took = f"{units.size(load.model_bytes)} on every host in {units.duration(load.time_to_ready_s)}"
            rows.append(("Model load", f"{took}, by the method {load.fastest}"))
        if beside := self.beside_checkpoint:
            text = f"loses {max(0, beside.slowdown_percent):.0f}% of its rate while a checkpoint is written"
            if beside.accelerators:
                alone, then = (units.percent(au, 0) for au in (beside.au_alone_percent, beside.au_beside_percent))
                text += f": the AU of {units.counted(beside.accelerators, 'accelerator')} goes from {alone} to {then}"
            rows.append(("Training", text))
        return [*rows, *(self.soak.rows() if self.soak else ())]


class Qualification(Struct, kw_only=True):
    brief: Brief
    # The most that it may have on the storage at once.
    max_bytes: int
    # It keeps the page cache out by direct I/O. Otherwise its runs evict what they read.
    direct: bool
    # The stages that need not be done again.
    done: list[str] = []
    # How many files each model's dataset has, and the dataset that is on the storage now.
    files: dict[str, int] = {}
    present: str | None = None
    requirements: list[Requirement] = []
    data_sheet: list[PointFigures] = []
    # The commands that repeat a figure, by its name in the report.
    commands: dict[str, list[str]] = {}
    ranks: int | None = None
    metrics: QualificationMetrics = msgspec.field(default_factory=QualificationMetrics)
    readers: list[ReaderTrial] = []
    models: list[ModelAnswer] = []
    # What its limit is named from: the flat-out runs that differ in depth and request size, and all the later ones.
    experiments: list[Evidence] = []
    other_loads: list[Evidence] = []
    # What was left out or left behind, and why.
    notes: list[str] = []
    no_time_for: list[str] = []
