"""The settings of a training run."""

from typing import ClassVar

from feedbench.engine.jobs.dataset.group import DatasetGroup

# With this many files or batches for each reader, under a fifth of the reads can meet another.
_PIECES_A_READER = 5


class TrainingGroup(DatasetGroup, frozen=True, kw_only=True):
    scored: ClassVar[bool] = True
    has_au: ClassVar[bool] = True
    shares_steps: ClassVar[bool] = False
    step_title: ClassVar[str] = "Step"

    job: str = "training"
    # There is no compute time, and so no AU.
    flat_out: bool = False

    @property
    def title(self) -> str:
        return f"{self.model} on {self.ranks} x {self.accelerator}" + ", flat out" * self.flat_out

    @property
    def id_part(self) -> str:
        return f"{self.model}-{self.accelerator}"

    @property
    def steps(self) -> int | None:
        return None if self.duration_s else self.steps_per_epoch * self.workload.train.epochs

    @property
    def total_bytes(self) -> None:
        return None

    @property
    def au_threshold_percent(self) -> float:
        return 100 * self.workload.metric.au

    @property
    def step_s(self) -> float:
        return self.workload.train.computation_time

    @property
    def demanded_bytes_per_s(self) -> float | None:
        if not self.step_s:
            return None
        return self.ranks * self.workload.reader.batch_size * self.workload.dataset.record_bytes / self.step_s

    @property
    def reads_overlap(self) -> bool:
        # A timed run goes round the dataset without a pause, so a reader may meet one that is a round ahead.
        dataset, reader = self.workload.dataset, self.workload.reader
        pieces = dataset.num_files_train * max(1, dataset.num_samples_per_file // reader.batch_size)
        return bool(self.duration_s) and pieces < _PIECES_A_READER * self.ranks * reader.read_threads

    def position(self, epoch: int | None, step: int | None, steps: int | None) -> list[str]:
        epochs = [] if self.duration_s else [f"epoch {epoch or 1}/{self.workload.train.epochs}"]
        return [*epochs, *super().position(None, step, steps)]


GROUP = TrainingGroup
