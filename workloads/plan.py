"""A plan holds all that a run will do, and is frozen before it starts. Ranks read no other settings.

Each kind of job has a plan type of its own, in its folder under `engine/jobs`. Other code asks a plan the
questions that are defined here, and never which kind it is.
"""

import re
import shlex
import sys
from typing import Any, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from feedbench.workloads.index import Index, open_index
from feedbench.workloads.layout import Layout
from feedbench.workloads.manifest import Manifest
from feedbench.workloads.rules.facts import Benchmark, Facts, Unofficial
from feedbench.workloads.units import GIB, MIB
from feedbench.workloads.workload import Workload

# A job that chooses its own size takes no more than this, and no more than this share of the free space.
USUAL_MOST_BYTES, USUAL_SHARE_OF_FREE = 100 * GIB, 0.5


class Host(Struct, frozen=True):
    name: str
    ranks: int
    # As preflight measured it.
    memory_bytes: int | None = None


class Launching(Struct, frozen=True):
    """How processes are started on the hosts."""

    kind: Literal["mpich", "openmpi", "slurm"] = "mpich"
    # A site's mpiexec. Without one, MPICH is the embedded one.
    program: str | None = None
    params: tuple[str, ...] = ()
    interface: str | None = None
    # At which other hosts reach this one.
    address: str | None = None


class Mounted(Struct, frozen=True):
    """The mount table's entry for the storage under test."""

    point: str
    source: str
    options: tuple[str, ...]


class Check(Struct, frozen=True):
    """One preflight check, with its numbers."""

    name: str
    outcome: Literal["ok", "warning", "failed", "skipped"]
    detail: str


class Plan(Struct, frozen=True, kw_only=True):
    # The job is somebody else's, and feedbench only observes it.
    watched: ClassVar[bool] = False
    # It is a benchmark, whose result the rules place in a division.
    scored: ClassVar[bool] = False
    # Its ranks emulate accelerators, so it has an accelerator utilisation.
    has_au: ClassVar[bool] = False
    # Its ranks divide the steps between them. Otherwise each rank takes every step.
    shares_steps: ClassVar[bool] = False
    # The titles of the throughput graph and of the column of steps.
    verb: ClassVar[str] = "I/O"
    step_title: ClassVar[str] = "Step"

    # Part of the stored format, which groups the jobs whose plans have the same fields.
    kind: str
    job: str
    version: int = 1
    # The user's own words for this run.
    label: str | None = None
    # Stop after this long with no progress. 0 is never.
    stall_timeout_s: float = 0
    # Empty for this host alone.
    hosts: tuple[Host, ...] = ()
    launching: Launching = Launching()
    # A node-local cache: ours in training, and the job's own under `watch`.
    cache_dir: str | None = None
    cache_bytes: int | None = None

    @property
    def title(self) -> str:
        return self.job

    @property
    def id_part(self) -> str:
        """The part of a run's id that names the workload."""
        return self.job

    @property
    def steps(self) -> int | None:
        return None

    @property
    def step_s(self) -> float:
        """How long a rank is meant to go without any sign of progress."""
        return 0

    @property
    def au_threshold_percent(self) -> float | None:
        return None

    @property
    def demanded_bytes_per_s(self) -> float | None:
        """What all ranks together would read if no step ever waited."""
        return None

    @property
    def uses_torch(self) -> bool:
        return False

    def position(self, epoch: int | None, step: int | None, steps: int | None) -> list[str]:
        """Say how far a run has come, as in "epoch 2" and "step 40/100"."""
        unit = "file" if self.shares_steps else "step"
        counted = [] if step is None else [f"{unit} {step:,}" + (f"/{steps:,}" if steps else "")]
        return [f"epoch {epoch}", *counted] if epoch else counted

    def facts(self) -> Facts | None:
        """Return what the rules ask about, or None if no rules apply to this job."""
        return None


class WatchPlan(Plan, frozen=True, kw_only=True):
    """Somebody else's job: one that we start for them, or one that is already running."""

    watched: ClassVar[bool] = True

    kind: str = "watch"
    job: str = "watch"
    # Its secrets are blanked, so it is for showing only.
    command: tuple[str, ...]
    pid: int | None = None
    adds_environment: bool = True
    # How long a job that shows no sign of a fault may make no progress before that is critical.
    quiet_limit_s: float = 60
    # If the job is mlpstorage: the folder of its results, and whether a run that succeeds leaves a summary there.
    official_results: str | None = None
    leaves_summary: bool = False
    step_pattern: str | None = None
    # What the watcher has no right to see, as sentences.
    unseen: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"watch {f'pid {self.pid}: ' if self.pid else ''}{shlex.join(self.command)}"

    @property
    def id_part(self) -> str:
        return "watch-" + re.sub(r"[^A-Za-z0-9_.]+", "_", self.command[0].rpartition("/")[2])[:24]


