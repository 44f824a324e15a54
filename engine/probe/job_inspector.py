"""Decide which slow looks at a watched job are due, so that together they take about 1% of a core."""

import contextlib
import os
import subprocess
import time
from collections import Counter
from collections.abc import Iterable
from statistics import fmean, pstdev

import msgspec
from msgspec import Struct

from feedbench.engine.system import linux
from feedbench.engine.telemetry.samples import FileSizes
from feedbench.engine.watch import sleeps
from feedbench.engine.watch.process import Shares
from feedbench.engine.watch.time_use import Place
from feedbench.engine.watch.watched_rank import WatchedRank
from feedbench.workloads.units import KIB, MIB

_FILES_REMEMBERED = 512
_MOST_SIZES, _MOST_PROCESSES, _MOST_STACKS = 16, 256, 16
# Each hunt for a briefly open file waits longer than the last.
_MOST_HUNTS, _HUNT_BACKOFF_S, _READING_BYTES = 12, 2, 16 * KIB
_TRIES_AT_A_STACK = 3


class Questions(Struct):
    memory: list[int] = []
    mappings: list[int] = []
    sizes: list[str] = []
    # Processes that read, although no file has been found open in them.
    hunt: list[int] = []
    siblings_of: str | None = None
    # Ranks' main processes.
    stacks: list[int] = []
    rounds: int = 0
    among_others: bool = False


class Answers(Struct):
    memory: dict[int, tuple[int, int, int]] = {}
    mapped: dict[int, list[str]] = {}
    sizes: dict[str, int] = {}
    caught: str | None = None
    sibling_sizes: list[int] = []
    places: list[tuple[int, sleeps.Kind, Place]] = []
    unreadable: list[int] = []
    cpu_s: dict[str, float] = {}


class Allowance:
    """CPU time that accrues as a share of the clock, and can be saved up to a limit."""

    def __init__(self, share: float, most_s: float) -> None:
        self._share, self._most_s = share, most_s
        self._left_s, self._at = most_s, time.monotonic()

    def available(self) -> bool:
        before, self._at = self._at, time.monotonic()
        self._left_s = min(self._most_s, self._left_s + self._share * (self._at - before))
        return self._left_s > 0

    def spend(self, cpu_s: float) -> None:
        self._left_s -= cpu_s


