"""Take the looks at a watched job that are slow or can hang: python -m feedbench.engine.probe.inspect_job.

It answers each line of `Questions` with a line of `Answers`. The probe never waits for it.
"""

import contextlib
import itertools
import os
import random
import resource
import stat
import sys
import time
from collections.abc import Iterator

import msgspec

from feedbench.engine.probe import activity
from feedbench.engine.probe.job_inspector import Answers, Questions
from feedbench.engine.system import procfs
from feedbench.engine.watch.descriptors import is_data
from feedbench.workloads.units import MIB

_SIBLINGS = 64
_HUNT_S, _HUNTED_DESCRIPTORS = 0.15, 3
_LEAST_MAPPED_BYTES = MIB
# A sample at the same moment of each tick could always meet the same part of a step.
_JITTER_S = 0.3


def answer(questions: Questions) -> Answers:
    answers = Answers()
    with _costing(answers, "memory"):
        for pid in questions.memory:
            if rollup := procfs.numbers(f"/proc/{pid}/smaps_rollup"):
                private = rollup.get(b"Pss_Anon", rollup[b"Pss"]) + rollup.get(b"Pss_Shmem", 0)
                answers.memory[pid] = 1024 * rollup[b"Pss"], 1024 * private, 1024 * rollup[b"Anonymous"]
        answers.mapped = {pid: paths for pid in questions.mappings if (paths := _mapped_data(pid))}
    found = [path for paths in answers.mapped.values() for path in paths[:8]]
    answers.caught = _hunt(questions.hunt)
    for path in [*questions.sizes, *found, *filter(None, [answers.caught])]:
        with contextlib.suppress(OSError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                answers.sizes[path] = status.st_size
    if questions.siblings_of:
        answers.sibling_sizes = _sibling_sizes(questions.siblings_of)
    with _costing(answers, "stacks"):
        for _ in range(questions.rounds):
            time.sleep(random.uniform(0, _JITTER_S))
            for pid, workers in questions.stacks.items():
                try:
                    if seen := activity.of_rank(pid, workers, questions.among_others):
                        answers.activities.append((pid, seen))
                except LookupError:
                    answers.unreadable.append(pid)
    return answers


@contextlib.contextmanager
def _costing(answers: Answers, name: str) -> Iterator[None]:
    def used_s() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used_s()
    yield
    answers.cpu_s[name] = used_s() - before


def _mapped_data(pid: int) -> list[str]:
    rows = [
        line.split(None, 5) for line in (procfs.read(f"/proc/{pid}/maps") or b"").decode(errors="replace").splitlines()
    ]
    files = [row for row in rows if len(row) == 6 and is_data(row[5])]
    code = {row[5] for row in files if "x" in row[1]}
    sizes = {row[5]: int(row[0].partition("-")[2], 16) - int(row[0].partition("-")[0], 16) for row in files}
    return [path for path, size in sizes.items() if size >= _LEAST_MAPPED_BYTES and path not in code]


def _hunt(pids: list[int]) -> str | None:
    """Catch a file that is open for only microseconds, by looking nonstop at the descriptors that it may get."""
    links = []
    for pid in pids:
        taken = set(procfs.entries(f"/proc/{pid}/fd"))
        free = (fd for fd in itertools.count() if fd not in taken)
        links += [b"/proc/%d/fd/%d" % (pid, fd) for fd in itertools.islice(free, _HUNTED_DESCRIPTORS)]
    deadline = time.monotonic() + _HUNT_S
    while links and time.monotonic() < deadline:
        for link in links:
            try:
                if is_data(path := os.readlink(link).decode(errors="replace")):
                    return path
            except OSError:
                continue
    return None


def _sibling_sizes(path: str) -> list[int]:
    """Return the sizes of files like this one. Only the folder's first entries are read, as it may hold millions."""
    folder, suffix = os.path.dirname(path), os.path.splitext(path)[1]
    try:
        with os.scandir(folder) as entries:
            alike = [each for each in itertools.islice(entries, _SIBLINGS) if os.path.splitext(each.name)[1] == suffix]
            return [each.stat().st_size for each in alike if each.is_file()]
    except OSError:
        return []


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        os.write(1, msgspec.json.encode(answer(msgspec.json.decode(line, type=Questions))) + b"\n")
