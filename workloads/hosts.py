"""Host lists: mlpstorage's forms, ranges such as node[01-16], and hostfiles."""

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from feedbench.workloads import text_file
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import Host

MAX_HOSTS = 4096
_MAX_ENTRY = 20_000
_ENTRY = re.compile(r"(\w[\w.-]{0,252})(?::([1-9]\d{0,5}))?", re.ASCII)
# A comma inside brackets belongs to the range.
_WORD = re.compile(r"(?:\[[^\]\s]*\]|[^,\s])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)
# NAME slots=4, NAME : 4, and NAME 4 as Grid Engine and LSF write it.
_SLOTS = re.compile(r"(?:\s+slots\s*=\s*|\s*:\s*|[\s,]+)(\d+)(?![^\s,])", re.IGNORECASE)
_MAX_SLOTS = re.compile(r"\s+max[-_]slots\s*=\s*\d+", re.IGNORECASE)
# A line of /etc/hosts: an address, a name, and perhaps other names for the same host.
_ADDRESSED = re.compile(r"\d+(?:\.\d+){3} ([a-z][\w.-]*)(?: [a-z][\w.-]*)*(:\d+)?", re.IGNORECASE)


def names(words: Sequence[str]) -> list[str]:
    """Each is NAME or NAME:RANKS."""
    entries = (entry for word in words for written in _WORD.findall(word) for entry in _expanded(written))
    if len(found := list(islice(entries, MAX_HOSTS + 1))) > MAX_HOSTS:
        raise Refusal(f"That is more than {MAX_HOSTS:,} hosts. Check the ranges.")
    return found


def load(path: Path) -> list[str]:
    """MPICH's and Open MPI's hostfiles, and a scheduler's that names a host once for each rank."""
    entries = []
    for number, line in enumerate(text_file.read(path).splitlines(), 1):
        text = _SLOTS.sub(r":\1", _MAX_SLOTS.sub("", " ".join(line.partition("#")[0].split())))
        if addressed := _ADDRESSED.fullmatch(text):
            text = "".join(addressed.groups(""))
        try:
            entries += [_checked(entry) for entry in names([text])]
        except Refusal as refusal:
            raise Refusal(f"In {path}, line {number}: {refusal}") from None
        if len(entries) > 25 * MAX_HOSTS:
            raise Refusal(f"{path} names too many hosts. Check its ranges.")
    if not entries:
        raise Refusal(f"{path} names no host. Write one on each line.")
    counts: Counter[str] = Counter()
    for name, _, count in (entry.partition(":") for entry in entries):
        counts[name] += int(count or 1)
    bare = set(entries)
    return names([name if count == 1 and name in bare else f"{name}:{count}" for name, count in counts.items()])


def within_slots(entries: Sequence[str], ranks: int) -> list[str]:
    """In a hostfile a count is the most that a host takes. Fewer ranks are dealt as evenly as the counts allow."""
    slots = [int(_checked(entry).partition(":")[2] or 1) for entry in entries]
    if sum(slots) <= ranks:
        return list(entries)
    level = bisect_right(range(ranks + 1), ranks, key=lambda level: sum(min(level, most) for most in slots)) - 1
    dealt = [min(level, most) for most in slots]
    for at in [at for at, most in enumerate(slots) if most > level][: ranks - sum(dealt)]:
        dealt[at] += 1
    return [f"{entry.partition(':')[0]}:{count}" for entry, count in zip(entries, dealt, strict=True) if count]


def spread(entries: Sequence[str], ranks: int) -> tuple[Host, ...]:
    """`name:N` gives a host N ranks. The others share the rest, and earlier ones take the remainder."""
    given = [(name, int(count or 0)) for name, _, count in (_checked(entry).partition(":") for entry in entries)]
    left, sharers = ranks - sum(count for _, count in given), [at for at, (_, count) in enumerate(given) if not count]
    if given and (left < len(sharers) or (left and not sharers)):
        shown = " ".join(entries[:8]) + " ..." * (len(entries) > 8)
        raise Refusal(f"{ranks} ranks cannot be spread over the hosts {shown}. Change one or the other.")
    shares = {at: left // len(sharers) + (nth < left % len(sharers)) for nth, at in enumerate(sharers)}
    merged: Counter[str] = Counter()
    for at, (name, count) in enumerate(given):
        merged[name] += count or shares[at]
    return tuple(Host(name, count) for name, count in merged.items())


def is_this_one(name: str) -> bool:
    own = os.uname().nodename.lower()
    return name.lower() in ("localhost", own, own.partition(".")[0]) or bool(re.fullmatch(r"127(\.\d+){3}", name))


def _checked(entry: str) -> str:
    if entry.isdecimal():
        raise Refusal(f"{entry[:80]} is a number, not a host's name. Give a host its ranks as NAME:{entry[:80]}.")
    if not _ENTRY.fullmatch(entry):
        raise Refusal(f"Cannot read the host {entry[:80]!r}. Write NAME, NAME:RANKS or a range such as node[01-16].")
    return entry


def _expanded(entry: str) -> Iterator[str]:
    if not (brackets := _BRACKETS.search(entry)) or len(entry) > _MAX_ENTRY or entry.count("[") > 4:
        yield entry
        return
    for part in brackets[1].split(","):
        if not (span := _SPAN.fullmatch(part)) or int(span[2] or span[1]) < int(span[1]):
            raise Refusal(f"Cannot read the range in {entry[:80]!r}. Write it as in node[01-16,20].")
        for number in range(int(span[1]), int(span[2] or span[1]) + 1):
            yield from _expanded(f"{entry[: brackets.start()]}{number:0{len(span[1])}}{entry[brackets.end() :]}")
