"""What goes into the journal. A large run's ticks are thinned, but never the ones around a change."""

from collections.abc import Iterable
from pathlib import Path

from feedbench.engine.diagnosis import deaths
from feedbench.engine.records import journal
from feedbench.engine.records.journal import Pulse
from feedbench.engine.system.logs import log
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.samples import Death, Latencies, Stack, Tick
from feedbench.engine.telemetry.snapshot import Detail, Snapshot

# The journal takes about this many ranks' samples a second, however many ranks there are.
_SAMPLES_PER_S = 256
_TICKS_TO_A_HISTOGRAM = 15


class Recorder:
    """It also keeps the latest of each kind, for a console that looks at one rank."""

    def __init__(self, path: Path) -> None:
        self._journal = journal.JournalWriter(path)
        self.latencies: dict[int, dict[int, int]] = {}
        self._stacks: dict[int, tuple[Stack, float]] = {}
        self._deaths: dict[int, Death] = {}
        self._tick: Tick | None = None
        self._skipped = self._written = 0
        self._changed = False

    def note(self, elapsed_s: float, entry: Death | Stack) -> None:
        self._journal.append(elapsed_s, entry)
        if isinstance(entry, Stack):
            self._stacks[entry.rank] = entry, elapsed_s
        else:
            self._deaths[entry.rank] = entry
            log.error("%s", deaths.describe(entry))

    def findings(self, changed: Iterable[Finding]) -> None:
        for finding in changed:
            self._journal.append(finding.elapsed_s, finding)
            if finding.state != "updated":
                self._changed = True
                log.info("Finding %s (%s) is %s: %s", finding.kind, finding.severity, finding.state, finding.summary)

    def tick(self, tick: Tick, seen: Snapshot, output_bytes: int, halted: bool) -> None:
        """Record a tick. `halted` marks the moment at which a run is first seen to stand still."""
        before, self._tick = self._tick, tick
        if not before or before.phase != tick.phase:
            log.info("The phase is now %s.", tick.phase)
        changed = halted or self._changed or not before or before.phase != tick.phase
        if changed and before and self._skipped:
            # So that the rates at the change are those of its own second.
            self._journal.append(before.elapsed_s, before)
        self._skipped, self._changed = self._skipped + 1, False
        if changed or tick.phase == "ending" or self._skipped * _SAMPLES_PER_S >= len(seen.ranks):
            self._journal.append(tick.elapsed_s, tick)
            self._skipped, self._written = 0, self._written + 1
            if self.latencies and (tick.phase == "ending" or self._written % _TICKS_TO_A_HISTOGRAM == 5):
                self._journal.append(tick.elapsed_s, Latencies(self.latencies, width=1))
        self._journal.append(tick.elapsed_s, Pulse(tick.phase, seen.totals, output_bytes, seen.histograms))

    def detail(self, rank: int) -> Detail:
        stack, stack_s = self._stacks.get(rank, (None, None))
        return Detail(
            rank,
            self._tick.sample_of(rank) if self._tick else None,
            self.latencies.get(rank, {}),
            stack,
            stack_s,
            self._deaths.get(rank),
            latency_width=1,
        )