class OwnPlan(Plan, frozen=True, kw_only=True):
    """A job that feedbench's own ranks run."""

    # Hosts that each have storage of their own at the path would spoil the work.
    needs_shared_storage: ClassVar[bool] = False

    model: str
    accelerator: str | None = None
    # A struct of the settings that --params can change.
    workload: Any
    edition: str
    ranks: int
    # A path or an s3:// URL. It holds train/, or one folder for each checkpoint.
    folder: str
    # The options that were set, as a saved plan writes them.
    options: dict[str, str] = {}
    # The division that was asked for.
    mode: Literal["closed", "open", "whatif"] | None = None
    # It goes ahead although it may not fit that division.
    allows_invalid: bool = False
    system_name: str | None = None
    # Overrides that mean nothing to us, but count under the rules.
    ignored: dict[str, str] = {}
    drop_caches: bool = False
    drop_caches_timeout_s: float = 30
    # Each file is evicted from the page cache before it is read.
    evicts: bool = False
    # The load is a buffered one, but its reads are made with direct I/O, because eviction would not keep them cold.
    bypasses_cache: bool = False
    # What the sizing rule counts: the larger of the declared and the measured, over all hosts.
    memory_bytes: int = 0
    declared_host_bytes: int | None = None
    # How many bytes will be written, less what is there already.
    lacking_bytes: int | None = None
    # Keys whatever was asked to be random.
    random_seed: int = 0
    # The type that the mount table gives for the storage under test.
    file_system: str | None = None
    mount: Mounted | None = None
    results_dir: str | None = None
    separate_file_systems: bool | None = None
    skipped_checks: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    # Shared by the runs that one command starts, and whether those are the rules' series.
    sequence: str | None = None
    series: bool = False
    # Without keys in the environment, ask the cloud instance's metadata service for some.
    instance_credentials: bool = False
    # Of an object store: its servers, over which the ranks are spread, and the proxy that requests go through.
    endpoints: tuple[str, ...] = ()
    proxy: str | None = None
    verifies_tls: bool = True
    # What direct I/O must be aligned to, as the storage told preflight.
    direct_alignment: int = 4096
    # Whether a large buffered read may be scattered over one small buffer.
    scatters: bool = True

    @property
    def direct(self) -> bool:
        """Whether the load itself is direct I/O, as the user asked."""
        return False

    @property
    def reads(self) -> bool:
        """Whether the job reads from the storage at all."""
        return True

    @property
    def reads_overlap(self) -> bool:
        """Whether its readers often have the same bytes at once, so that the page cache would answer all but one."""
        return False

    @property
    def reads_direct(self) -> bool:
        return self.direct or self.bypasses_cache

    @property
    def follows_rules(self) -> bool:
        """Whether the load has to be exactly the rules' own."""
        return self.mode in ("closed", "open")

    @property
    def removes_its_files(self) -> bool:
        """Whether the ranks remove what they wrote, also after a stop."""
        return False

    @property
    def request_bytes(self) -> int:
        """The size of the largest request."""
        return 4 * MIB

    @property
    def total_bytes(self) -> int | None:
        """The bytes that the whole job moves. Without them, its progress is counted in steps."""
        return None

    @property
    def planned_s(self) -> float | None:
        """How long the job lasts, if the clock ends it and not its work."""
        return None

    def planned_after_s(self, epoch: int | None) -> float:
        """The part of `planned_s` that is still to come, however late this epoch ends."""
        return 0

    @property
    def ranks_per_host(self) -> list[int]:
        return [host.ranks for host in self.hosts] or [self.ranks]

    @property
    def data_folder(self) -> str:
        """Where the files that are measured lie. It can be a mount of its own, or a link to one."""
        return self.folder

    @property
    def given_folder(self) -> str:
        """As a flag would give it."""
        return self.folder.removesuffix(f"/{self.model}") or "/"

    def distinct_bytes(self, read_bytes: int) -> float:
        """Of so many bytes read, how many go by before any is read again. It is 0 where that may happen at once."""
        return 0

    def ranks_of(self, host: str) -> range:
        first = 0
        for each in self.hosts:
            if each.name == host:
                return range(first, first + each.ranks)
            first += each.ranks
        return range(self.ranks)

    def file_path(self, rank: int, file: int) -> str:
        """Name the file that a rank's counters know by this number."""
        return self.folder

    def choices(self) -> dict[str, Any]:
        """Return the choices that change the load, and that no rule or workload has a key for."""
        cache = {"cache_dir": self.cache_dir, "cache_bytes": self.cache_bytes}
        return {"drop_caches": self.drop_caches, **cache, "launcher": self.launching.kind, "scatter": self.scatters}

    def conflict_with(self, other: Plan) -> str | None:
        """Say why this job cannot run beside the other, if it cannot."""
        return None

    def _facts_under(self, rules: Benchmark) -> Facts:
        barred = any((check.name, check.outcome) == ("drop-caches", "warning") for check in self.checks)
        cached = Unofficial("reading through a node-local cache cannot be submitted", "Leave --cache-dir out.")
        return Facts(
            job=rules,
            edition=self.edition,
            model=self.model,
            accelerator=self.accelerator,
            workload=self.workload,
            other_keys=self.ignored,
            ranks=self.ranks if self.scored else None,
            ranks_per_host=self.ranks_per_host if self.scored else None,
            host_count=len(self.ranks_per_host),
            memory_bytes=self.memory_bytes or None,
            host_memory_bytes=[host.memory_bytes for host in self.hosts if host.memory_bytes] or None,
            data_path=self.folder if self.scored else None,
            results_path=self.results_dir,
            separate_file_systems=self.separate_file_systems if self.scored else None,
            unofficial=cached if self.cache_dir else None,
            caches_cleared=self.drop_caches and not barred,
        )


