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
from feedbench.engine.watch.descriptors import is_data, mapped_data

_SIBLINGS = 64
_HUNT_S, _HUNTED_DESCRIPTORS = 0.15, 4
# A sample at the same moment of each tick could always meet the same part of a step.
_JITTER_S = 0.3


def answer(questions: Questions) -> Answers:
    answers = Answers()
    with _costing(answers, "memory"):
        for pid in questions.memory:
            if rollup := procfs.numbers(f"/proc/{pid}/smaps_rollup"):
                private = rollup.get(b"Pss_Anon", rollup[b"Pss"]) + rollup.get(b"Pss_Shmem", 0)
                answers.memory[pid] = 1024 * rollup[b"Pss"], 1024 * private, 1024 * rollup[b"Anonymous"]
        answers.mapped = {pid: paths for pid in questions.mappings if (paths := mapped_data(pid))}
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
            for pid in questions.stacks:
                try:
                    if seen := activity.of_rank(pid, questions.among_others):
                        answers.places.append((pid, *seen))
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


def _hunt(pids: list[int]) -> str | None:
    """Catch a file as it is opened, if only for microseconds, by looking nonstop at the descriptors that it may get."""
    before: dict[tuple[int, str], str | None] = {}
    for pid in pids:
        taken = {fd: procfs.link(pid, f"fd/{fd}") for fd in procfs.entries(f"/proc/{pid}/fd")}
        likely = (fd for fd in itertools.count(3) if fd not in taken or is_data(taken[fd]))
        before |= {(pid, f"fd/{fd}"): taken.get(fd) for fd in itertools.islice(likely, _HUNTED_DESCRIPTORS)}
    deadline = time.monotonic() + _HUNT_S
    while before and time.monotonic() < deadline:
        for link, old in before.items():
            if (path := procfs.link(*link)) != old and is_data(path):
                return path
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
