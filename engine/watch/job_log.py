"""What a watched job's output tells: DLIO's progress, Python's stacks, and launchers' reports of a death."""

import re
import signal
from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from feedbench.engine.telemetry.samples import Death, Logged
from feedbench.engine.watch.rank_lines import FATAL, TRACEBACK, RankLines

_NUMBER = r"(\d{1,15}(?:\.\d+)?)"
_EPOCH = re.compile(r"Starting epoch (\d{1,9}): (\d{1,15}) steps expected")
_BLOCK_END = re.compile(r"Ending (?:block|epoch) \d+ - (\d{1,15}) steps completed")
_RANK_STEP = re.compile(r"Rank (\d{1,9}) step (\d{1,15}) processed")
_AU = re.compile(rf"Training\]? Accelerator Utilization \[AU\] \(%\): {_NUMBER}")
_SAMPLES = re.compile(rf"Training\]? Throughput \(samples/second\): {_NUMBER}")

_FATAL_SIGNALS = {"Segmentation fault": signal.SIGSEGV, "Bus error": signal.SIGBUS, "Aborted": signal.SIGABRT}
_STACK_LINE = re.compile(r"\s|$|Thread 0x|Current thread|Stack \(")
_OS_ERROR = re.compile(r"\[Errno (\d{1,4})\] [^:]*(?:: '(.+)')?")
_OPEN_MPI_DEATH = re.compile(r"process rank (\d{1,9}) with PID \d+ on node \S+ exited on\s*(?:signal (\d{1,2}))?")
_TORCHRUN_DEATH = re.compile(r"failed \(exitcode: (-?\d{1,3})\) local_rank: (\d{1,9})")
_ABORT = re.compile(r"called MPI_Abort\(.*\) - process (\d{1,9})|MPI_ABORT was invoked on rank (\d{1,9})")
_STACK_LINES = 80
# A rank may take this long from printing its stack to being gone.
_DYING_S = 5
_ABORT_S = 1.5


@dataclass
class _Stack:
    at: float
    rank: int | None
    lines: list[str] = field(default_factory=list)
    error: str | None = None


class JobLog:
    def __init__(self) -> None:
        self.au_percent: float | None = None
        self.samples_per_s: float | None = None
        # Over all epochs. DLIO prints them only with DLIO_LOG_LEVEL=info.
        self.rank_steps: dict[int, int] = {}
        # The rank and its code, negative for a signal.
        self.reported_death: tuple[int, int | None] | None = None
        self._aborted_rank: int | None = None
        # How often the last line has come again.
        self.repeats = 0
        self._last_line = ""
        self._lines = RankLines()
        self._epoch: int | None = None
        self._earlier_steps = self._epoch_steps = self._expected_steps = 0
        self._stacks: deque[_Stack] = deque(maxlen=64)
        self._open: dict[int | None, _Stack] = {}

    def progress(self) -> Logged | None:
        if self._epoch is None:
            return None
        before = self._earlier_steps
        return Logged(self._epoch, before + self._epoch_steps, before + self._expected_steps, self.au_percent)

    def add(self, line: str, at: float) -> None:
        self.repeats = self.repeats + 1 if line == self._last_line else 0
        self._last_line = line
        for rank, text in self._lines.add(line):
            self._follow_stack(rank, text, at)
            self._read(text)

    def _read(self, line: str) -> None:
        if match := _RANK_STEP.search(line):
            self.rank_steps[int(match[1])] = self._earlier_steps + int(match[2])
            self._epoch_steps = max(self._epoch_steps, int(match[2]))
        elif match := _EPOCH.search(line):
            # A first epoch again is the next run of a series.
            self._earlier_steps = self._earlier_steps + self._epoch_steps if int(match[1]) > 1 else 0
            self._epoch, self._epoch_steps, self._expected_steps = int(match[1]), 0, int(match[2])
        elif match := _BLOCK_END.search(line):
            self._epoch_steps = int(match[1])
        elif match := _AU.search(line):
            self.au_percent = float(match[1])
        elif match := _SAMPLES.search(line):
            self.samples_per_s = float(match[1])
        elif match := _OPEN_MPI_DEATH.search(line):
            self.reported_death = self.reported_death or (int(match[1]), -int(match[2]) if match[2] else None)
        elif match := _TORCHRUN_DEATH.search(line):
            self.reported_death = self.reported_death or (int(match[2]), int(match[1]))
        elif (match := _ABORT.search(line)) and self._aborted_rank is None:
            self._aborted_rank = int(match[1] or match[2])

    def aborting_rank(self, at: float) -> int | None:
        """MPI's own word may be lost as it kills the ranks, and then a labelled traceback tells."""
        raised = (stack.rank for stack in self._stacks if stack.error and abs(stack.at - at) < _ABORT_S)
        return next(raised, None) if self._aborted_rank is None else self._aborted_rank

    def explain(self, death: Death, at: float) -> Death:
        """Add the stack that goes with a death at time `at`."""
        near = [stack for stack in self._stacks if stack.at >= at - _DYING_S and stack.rank in (None, death.rank)]
        fatal = next((stack for stack in near if stack.lines[0].startswith(FATAL)), None)
        if fatal and (death.signal in _FATAL_SIGNALS.values() or not death.code):
            number = death.signal or _FATAL_SIGNALS.get(fatal.lines[0].removeprefix(FATAL))
            return replace(death, stack="\n".join(fatal.lines).strip(), signal=number and int(number))
        # Earlier exceptions were handled, and later ones are consequences. One that ends Python gives code 1.
        errors = [stack for stack in near if stack.error]
        raised = next((stack for stack in reversed(errors) if stack.at <= at), errors[0] if errors else None)
        if death.code not in (None, 1) or death.oom_evidence or not raised:
            return death
        death = replace(death, stack="\n".join(raised.lines), error=raised.error)
        match = _OS_ERROR.search(raised.error or "")
        return replace(death, errno=int(match[1]), file=match[2]) if match else death

    def _follow_stack(self, rank: int | None, line: str, at: float) -> None:
        if line.startswith((FATAL, TRACEBACK)):
            self._stacks.append(stack := _Stack(at, rank, [line]))
            self._open[rank] = stack
        elif opened := self._open.get(rank):
            if _STACK_LINE.match(line):
                opened.lines += [line] * (len(opened.lines) < _STACK_LINES)
                return
            if opened.lines[0].startswith(TRACEBACK):
                opened.lines.append(line)
                opened.error = line.removesuffix(".")[:300]
            del self._open[rank]