class JobInspector:
    def __init__(self, among_others: bool) -> None:
        self._among_others = among_others
        self._child = subprocess.Popen(
            linux.python_module("probe.inspect_job"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        assert self._child.stdin
        assert self._child.stdout
        self._to, self._from = self._child.stdin, self._child.stdout.fileno()
        os.set_blocking(self._from, False)
        self._unread, self._asked = b"", False
        self._memory, self._routine, self._urgent = Allowance(0.0015, 0.1), Allowance(0.003, 0.3), Allowance(0.003, 3)
        self._paying = self._routine
        self._memory_turn = self._stack_turn = self._hunts = 0
        self._hunted_at = 0.0
        self._unreadable: Counter[int] = Counter()
        self._unsized: dict[str, None] = {}
        self._mapped_at_look: dict[int, int] = {}
        self._read_before = 0
        self._siblings: dict[str, list[int]] = {}
        self._siblings_asked = ""
        # The latest files that the job was seen to have open, and those of them that it really read.
        self._read: dict[str, None] = {}
        self.sizes: dict[str, int] = {}
        self.files: FileSizes | None = None

    def saw(self, paths: Iterable[str]) -> None:
        self._unsized |= dict.fromkeys(path for path in paths if path not in self.sizes)

    def saw_read(self, paths: Iterable[str]) -> None:
        self._read = dict.fromkeys([*self._read, *paths][-_FILES_REMEMBERED:])

    def take_answers(self, ranks: list[WatchedRank]) -> None:
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._from, 1 << 20):
                self._unread += data
        if not self._unread.endswith(b"\n"):
            return
        answers, self._unread, self._asked = msgspec.json.decode(self._unread, type=Answers), b"", False
        self._memory.spend(answers.cpu_s["memory"])
        self._paying.spend(answers.cpu_s["stacks"])
        self._unreadable.update(answers.unreadable)
        for pid, _, _ in answers.places:
            self._unreadable.pop(pid, None)
        for rank in ranks:
            for _, kind, place in (seen for seen in answers.places if seen[0] == rank.main.pid):
                rank.time_use.add_stack(kind, place)
            for member in rank.members:
                if paths := answers.mapped.get(member.pid):
                    member.have_mapped(paths)
                    self.saw_read(paths)
                if member.pid in answers.memory:
                    member.shares, rank.measured = Shares(*answers.memory[member.pid]), True
        if answers.caught:
            self._hunts = _MOST_HUNTS
            self.saw_read([answers.caught])
        if answers.sibling_sizes:
            self._siblings[self._siblings_asked] = answers.sibling_sizes
        if answers.sizes:
            self.sizes = dict([*(self.sizes | answers.sizes).items()][-_FILES_REMEMBERED:])
        self.files = self._summed_up() if self.sizes else None

    def ask(self, ranks: list[WatchedRank], closely: bool) -> None:
        if self._asked or not ranks:
            return
        questions = Questions(sizes=list(self._unsized)[-_MOST_SIZES:], hunt=self._to_hunt(ranks))
        self._unsized = {}
        if self._memory.available():
            self._add_memory(questions, ranks)
        self._paying = self._urgent if closely and self._urgent.available() else self._routine
        if self._paying.available():
            self._add_stacks(questions, ranks)
        if (
            self.files
            and (folder := os.path.dirname(self.files.example)) not in self._siblings
            and len(self._siblings) < 4
        ):
            questions.siblings_of, self._siblings[folder], self._siblings_asked = self.files.example, [], folder
        if questions != Questions():
            self._asked = True
            # If it has died, its figures stay unknown and all else goes on.
            with contextlib.suppress(BrokenPipeError):
                self._to.write(msgspec.json.encode(questions) + b"\n")

    def _add_memory(self, questions: Questions, ranks: list[WatchedRank]) -> None:
        """Ask for a rank's memory. Its processes are measured together, because they share pages."""
        for _ in ranks:
            self._memory_turn += 1
            questions.memory += [member.pid for member in ranks[self._memory_turn % len(ranks)].members]
            if len(questions.memory) >= _MOST_PROCESSES:
                break
        mapped = {m.pid: m.resident.mapped for rank in ranks for m in rank.members if m.resident and not m.mapped_files}
        questions.mappings = [
            pid for pid in questions.memory if mapped.get(pid, 0) > self._mapped_at_look.get(pid, 0) + MIB
        ]
        self._mapped_at_look = {
            pid: now if pid in questions.mappings else self._mapped_at_look.get(pid, 0) for pid, now in mapped.items()
        }

    def _add_stacks(self, questions: Questions, ranks: list[WatchedRank]) -> None:
        urgent = self._paying is self._urgent
        ready = [
            rank
            for rank in ranks
            if self._unreadable[rank.main.pid] < _TRIES_AT_A_STACK and not rank.main.young and not rank.main.loading
        ]
        for _ in ready[: _MOST_STACKS if urgent else 2]:
            self._stack_turn += 1
            questions.stacks.append(ready[self._stack_turn % len(ready)].main.pid)
        if questions.stacks:
            questions.rounds, questions.among_others = 1 + urgent, self._among_others or len(ranks) > 1

    def _to_hunt(self, ranks: list[WatchedRank]) -> list[int]:
        rank, now = ranks[0], time.monotonic()
        before, self._read_before = self._read_before, rank.counts.read
        wanted = rank.counts.read - before > _READING_BYTES and not rank.main.loading and not rank.main.young
        if (
            not wanted
            or len(self._read) >= 3
            or self._hunts >= _MOST_HUNTS
            or now - self._hunted_at < _HUNT_BACKOFF_S * self._hunts
        ):
            return []
        self._hunts, self._hunted_at = self._hunts + 1, now
        return [member.pid for member in rank.members if not member.still][-2:]

    def _summed_up(self) -> FileSizes:
        """Sum up the files of the kind, by their names' ending, that has most of the bytes."""
        kinds: dict[str, list[str]] = {}
        read = [path for path in self.sizes if path in self._read]
        for path in read or self.sizes:
            kinds.setdefault(os.path.splitext(path)[1], []).append(path)
        paths = max(kinds.values(), key=lambda paths: sum(self.sizes[path] for path in paths))
        sizes = max([self.sizes[path] for path in paths], self._siblings.get(os.path.dirname(paths[0]), []), key=len)
        return FileSizes(len(sizes), fmean(sizes), pstdev(sizes), paths[0], were_read=bool(read))
