"""Note when a group of a mix is at work."""

from feedbench.engine.plan.group import Group
from feedbench.engine.records import sequence
from feedbench.engine.records.runs import Run
from feedbench.engine.telemetry.work_times import Burst, WorkTimes


class WorkLog:
    def __init__(self, run: Run, group: Group) -> None:
        self._group, self._mix = group, sequence.of(run)
        self._bursts: list[list[Burst]] = [[] for _ in range(group.ranks)]
        self.start_s: float | None = None
        self._end_s: float | None = None

    @property
    def is_abandoned(self) -> bool:
        """Whether the signal to start can no longer come, because the process that gives it has gone."""
        return self.start_s is None and not (self._mix and self._mix.is_live())

    def signalled(self, elapsed_s: float) -> None:
        assert self._group.mixing
        self.start_s = elapsed_s + self._group.mixing.start_after_s

    def add(self, rank: int, burst: Burst) -> None:
        self._bursts[rank].append(burst)

    def rank_finished(self, elapsed_s: float) -> None:
        self._end_s = elapsed_s

    def work_times(self, progressed_s: float) -> WorkTimes | None:
        """Return None if the group never started. One that broke off was at work until it last made progress."""
        if self.start_s is None or self.start_s > (end_s := self._end_s or progressed_s):
            return None
        bursts = [
            Burst(
                ranks[0].kind,
                min(rank.start_s for rank in ranks),
                max(rank.end_s for rank in ranks),
                sum(rank.moved_bytes for rank in ranks),
            )
            for ranks in zip(*self._bursts, strict=False)
        ]
        return WorkTimes(self.start_s, end_s, bursts if self._group.works_in_bursts else None)
