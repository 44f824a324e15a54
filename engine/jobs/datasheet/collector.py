"""Add up the ranks' parts in each trial, and their seconds of a soak."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median_low

import msgspec

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.io import HAS_C_ENGINE
from feedbench.engine.jobs.collector import Collector, JobOutcome, LastSeen
from feedbench.engine.jobs.datasheet import course, messages
from feedbench.engine.jobs.datasheet.group import SheetGroup
from feedbench.engine.jobs.datasheet.messages import Mounting, Seconds, Silence, Tried
from feedbench.engine.jobs.datasheet.metrics import PointFigures, SheetMetrics
from feedbench.engine.jobs.datasheet.points import Point
from feedbench.engine.jobs.metrics import Caveat, Metrics, merged_requests, one_of_each
from feedbench.engine.storage.own_caches import OwnCache, own_cache, write_doubt
from feedbench.engine.telemetry import latency
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Phase
from feedbench.workloads import units

_DECODER = msgspec.msgpack.Decoder(messages.Report)


@dataclass
class _Trial:
    """The sums over the ranks that have reported."""

    missing: int
    seconds: float = 0
    busy_s: float = 0
    data_bytes: int = 0
    most_cores: float = 0
    kept_pace: bool = True
    latency: Counter[int] = field(default_factory=Counter)
    # By host.
    counts: Counter[str] = field(default_factory=Counter)
    cpu_shares: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, host: str, tried: Tried) -> None:
        self.missing -= 1
        self.seconds, self.most_cores = max(self.seconds, tried.seconds), max(self.most_cores, tried.cores)
        self.busy_s += tried.busy_s
        self.data_bytes += tried.data_bytes
        self.kept_pace &= tried.kept_pace
        self.latency.update(tried.latency)
        self.counts[host] += tried.count
        self.cpu_shares[host] += tried.host_share


class SheetCollector(Collector[SheetGroup]):
    def __init__(self, group: SheetGroup) -> None:
        super().__init__(group)
        self._hosts = [host.name for host in group.placement.hosts for _ in range(host.ranks)] or [""] * group.ranks
        # By point and operation. A rank's reports come in order, but another's may be a trial ahead.
        self._trials: defaultdict[tuple[int, str], list[_Trial]] = defaultdict(list)
        self._heard: Counter[tuple[int, int, str]] = Counter()
        self._mounts: dict[str, Mounting] = {}
        self._moved, self._soaked_s = array("q"), [0] * group.ranks
        self._started_unix_s, self._checked_bytes = 0.0, 0
        self._silences: dict[tuple[int, float], Silence] = {}

    def phase(self) -> Phase:
        return "running"

    def hear(self, rank: int, data: bytes, elapsed_s: float) -> None:
        match report := _DECODER.decode(data):
            case Tried(point=point, operation=operation):
                trials, nth = self._trials[point, operation], self._heard[rank, point, operation]
                self._heard[rank, point, operation] += 1
                trials += [_Trial(report.ranks)] * (nth == len(trials))
                trials[nth].add(self._hosts[rank], report)
            case Mounting():
                self._mounts[self._hosts[rank]] = report
            case Silence():
                self._silences[rank, report.start_s] = report
            case Seconds(started_unix_s, first, moved, checked_bytes):
                self._checked_bytes += checked_bytes
                self._started_unix_s = self._started_unix_s if rank else started_unix_s
                self._soaked_s[rank] = first + len(moved)
                self._moved.extend([0] * (first + len(moved) - len(self._moved)))
                for second, count in enumerate(moved, first):
                    self._moved[second] += count

    def completed(self, finished: Sequence[Finished]) -> JobOutcome:
        figures = self._figures(sum(rank.read_bytes for rank in finished), sum(rank.written_bytes for rank in finished))
        figures.wall_s = max(rank.wall_s for rank in finished)
        if soak := figures.soak:
            soak.checked_bytes = self._checked_bytes
            pauses = units.counted(len(soak.pauses), "pause") if soak.pauses else "no pause"
            message = f"The soak ran for {units.duration(soak.seconds)}, with {pauses} and no damaged data."
        else:
            measured = len({each.point for each in figures.points})
            message = f"It measured {units.counted(measured, 'point')}."
        return JobOutcome("completed", message, figures, tuple(one_of_each(self._caveats(figures))))

    def partial(self, seen: LastSeen) -> Metrics:
        return self._figures(seen.total("read_bytes"), seen.total("written_bytes"))

    def _figures(self, read_bytes: int | None, written_bytes: int | None) -> SheetMetrics:
        figures = SheetMetrics(mounts=self._mounts, read_bytes=read_bytes, written_bytes=written_bytes)
        for (number, operation), trials in sorted(self._trials.items(), key=lambda each: each[0][0]):
            if whole := [trial for trial in trials if not trial.missing]:
                figures.points.append(self._of_point(self.group.workload.points[number], operation, whole))
        if moved := self._moved[: min(*self._soaked_s, int(self.group.workload.trial_s))]:
            silences = [(rank, silence) for (rank, _), silence in self._silences.items()]
            figures.soak = course.of_soak(moved, self._started_unix_s, silences, self._hosts)
        return figures

    def _of_point(self, point: Point, operation: str, trials: list[_Trial]) -> PointFigures:
        rates, hosts = [trial.counts.total() / trial.seconds for trial in trials], trials[0].counts
        # Python runs on one core at a time.
        in_python = operation == "list" or not (self.group.target.backend.is_mounted and HAS_C_ENGINE)
        cpu = fmean(max(*trial.cpu_shares.values(), trial.most_cores * in_python) for trial in trials)
        return PointFigures(
            point=str(point),
            operation=operation,
            request_bytes=point.request_bytes,
            per_s=median_low(rates),
            bytes_per_s=median_low(rates) * point.request_bytes or None,
            trials_per_s=rates,
            trial_s=median_low(trial.seconds for trial in trials),
            trials_p99_s=[found["p99"] for trial in trials if (found := latency.percentiles(trial.latency))],
            latency_s=merged_requests(trial.latency for trial in trials)[1],
            in_flight=fmean(trial.busy_s / trial.seconds for trial in trials),
            data_bytes=trials[0].data_bytes or None,
            least_per_s={
                host: min(trial.counts[host] / trial.seconds for trial in trials) for host in hosts if len(hosts) > 1
            },
            trials_behind=sum(not trial.kept_pace for trial in trials),
            client_bound=cpu >= thresholds.CPUS_FULL_SHARE,
            doubt=self._doubt(point, operation),
        )

    def _doubt(self, point: Point, operation: str) -> str | None:
        """Say why a figure may be the client's own. Whether reads were cold is judged for the whole run."""
        cache, name = own_cache(self.group.target), self.group.target.file_system
        if operation == "write":
            return write_doubt(self.group.target)
        keeps_attributes = cache in (OwnCache.ALWAYS_USED, OwnCache.BYPASSED_BY_DIRECT_IO) and self.group.has_server
        if operation in ("stat", "list") and keeps_attributes and not self.group.crosses_hosts(point):
            return f"a {name} client may answer for the files that it made itself. That takes two hosts to rule out"
        return None

    def _caveats(self, figures: SheetMetrics) -> Iterator[Caveat]:
        for each in figures.points:
            if each.doubt:
                text = f"The {each.operation} rates may not be the storage's: {each.doubt}."
                yield Caveat("client-cache", text, inconclusive=each.operation == "write")
        if not figures.points and not figures.soak:
            yield Caveat("short-run", "Nothing was measured in the time. Give it more.", inconclusive=True)
        elif (
            figures.points
            and sum({each.point: len(each.trials_per_s) for each in figures.points}.values()) < self.group.steps
        ):
            yield Caveat("short-run", "The time limit left no room for the last trials.")


COLLECTOR = SheetCollector