class DatasetPlan(OwnPlan, frozen=True, kw_only=True):
    """A job on a training dataset. Unless it says otherwise, its ranks go through the files once between them."""

    shares_steps: ClassVar[bool] = True
    verb: ClassVar[str] = "Read"
    step_title: ClassVar[str] = "Files"

    kind: str = "dataset"
    accelerator: str
    workload: Workload
    # None for a dataset that feedbench did not generate.
    manifest: Manifest | None = None
    # The padding of the index in that dataset's names.
    name_digits: int = 0
    # The size of the files that the job goes through. An estimate if they are many and differ.
    dataset_bytes: int | None = None
    # The file that `training scan` wrote. With it, `folder` is the tree's root, and a "file" is an entry.
    index: str | None = None
    loader: Literal["threads", "torch"] = "threads"
    io_engine: Literal["auto", "io_uring", "threads", "python"] = "auto"
    # Measured only for a cache, and then on a sample.
    largest_file_bytes: int = 0
    # For datagen: the folder has a manifest already, so any file may be there.
    resumes: bool = False
    # For training: one epoch of this length, which goes round the dataset as often as it needs to.
    duration_s: float | None = None
    # For training: there is no compute time, and so no AU.
    flat_out: bool = False

    @property
    def title(self) -> str:
        return f"{self.model} {self.job}"

    @property
    def id_part(self) -> str:
        return f"{self.model}-{self.job}"

    @property
    def steps(self) -> int | None:
        return self.workload.dataset.num_files_train

    @property
    def planned_s(self) -> float | None:
        return self.duration_s

    @property
    def total_bytes(self) -> int | None:
        return self.dataset_bytes or 0

    @property
    def data_folder(self) -> str:
        return self.folder if self.index else self.layout.train

    @property
    def direct(self) -> bool:
        return self.workload.reader.odirect

    @property
    def request_bytes(self) -> int:
        return self.workload.reader.transfer_size

    @property
    def uses_torch(self) -> bool:
        return self.loader == "torch"

    def file_path(self, rank: int, file: int) -> str:
        return self.names.path(file)

    @property
    def names(self) -> Layout | Index:
        return open_index(self.index, self.folder) if self.index else self.layout

    @property
    def layout(self) -> Layout:
        return Layout(self.folder, self.workload.dataset, self.name_digits)

    @property
    def steps_per_epoch(self) -> int:
        dataset, cap = self.workload.dataset, self.workload.train.total_training_steps
        samples = dataset.num_files_train * dataset.num_samples_per_file
        if dataset.format == "ofrecord":
            # A part is read from its start, so no two ranks can share one.
            samples -= dataset.num_files_train % self.ranks * dataset.num_samples_per_file
        steps = samples // self.workload.reader.batch_size // self.ranks
        return min(steps, cap) if cap > 0 else steps

    @property
    def most_steps(self) -> int:
        """The steps of an epoch, unless the clock ends it sooner."""
        cap = self.workload.train.total_training_steps
        return (cap if cap > 0 else sys.maxsize) if self.duration_s else self.steps_per_epoch

    def distinct_bytes(self, read_bytes: int) -> float:
        dataset, passes = self.workload.dataset, self.workload.train.epochs if self.has_au else 1
        return min(read_bytes / passes, dataset.num_files_train * dataset.num_samples_per_file * dataset.record_bytes)

    def shuffle_seed(self, epoch: int) -> int | None:
        """The key of an epoch's file order, or None for the order of the names."""
        reader, train = self.workload.reader, self.workload.train
        modes = {reader.file_shuffle}
        if self.workload.dataset.num_samples_per_file == 1:
            modes.add(reader.sample_shuffle)
        if modes == {"off"}:
            return None
        return (self.random_seed if "random" in modes else train.seed) + epoch * train.seed_change_epoch

    def choices(self) -> dict[str, Any]:
        own = {"loader": self.loader, "index": self.index, "io_engine": self.io_engine, "duration_s": self.duration_s}
        return super().choices() | own

    def facts(self) -> Facts:
        facts = self._facts_under("training")
        unofficial = (
            (self.index, Unofficial("reading from an index cannot be submitted", "Leave --index out.")),
            (self.duration_s, Unofficial("a run that the clock ends cannot be submitted", "Leave --duration out.")),
        )
        return replace(facts, unofficial=facts.unofficial or next((why for given, why in unofficial if given), None))
