"""A recorded run, at a position that can be moved."""

from feedbench.app.console.following import Following
from feedbench.app.console.history import RankHistory
from feedbench.engine.records.replay import Replay
from feedbench.engine.records.runs import Run
from feedbench.engine.telemetry.finding import Finding

SPEEDS = (1, 2, 5, 10, 30, 120, 600)
# After a jump, the rows' sparklines are rebuilt from the ticks before it, as far as this many rank samples reach.
_LEAD_IN_SAMPLES = 4000
_LEAD_IN_TICKS = 32


class Playback(Following):
    def __init__(self, run: Run, replay: Replay) -> None:
        super().__init__(run)
        self._replay = replay
        self.speed = 1
        self.end_s = replay.seconds[-1]
        self._position, self._clock_s, self._tick = 0, 0.0, -1
        self._go(0)

    @property
    def stale_s(self) -> None:
        return None

    @property
    def at_end(self) -> bool:
        return self._position == len(self._replay.seconds) - 1

    def close(self) -> None:
        self._replay.close()

    def play(self, seconds: float) -> None:
        if not self.paused:
            clock_s = self._clock_s + seconds * self.speed
            # Half a second of slack, because ticks are not exactly a second apart.
            self._go(self._replay.position(clock_s + 0.5))
            self._clock_s, self.paused = clock_s, self.at_end

    def step(self, by: int) -> None:
        self.paused = True
        self._go(self._position + by)

    def seek(self, elapsed_s: float) -> None:
        self._go(self._replay.position(elapsed_s))

    def skip(self, share: float) -> None:
        by_s = max(5, abs(share) * self.end_s)
        self.seek(self._clock_s + (by_s if share > 0 else -by_s))

    def change_speed(self, by: int) -> None:
        self.speed = SPEEDS[max(0, min(len(SPEEDS) - 1, SPEEDS.index(self.speed) + by))]

    def jump_to_finding(self, direction: int) -> Finding | None:
        placed = [(self._replay.position(found.elapsed_s), found) for found in self._replay.raised()]
        for position, found in placed[::direction]:
            if (position - self._position) * direction > 0:
                self.paused = True
                self._go(position)
                return found
        return None

    def reload(self) -> None:
        """Read the present moment again, after another rank has been chosen."""
        self._go(self._position)

    def _go(self, position: int) -> None:
        replay = self._replay
        self._position = position = max(0, min(len(replay.seconds) - 1, position))
        self._clock_s, tick = replay.seconds[position], replay.tick_number(position)
        if tick != self._tick:
            reach = min(_LEAD_IN_TICKS, _LEAD_IN_SAMPLES // max(1, len(self.snapshot.ranks) if self.snapshot else 1))
            first = max(0, tick - reach)
            if not first - 1 <= self._tick < tick:
                self.history, self._tick = RankHistory(), first - 1
            for nth in range(self._tick + 1, tick + 1):
                self.history.add(replay.journal.ticks.seconds[nth], replay.rows(nth)[0])
            self._tick = tick
        self.update = replay.update(position, self.inspected)
        self.log = self.read_log(self.update.output_bytes)
