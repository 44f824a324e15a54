"""A journal as the same updates that a live run gives, at any second of it."""

from collections.abc import Iterator
from functools import lru_cache

from feedbench.engine.records import journal
from feedbench.engine.records.runs import Run
from feedbench.engine.telemetry import rates, snapshot
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.protocol import Update
from feedbench.engine.telemetry.samples import Latencies
from feedbench.engine.telemetry.snapshot import Detail, HostRow, RankRow, Snapshot
from feedbench.workloads.errors import Refusal


class Replay:
    def __init__(self, run: Run) -> None:
        if not run.journal_file.exists():
            raise Refusal(f"Run {run.id} has no journal, so there is nothing to replay.")
        self.journal = journal.JournalReader(run.journal_file)
        # A position is a place in this list.
        self.seconds = self.journal.pulses.seconds
        if not self.seconds or not self.journal.ticks:
            self.close()
            raise Refusal(f"Run {run.id} has recorded nothing, so there is nothing to replay.")
        self._changes = list(self.journal.findings)
        self._tick = lru_cache(2)(self.journal.ticks.__getitem__)
        self.rows = lru_cache(1)(self._rows)

    def close(self) -> None:
        self.journal.close()

    def raised(self) -> list[Finding]:
        return [finding for finding in self._changes if finding.state == "raised"]

    def position(self, elapsed_s: float) -> int:
        return max(0, self.journal.pulses.count_until(elapsed_s) - 1)

    def tick_number(self, position: int) -> int:
        """Return the number of the tick at a time. In a thinned journal, that is the last one before it."""
        return max(0, self.journal.ticks.count_until(self.seconds[position]) - 1)

    def update(self, position: int, rank: int | None = None) -> Update:
        elapsed_s, pulse, nth = self.seconds[position], self.journal.pulses[position], self.tick_number(position)
        findings = {found.id: found for found in self._changes[: self.journal.findings.count_until(elapsed_s)]}
        shown = snapshot.latest(findings.values())
        rows, tick = self.rows(nth), self._tick(nth)
        seen = Snapshot(elapsed_s, pulse.phase, pulse.totals, *rows, shown, tick.checkpoints, tick.status_lines)
        seen.histograms = pulse.histograms
        return Update(position, seen, pulse.output_bytes, None if rank is None else self._detail(rank, nth, elapsed_s))

    def recorded(self) -> Iterator[Snapshot]:
        """Yield a snapshot for each tick in the journal."""
        for nth in range(len(self.journal.ticks)):
            yield self.update(self.position(self.journal.ticks.seconds[nth])).snapshot

    def _rows(self, nth: int) -> tuple[list[RankRow], list[HostRow]]:
        return rates.rows(rates.changes(self._tick(nth - 1) if nth else None, self._tick(nth)))

    def _detail(self, rank: int, nth: int, elapsed_s: float) -> Detail:
        stacks, deaths, latencies = self.journal.stacks, self.journal.deaths, self.journal.latencies
        taken = next((at for at in reversed(range(stacks.count_until(elapsed_s))) if stacks[at].rank == rank), None)
        # A death is noted a moment after its tick.
        died = (deaths[at] for at in range(deaths.count_until(elapsed_s + 0.5)))
        known = latencies[count - 1] if (count := latencies.count_until(elapsed_s)) else Latencies({})
        return Detail(
            rank,
            self._tick(nth).sample_of(rank),
            known.by_rank.get(rank, {}),
            None if taken is None else stacks[taken],
            None if taken is None else stacks.seconds[taken],
            next((death for death in died if death.rank == rank), None),
            known.width,
        )
