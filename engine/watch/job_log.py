"""Read a watched job's output for its progress, Python's stacks, and launchers' reports of a death."""

import errno
import re
import signal
from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from feedbench.engine.telemetry.samples import Death, Logged
from feedbench.engine.watch.rank_lines import FATAL, TRACEBACK, RankLines
from feedbench.engine.watch.step_counter import StepCounter, names_other_work

_NUMBER = r"(\d{1,15}(?:\.\d+)?)"
_AU = re.compile(rf"Training\]? Accelerator Utilization \[AU\] \(%\): {_NUMBER}")
_SAMPLES = re.compile(rf"Training\]? Throughput \(samples/second\): {_NUMBER}")

_FATAL_SIGNALS = {"Segmentation fault": signal.SIGSEGV, "Bus error": signal.SIGBUS, "Aborted": signal.SIGABRT}
_STACK_LINE = re.compile(r"\s|$|Thread 0x|Current thread|Stack \(")
_OS_ERROR = re.compile(r"\[Errno (\d{1,4})\] [^:]*(?:: '(.+)')?")
_OPEN_MPI_DEATH = re.compile(r"process rank (\d{1,9}) with PID \d+ on node \S+ exited on\s*(?:signal (\d{1,2}))?")
_TORCHRUN_DEATH = re.compile(r"failed \(exitcode: (-?\d{1,3})\) local_rank: (\d{1,9})")
# torchrun's report below that line has the rank in the whole job.
_TORCHRUN_RANK = re.compile(r"rank +: (\d{1,9}) \(local_rank: (\d{1,9})\)")
_ABORT = re.compile(r"called MPI_Abort\(.*\) - process (\d{1,9})|MPI_ABORT was invoked on rank (\d{1,9})")
# torch.multiprocessing.spawn prints a rank's traceback from the parent, below this line.
_SPAWN_REPORT = re.compile(r"-- Process (\d{1,9}) terminated with the following error")
_WORKER_WRAPPER = re.compile(r"Caught \w+ in (?:DataLoader worker|pin memory thread|replica)")
# What a rank raises because another rank has died, and because any other process has.
_LOST_PEER = re.compile(r"Connection (?:closed|reset) by|Read error \[|NCCL.*(?:[Rr]emote|abort)|gloo.*Broken pipe")
_CONSEQUENCE = re.compile(
    rf"{_LOST_PEER.pattern}|DataLoader worker \(pid|SignalException|ChildFailedError|Process(?:Raised|Exited)Exception"
)
_OF_A_COLLECTIVE = re.compile("gloo|NCCL")
# Clocks, rates and spinners change in a line although nothing has happened.
_TICKING = re.compile(r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?|[\d.]+ ?(?:it/s|s/it|\w*B/s)|[\u2800-\u28ff]")
_WITH_DIGITS = re.compile(r"[\w.-]*\d[\w.-]*")
_LINES_REMEMBERED = 8
_STACK_LINES = 80
# A rank may take this long from printing its stack to being gone, and far longer if the job makes no step meanwhile.
_DYING_S, _SLOW_EXIT_S = 5, 300
_ABORT_S = 1.5


@dataclass
class _Stack:
    at: float
    rank: int | None
    lines: list[str] = field(default_factory=list)
    error: str | None = None
    # The error is torch's wrapper, and the worker's own traceback follows.
    wrapped: bool = False


class JobLog:
    def __init__(self, step_pattern: str | None = None) -> None:
        self.steps = StepCounter(step_pattern)
        self.au_percent: float | None = None
        self.samples_per_s: float | None = None
        # The rank and its code, negative for a signal.
        self.reported_death: tuple[int, int | None] | None = None
        self._aborted_rank: int | None = None
        # How many lines have said something new, how many only new numbers, and whether the last one said neither.
        self.news, self.chatter, self.repeating = 0, 0, False
        self._wordings: deque[str] = deque(maxlen=_LINES_REMEMBERED)
        self._stepped: tuple[Logged | None, float] = None, 0
        self._local_rank: int | None = None
        self._recent: deque[str] = deque(maxlen=_LINES_REMEMBERED)
        self._status: list[str] = []
        self._lines, self._ignoring = RankLines(), False
        self._reported_rank: int | None = None
        self._stacks: deque[_Stack] = deque(maxlen=64)
        self._open: dict[int | None, _Stack] = {}

    def progress(self) -> Logged | None:
        logged = self.steps.progress()
        return logged and replace(logged, au_percent=self.au_percent)

    def add(self, line: str, at: float) -> None:
        if gist := _TICKING.sub("", line[:300]).strip():
            self.repeating = gist in self._recent
            wording = _WITH_DIGITS.sub("", gist)
            is_news = wording not in self._wordings or names_other_work(gist)
            self.news += is_news and not self.repeating
            self.chatter += not is_news and not self.repeating
            self._wordings.append(wording)
            self._recent.append(gist)
        for rank, text in self._lines.add(line):
            self._follow_stack(rank, text, at)
            self.steps.add(text)
            self._read(text)
        if (steps := self.steps.progress()) != self._stepped[0]:
            self._stepped = steps, at

    def add_status(self, lines: list[str]) -> None:
        """Take the lines that the job is still drawing."""
        # Only numbers count, because a bar's animation goes on in a stall.
        gist = [" ".join(re.findall(r"\d+", _TICKING.sub("", line))) for line in lines]
        self.news += bool(set(gist).difference(self._status, [""]))
        self._status = gist
        self.steps.add_status(lines)

    def _read(self, line: str) -> None:
        if match := _SPAWN_REPORT.search(line):
            self._reported_rank = int(match[1])
        elif match := _AU.search(line):
            self.au_percent = float(match[1])
        elif match := _SAMPLES.search(line):
            self.samples_per_s = float(match[1])
        elif match := _OPEN_MPI_DEATH.search(line):
            self.reported_death = self.reported_death or (int(match[1]), -int(match[2]) if match[2] else None)
        elif match := _TORCHRUN_DEATH.search(line):
            self.reported_death = self.reported_death or (int(match[2]), int(match[1]))
            self._local_rank = self.reported_death[0]
        elif (match := _TORCHRUN_RANK.search(line)) and self.reported_death and int(match[2]) == self._local_rank:
            self.reported_death = int(match[1]), self.reported_death[1]
        elif (match := _ABORT.search(line)) and self._aborted_rank is None:
            self._aborted_rank = int(match[1] or match[2])

    def ends_in_an_error(self, at: float) -> bool:
        """Say whether an exception was printed at about this time, and no step has come since."""
        near = (stack for stack in self._stacks if stack.error and -_DYING_S < stack.at - at < 1)
        return any(stack.at >= self._stepped[1] for stack in near)

    def aborting_rank(self, at: float, within_s: float = _ABORT_S) -> int | None:
        """Return the rank whose exception brought the job down. MPI's own word may be lost as it kills the ranks."""
        near = (stack for stack in self._stacks if stack.rank is not None and abs(stack.at - at) < within_s)
        raised = (stack.rank for stack in near if stack.error and not is_consequence(stack.error))
        return next(raised, None) if self._aborted_rank is None else self._aborted_rank

    def lost_peer(self, rank: int, at: float) -> str | None:
        """Return the error with which this rank told that a collective had lost another rank."""
        errors = (stack.error or "" for stack in self._stacks if stack.rank == rank and stack.at >= at - _DYING_S)
        return next((error for error in errors if _LOST_PEER.search(error) and _OF_A_COLLECTIVE.search(error)), None)

    def explain(self, death: Death, at: float) -> Death:
        """Add the stack that goes with a death at time `at`."""
        since = min(at - _DYING_S, max(at - _SLOW_EXIT_S, self._stepped[1] - 1)) if self._stepped[0] else at - _DYING_S
        near = [stack for stack in self._stacks if stack.at >= since and stack.rank in (None, death.rank)]
        fatal = next((stack for stack in near if stack.lines[0].startswith(FATAL)), None)
        if fatal and (death.signal in _FATAL_SIGNALS.values() or not death.code):
            number = death.signal or _FATAL_SIGNALS.get(fatal.lines[0].removeprefix(FATAL))
            return replace(death, stack="\n".join(fatal.lines).strip(), signal=number and int(number))
        # Earlier exceptions were handled, and later ones are consequences. One that ends Python gives code 1.
        errors = [stack for stack in near if stack.error]
        errors = [stack for stack in errors if stack.rank == death.rank] or errors
        errors = [stack for stack in errors if not is_consequence(stack.error)] or errors
        # A launcher only repeats that its child has failed.
        errors = [stack for stack in errors if "CalledProcessError" not in str(stack.error)] or errors
        raised = next((stack for stack in reversed(errors) if stack.at <= at), errors[0] if errors else None)
        if death.code not in (None, 1) or death.oom_evidence or not raised:
            return death
        death = replace(death, stack="\n".join(raised.lines), error=raised.error)
        # A library may wrap a full disk in an exception of its own, and Python then prints both.
        chained = (_OS_ERROR.search(stack.error or "") for stack in errors if abs(stack.at - raised.at) < 1)
        full = next((each for each in chained if each and int(each[1]) in (errno.ENOSPC, errno.EDQUOT)), None)
        match = full or _OS_ERROR.search(raised.error or "")
        return replace(death, errno=int(match[1]), file=match[2]) if match else death

    def _follow_stack(self, rank: int | None, line: str, at: float) -> None:
        # Python goes on after these, which come from finalisers.
        ignored, self._ignoring = self._ignoring, line.startswith("Exception ignored")
        if line.startswith((FATAL, TRACEBACK)) and not ignored:
            self._stacks.append(stack := _Stack(at, self._reported_rank if rank is None else rank, [line]))
            self._open[rank], self._reported_rank = stack, None
            self.steps.expect_a_restart()
        elif opened := self._open.get(rank):
            if opened.wrapped and line.startswith(f"Original {TRACEBACK}"):
                opened.lines, opened.wrapped = [TRACEBACK], False
                return
            if _STACK_LINE.match(line):
                opened.lines += [line] * (len(opened.lines) < _STACK_LINES)
                return
            if opened.wrapped:
                opened.wrapped = False
            elif opened.lines[0].startswith(TRACEBACK):
                opened.lines.append(line)
                opened.error, opened.wrapped = line.removesuffix(".")[:300], bool(_WORKER_WRAPPER.search(line))
            if not opened.wrapped:
                del self._open[rank]


def is_consequence(error: str | None) -> bool:
    return bool(error and _CONSEQUENCE.search(error))
