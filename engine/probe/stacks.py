"""Taking stacks, on a thread of its own, because each takes a while and samples must not wait."""

import re
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from queue import SimpleQueue

import msgspec
from msgspec import Struct

from feedbench.engine.system import installed
from feedbench.engine.telemetry.samples import Stack

_DEADLINE_S = 5
_MAX_FRAMES = 30
_MAX_THREADS = 12
_MAX_WORKERS = 8
_WAITS_FOR_WORKERS = re.compile(r"multiprocessing/|concurrent/futures/|dataloader\.py")
_IDLE_WORKER = re.compile(r"\bget \(multiprocessing/queues\.py")


class StackTaker:
    def __init__(self) -> None:
        self._asked: SimpleQueue[Callable[[], Stack]] = SimpleQueue()
        self._taken: SimpleQueue[Stack] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def ask(self, take: Callable[[], Stack]) -> None:
        self._asked.put(take)

    def taken(self) -> Iterator[Stack]:
        while not self._taken.empty():
            yield self._taken.get()

    def _serve(self) -> None:
        while True:
            self._taken.put(self._asked.get()())


class SpiedFrame(Struct):
    name: str
    filename: str
    short_filename: str | None
    line: int


class SpiedThread(Struct):
    os_thread_id: int | None
    thread_name: str | None
    owns_gil: bool
    active: bool
    frames: list[SpiedFrame]


def dump(pid: int, mode: str) -> list[SpiedThread] | str:
    """Return the threads, the main one first, or else py-spy's complaint."""
    try:
        command = [str(_program()), "dump", "--json", mode, "--pid", str(pid)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_DEADLINE_S)
        if done.returncode:
            return done.stderr.decode(errors="replace").strip().partition("\n")[0]
        threads = msgspec.json.decode(done.stdout, type=list[SpiedThread])
    except (subprocess.TimeoutExpired, msgspec.DecodeError, OSError) as error:
        return type(error).__name__
    return sorted(threads, key=lambda thread: thread.os_thread_id != pid and thread.thread_name != "MainThread")


@cache
def _program() -> Path | None:
    return installed.file("py-spy", "py-spy")


def spy(rank: int, pid: int, can_pause: bool) -> Stack:
    """Native frames show which collective a rank is in, but need it paused, which one that is stuck never is."""
    if (program := _program()) is None:
        return Stack(rank, "No stack: py-spy is not installed.", captured=False)
    for mode in ("--native", "--nonblocking") if can_pause else ("--nonblocking",):
        if not isinstance(complaint := dump(pid, mode), str):
            return Stack(rank, _described(pid, complaint))
    if "permi" in str(complaint).lower():
        advice = f"Take it with: sudo {program} dump --native --pid {pid}"
        return Stack(rank, f"No stack: py-spy is not permitted to read pid {pid}. {advice}", captured=False)
    return Stack(rank, f"No stack: pid {pid} is not Python, or py-spy cannot read it ({complaint}).", captured=False)


def spy_with_workers(rank: int, pid: int, can_pause: bool, workers: list[int]) -> Stack:
    """Take a rank's stack, and its workers' too if it waits for them. Each look takes a while."""
    stack = spy(rank, pid, can_pause)
    if not stack.captured or not _WAITS_FOR_WORKERS.search(stack.main_thread):
        return stack
    places: dict[str, list[str]] = {}
    for worker in workers[:_MAX_WORKERS]:
        if (seen := spy(rank, worker, can_pause=False)).captured:
            places.setdefault(seen.main_thread.partition("\n")[2], []).append(str(worker))
    # The odd one out comes first, and those with nothing to do last.
    ordered = sorted(places.items(), key=lambda place: (bool(_IDLE_WORKER.search(place[0])), len(place[1])))
    blocks = [
        f"{'Workers' if pids[1:] else 'Worker'} {', '.join(pids)} (most recent call first):\n{frames}"
        for frames, pids in ordered
    ]
    # The rank's other threads only serve the workers, and would push them off the screen.
    main, *others = stack.text.split("\n\n")
    return Stack(rank, "\n\n".join([main, *blocks, *others]))


def _described(pid: int, threads: list[SpiedThread]) -> str:
    """Format the threads, the main one first. Those that are at the same place are shown once."""
    blocks: Counter[str] = Counter()
    for thread in threads:
        gil = ", holds the GIL" if thread.owns_gil else ""
        lines = [f"{thread.thread_name or 'Thread'} of pid {pid}{gil} (most recent call first):"]
        # A native frame with no symbol says nothing.
        for frame in [frame for frame in thread.frames if not frame.name.startswith("0x")][:_MAX_FRAMES]:
            place = f"{frame.short_filename or frame.filename}{f':{frame.line}' if frame.line else ''}"
            lines.append(f"  {frame.name[:100]} ({place})")
        blocks["\n".join(lines)] += 1
    shown = list(blocks.items())[:_MAX_THREADS]
    return "\n\n".join(text if count == 1 else f"{count} x {text}" for text, count in shown)
