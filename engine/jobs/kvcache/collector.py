"""Gather each rank's trials, and work out each option's figures."""

from collections.abc import Sequence
from statistics import fmean

import msgspec

from feedbench.engine.diagnosis.stretch import Stretch
from feedbench.engine.jobs.collector import Collector, JobOutcome, LastSeen, stretch_of_requests
from feedbench.engine.jobs.kvcache.group import KvGroup
from feedbench.engine.jobs.kvcache.messages import Rest, Trial
from feedbench.engine.jobs.kvcache.metrics import KvMetrics, OptionFigures, caveats_of_options
from feedbench.engine.jobs.metrics import Caveat, Metrics
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Phase
from feedbench.workloads import units
from feedbench.workloads.kvcache.server import TOKEN_S
from feedbench.workloads.kvcache.settings import Setting, model_named
from feedbench.workloads.units import GIB

_DECODER = msgspec.msgpack.Decoder(Rest | Trial)
# The last few requests come too late to be served.
_ALL_SERVED = 0.9


class KvCollector(Collector[KvGroup]):
    partial_note = "An option's figures are those of its whole trials."

    def __init__(self, group: KvGroup) -> None:
        super().__init__(group)
        self._by_rank: list[list[Trial]] = [[] for _ in range(group.ranks)]
        self._resting = False

    def phase(self) -> Phase:
        return "resting" if self._resting else "running"

    def hear(self, rank: int, data: bytes, elapsed_s: float) -> None:
        match _DECODER.decode(data):
            case Trial() as trial:
                self._by_rank[rank].append(trial)
            # All ranks rest together, so one speaks for all.
            case Rest(over) if rank == 0:
                self._resting = not over

    def completed(self, finished: Sequence[Finished]) -> JobOutcome:
        group, options = self.group, self._options()
        every = [trial for trials in self._by_rank for trial in trials]
        wall_s = sum(each.wall_s or 0 for each in options)
        read, written = sum(trial.read_bytes for trial in every), sum(trial.written_bytes for trial in every)
        figures = KvMetrics(
            read_bytes=read,
            written_bytes=written,
            requests=sum(sum(trial.served) for trial in every),
            offered_requests=sum(trial.offered for trial in every),
            read_bytes_per_s=read / wall_s,
            write_bytes_per_s=written / wall_s,
            tokens_per_s=sum(trial.tokens for trial in every) / wall_s,
            wall_s=wall_s,
            options=options,
        )
        message = f"Served {figures.requests:,} of {units.counted(figures.offered_requests or 0, 'request')}."
        message += f" The last trial's entries stay in {group.folder}." * (group.follows_rules and written > 0)
        caveats = list(caveats_of_options(options))
        if left_out := sum(trial.too_large for trial in every):
            text = f"A rank's whole capacity was too small for {left_out:,} of the entries, so the load lacked them."
            caveats.insert(0, Caveat("capacity", f"{text} Give a larger --storage-capacity-gb.", inconclusive=True))
        return JobOutcome("completed", message, figures, tuple(caveats))

    def stretch(self, figures: KvMetrics, finished: Sequence[Finished]) -> Stretch:
        # The users' queue never empties on storage that is the limit.
        all_served = all((each.requests or 0) >= _ALL_SERVED * (each.offered_requests or 1) for each in figures.options)
        seconds, workload = figures.wall_s or finished[0].wall_s, self.group.workload
        stretch = stretch_of_requests(finished, seconds, 1 if all_served else None)
        workers = self.group.ranks * fmean(setting.workers for setting in workload.settings)
        generating = (figures.tokens_per_s or 0) * TOKEN_S[workload.generation_mode] / workers
        idle = all(rank.in_flight + rank.cpu < 0.5 for rank in stretch.ranks)
        return stretch._replace(paces_itself=generating > 0.5 or idle)

    def partial(self, seen: LastSeen) -> Metrics:
        return KvMetrics(
            read_bytes=seen.total("read_bytes"),
            written_bytes=seen.total("written_bytes"),
            requests=seen.total("step"),
            # The time since the start has the rests in it.
            read_bytes_per_s=None if self.group.rests else seen.rate("read_bytes"),
            write_bytes_per_s=None if self.group.rests else seen.rate("written_bytes"),
            options=self._options(),
        )

    def _options(self) -> list[OptionFigures]:
        whole, each = list(zip(*self._by_rank, strict=False)), self.group.workload.trials
        starts = range(0, len(whole), each)
        return [
            self._option(setting, whole[at : at + each])
            for setting, at in zip(self.group.workload.settings, starts, strict=False)
        ]

    def _option(self, setting: Setting, trials: Sequence[Sequence[Trial]]) -> OptionFigures:
        """Upstream sums a rate over the ranks and averages it over the trials, and takes the worst latency of all."""
        every = [trial for ranks in trials for trial in ranks]

        def total(name: str) -> int:
            return sum(getattr(trial, name) for trial in every)

        def worst_ms(name: str) -> float | None:
            return max(
                (1000 * seconds for trial in every if (seconds := getattr(trial, name)) is not None), default=None
            )

        wall_s = sum(max(trial.wall_s for trial in ranks) for ranks in trials)
        planned_s, served = len(trials) * self.group.workload.duration_s, sum(sum(trial.served) for trial in every)
        return OptionFigures(
            option=setting.option,
            model=setting.model,
            read_bytes=total("read_bytes"),
            written_bytes=total("written_bytes"),
            requests=served,
            offered_requests=total("offered"),
            read_bytes_per_s=total("read_bytes") / wall_s,
            write_bytes_per_s=total("written_bytes") / wall_s,
            tokens_per_s=total("tokens") / wall_s,
            wall_s=wall_s,
            interactive_percent=_ratio(100 * sum(trial.served[0] for trial in every), served),
            mean_entry_bytes=_ratio(total("entry_bytes"), total("entry_writes")),
            reads_per_write=_ratio(total("entry_reads"), total("entry_writes")),
            hit_percent=_ratio(100 * total("entry_reads"), total("entry_reads") + total("misses")),
            evictions=total("evictions"),
            server_token_bytes=model_named(setting.model).server_token_bytes(self.group.workload.tensor_parallel),
            aggregated_read_bandwidth_gbps=total("read_bytes") / GIB / planned_s,
            aggregated_write_bandwidth_gbps=total("written_bytes") / GIB / planned_s,
            aggregated_avg_throughput_tokens_per_sec=total("tokens") / planned_s,
            aggregated_storage_throughput_tokens_per_sec=fmean(
                sum(_ratio(trial.tokens, trial.io_s) or 0 for trial in ranks) for ranks in trials
            ),
            aggregated_p95_latency_ms=worst_ms("request_p95_s"),
            aggregated_storage_read_p95_ms=worst_ms("read_p95_s"),
            storage_write_device_p95_ms=worst_ms("sync_p95_s"),
            rank_count=self.group.ranks,
            trial_count=len(trials),
            partial_failure=len(trials) < self.group.workload.trials,
        )


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


COLLECTOR = KvCollector
