"""The plan: all that a run will do, frozen before it starts. Ranks get this and read no other settings."""

import re
import shlex
from typing import Literal

from msgspec import Struct

from feedbench.workloads.checkpoint import Checkpointing, Sharding
from feedbench.workloads.index import Index, open_index
from feedbench.workloads.layout import Layout, is_url
from feedbench.workloads.manifest import Manifest
from feedbench.workloads.units import counted
from feedbench.workloads.workload import Workload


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


class _Plan(Struct, frozen=True, kw_only=True, tag_field="kind"):
    version: int = 1
    # Stop after this long with no progress. 0 is never.
    stall_timeout_s: float = 0
    # Empty for this host alone.
    hosts: tuple[Host, ...] = ()
    launching: Launching = Launching()
    # A node-local cache: ours in training, and the job's own under `watch`.
    cache_dir: str | None = None
    cache_bytes: int | None = None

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


class WatchPlan(_Plan, frozen=True, kw_only=True, tag="watch"):
    """Somebody else's job: one that we start for them, or one that is already running."""

    job: Literal["watch"] = "watch"
    # With secrets blanked, so it is for showing only.
    command: tuple[str, ...]
    pid: int | None = None
    adds_environment: bool = True

    @property
    def title(self) -> str:
        return f"watch {f'pid {self.pid}: ' if self.pid else ''}{shlex.join(self.command)}"

    @property
    def label(self) -> str:
        return "watch-" + re.sub(r"[^A-Za-z0-9_.]+", "_", self.command[0].rpartition("/")[2])[:24]


class Check(Struct, frozen=True):
    """One preflight check, with its numbers."""

    name: str
    outcome: Literal["ok", "warning", "failed", "skipped"]
    detail: str


class _OwnPlan(_Plan, frozen=True, kw_only=True):
    model: str
    edition: str
    ranks: int
    # A path or an s3:// URL. It holds train/, or one folder for each checkpoint.
    folder: str
    # The division that was asked for.
    mode: Literal["closed", "open", "whatif"] | None = None
    # It goes ahead although it may not fit that division.
    allows_invalid: bool = False
    system_name: str | None = None
    # Overrides that mean nothing to us, but count under the rules.
    ignored: dict[str, str] = {}
    drop_caches: bool = False
    drop_caches_timeout_s: float = 30
    # What the sizing rule counts: the larger of the declared and the measured, over all hosts.
    memory_bytes: int = 0
    declared_host_bytes: int | None = None
    # How many bytes will be written, less what is there already.
    lacking_bytes: int | None = None
    # Keys whatever was asked to be random.
    random_seed: int = 0
    # The type that the mount table gives for the storage under test.
    file_system: str | None = None
    results_dir: str | None = None
    separate_file_systems: bool | None = None
    skipped_checks: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    # Shared by the runs that one command starts, and whether those are the rules' series.
    sequence: str | None = None
    series: bool = False
    # Without keys in the environment, ask the cloud instance's metadata service for some.
    instance_credentials: bool = False

    @property
    def ranks_per_host(self) -> list[int]:
        return [host.ranks for host in self.hosts] or [self.ranks]

    @property
    def on_objects(self) -> bool:
        return is_url(self.folder)

    @property
    def data_folder(self) -> str:
        """Where the files that are measured lie. It can be a mount of its own, or a link to one."""
        return self.folder

    @property
    def given_folder(self) -> str:
        """As a flag would give it."""
        return self.folder.removesuffix(f"/{self.model}") or "/"

    def ranks_of(self, host: str) -> range:
        first = 0
        for each in self.hosts:
            if each.name == host:
                return range(first, first + each.ranks)
            first += each.ranks
        return range(self.ranks)


class CheckpointPlan(_OwnPlan, frozen=True, kw_only=True, tag="checkpoint"):
    job: Literal["checkpointing"] = "checkpointing"
    workload: Checkpointing
    direct: bool = False
    accelerator: str | None = None

    @property
    def title(self) -> str:
        return f"{self.model} checkpoints, {counted(self.ranks, 'rank')}{' (subset)' * self.sharding.subset}"

    @property
    def label(self) -> str:
        return self.model

    @property
    def writes(self) -> bool:
        return self.workload.checkpoint.num_checkpoints_write > 0

    @property
    def sharding(self) -> Sharding:
        return Sharding(self.workload, self.ranks)

    @property
    def steps(self) -> int:
        return self.workload.checkpoint.num_checkpoints_write + self.workload.checkpoint.num_checkpoints_read

    @property
    def step_s(self) -> float:
        return self.workload.checkpoint.time_between_checkpoints

    def paths(self, rank: int, number: int) -> list[tuple[str, int]]:
        """A rank's files in checkpoint `number`, counted from 1, and their sizes."""
        return [(f"{self.folder}/global_epoch1_step{number}/{name}", size) for name, size in self.sharding.files(rank)]

    def file_path(self, rank: int, file: int) -> str:
        """`file` counts through this rank's files in all checkpoints, from 0."""
        number, nth = divmod(file, len(self.sharding.files(rank)))
        return self.paths(rank, number + 1)[nth][0]


class DatasetPlan(_OwnPlan, frozen=True, kw_only=True, tag="dataset"):
    job: Literal["training", "datagen", "verify"]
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
    # Measured only for a cache, and then on a sample.
    largest_file_bytes: int = 0
    # For datagen: the folder has a manifest already, so any file may be there.
    resumes: bool = False

    @property
    def data_folder(self) -> str:
        return self.folder if self.index else self.layout.train

    @property
    def direct(self) -> bool:
        return self.workload.reader.odirect

    @property
    def uses_torch(self) -> bool:
        return self.loader == "torch"

    def file_path(self, rank: int, file: int) -> str:
        return self.names.path(file)

    @property
    def names(self) -> Layout | Index:
        return open_index(self.index, self.folder) if self.index else self.layout

    @property
    def title(self) -> str:
        if self.job == "training":
            return f"{self.model} on {self.ranks} x {self.accelerator}"
        return f"{self.model} {self.job}"

    @property
    def label(self) -> str:
        """The workload, as part of a run's id."""
        return f"{self.model}-{self.accelerator if self.job == 'training' else self.job}"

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
    def steps(self) -> int:
        """A training rank's steps over all epochs, or else the files of all ranks."""
        if self.job == "training":
            return self.steps_per_epoch * self.workload.train.epochs
        return self.workload.dataset.num_files_train

    @property
    def au_threshold_percent(self) -> float | None:
        return 100 * self.workload.metric.au if self.job == "training" else None

    @property
    def step_s(self) -> float:
        return self.workload.train.computation_time if self.job == "training" else 0

    @property
    def demanded_bytes_per_s(self) -> float | None:
        if not self.step_s:
            return None
        return self.ranks * self.workload.reader.batch_size * self.workload.dataset.record_bytes / self.step_s

    def shuffle_seed(self, epoch: int) -> int | None:
        """The key of an epoch's file order, or None for the order of the names."""
        reader, train = self.workload.reader, self.workload.train
        modes = {reader.file_shuffle}
        if self.workload.dataset.num_samples_per_file == 1:
            modes.add(reader.sample_shuffle)
        if modes == {"off"}:
            return None
        return (self.random_seed if "random" in modes else train.seed) + epoch * train.seed_change_epoch


OwnPlan = DatasetPlan | CheckpointPlan
Plan = OwnPlan | WatchPlan
