"""A load on a training dataset. Unless it says otherwise, its ranks go through the files once between them."""

import os
import sys
from typing import Any, ClassVar, Literal

from msgspec.structs import replace

from feedbench.engine.plan.group import Group
from feedbench.engine.storage.base import Store
from feedbench.workloads.index import Index, open_index
from feedbench.workloads.layout import Layout
from feedbench.workloads.manifest import Manifest
from feedbench.workloads.rules.facts import Facts, Unofficial
from feedbench.workloads.workload import Workload


class DatasetGroup(Group, frozen=True, kw_only=True):
    shares_steps: ClassVar[bool] = True
    verb: ClassVar[str] = "Read"
    step_title: ClassVar[str] = "Files"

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
    # For training: one epoch of this length, which goes round the dataset as often as it needs to.
    duration_s: float | None = None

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
        return self.duration_s or super().planned_s

    @property
    def total_bytes(self) -> int | None:
        return self.dataset_bytes or 0

    @property
    def data_folder(self) -> str:
        return self.folder if self.index else self.layout.train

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

    def size_in(self, store: Store, index: int) -> int | None:
        """Return the size that a file has on the storage, or None if it is not there."""
        return store.size(os.path.join(self.names.train, os.fsdecode(self.names.name(index))))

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
        """Return the key of an epoch's file order, or None for the order of the names."""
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
