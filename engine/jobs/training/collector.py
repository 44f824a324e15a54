"""Gather a training run's epochs, and judge its AU."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import msgspec

from feedbench.engine.diagnosis.stretch import Stretch
from feedbench.engine.jobs.collector import Collector, JobOutcome, LastSeen
from feedbench.engine.jobs.dlio_summary import DlioPart, mean_and_stdev
from feedbench.engine.jobs.metrics import Metrics, au_sentence
from feedbench.engine.jobs.training import arithmetic
from feedbench.engine.jobs.training.caveats import of_training
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.messages import Epoch, FirstStep
from feedbench.engine.jobs.training.metrics import CacheFigures, TrainingMetrics
from feedbench.engine.telemetry.conclusion import STORAGE_SIDE, Conclusion
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import CacheUse, Phase, total_use
from feedbench.workloads import units
from feedbench.workloads.units import MIB

_DECODER = msgspec.msgpack.Decoder(FirstStep | Epoch)
_LIMITED_BY = {"none": "compute", "slow-host": "slow-rank"}


class TrainingCollector(Collector[TrainingGroup]):
    def __init__(self, group: TrainingGroup) -> None:
        super().__init__(group)
        self._epochs: list[list[Epoch]] = [[] for _ in range(group.ranks)]
        self._first_step_s: float | None = None
        self._final_cache_use: CacheUse | None = None

    def phase(self) -> Phase:
        return "training"

    def hear(self, rank: int, data: bytes, elapsed_s: float) -> None:
        if isinstance(report := _DECODER.decode(data), Epoch):
            self._epochs[rank].append(report)
        else:
            self._first_step_s = elapsed_s

    def completed(self, finished: Sequence[Finished]) -> JobOutcome:
        group = self.group
        self._final_cache_use = total_use(record.cache for record in finished)
        figures = arithmetic.whole_run(group, self._epochs, finished)
        if group.flat_out:
            message = f"With no compute, the ranks read {units.rate(figures.read_bytes_per_s)}."
            return JobOutcome("completed", message, figures)
        if figures.au_percent is None:
            met, message = (
                False,
                "AU cannot be measured: it leaves out each epoch's first step, and there was no other.",
            )
        else:
            met = figures.au_percent >= group.au_threshold_percent
            message = au_sentence(figures.au_percent, group.au_threshold_percent, met)
        caveats = tuple(of_training(group, figures, self._epochs))
        return JobOutcome("passed" if met else "below-threshold", message, figures, caveats)

    def stretch(self, figures: TrainingMetrics, finished: Sequence[Finished]) -> Stretch:
        return arithmetic.stretch(self.group, figures, finished)

    def concluded(self, figures: TrainingMetrics, evidence: Evidence, conclusion: Conclusion) -> str:
        if conclusion.limit in ("slow-host", "slow-endpoint") and evidence.laggard:
            figures.slow_ranks = evidence.laggard.ranks
        limit = conclusion.limit or ""
        figures.limited_by = "storage" if limit in STORAGE_SIDE else _LIMITED_BY.get(limit, conclusion.limit)
        return ""

    def partial(self, seen: LastSeen) -> Metrics:
        return arithmetic.so_far(self.group, self._epochs, seen)

    def add_last_sample(self, figures: TrainingMetrics, seen: LastSeen) -> None:
        figures.time_to_first_step_s = self._first_step_s
        if use := self._final_cache_use or seen.total("cache"):
            scan = max(
                (host.cache for host in seen.hosts if host.cache), key=lambda scan: scan.used_bytes, default=None
            )
            held: dict[str, Any] = {
                name: getattr(scan, name, None) for name in ("used_bytes", "pinned_bytes", "shards", "pinned_shards")
            }
            figures.cache = CacheFigures(
                **msgspec.structs.asdict(use),
                **held,
                hit_percent=use.hit_percent,
                consumed_bytes=figures.read_bytes,
                limit_bytes=self.group.cache_bytes,
            )

    def dlio_summary(self, figures: TrainingMetrics) -> DlioPart:
        dataset = self.group.workload.dataset
        # DLIO writes 0 for an epoch with an empty window.
        au = [epoch.au_percent or 0 for epoch in figures.epochs]
        samples = [epoch.samples_per_s or 0 for epoch in figures.epochs]
        metric = {
            "train_au_percentage": au,
            "train_au_meet_expectation": "success" if fmean(au) >= self.group.au_threshold_percent else "fail",
            "train_throughput_samples_per_second": samples,
            **mean_and_stdev("train_au_{}_percentage", au),
            **mean_and_stdev("train_throughput_{}_samples_per_second", samples),
            **mean_and_stdev("train_io_{}_MB_per_second", [rate * dataset.record_bytes / MIB for rate in samples]),
        }
        files, per_file = dataset.num_files_train, dataset.num_samples_per_file
        return DlioPart(
            files, per_file, self.group.workload.train.epochs, files * per_file * dataset.record_bytes, metric
        )


COLLECTOR = TrainingCollector
