"""Host lists: mlpstorage's forms, ranges such as node[01-16], and hostfiles."""

import contextlib
import ipaddress
import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from feedbench.workloads import text_file
from feedbench.workloads.errors import Refusal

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
_ADDRESSED = re.compile(r"(?:\d+(?:\.\d+){3}|\[[\da-f:]+\]) ([a-z][\w.-]*)(?: [a-z][\w.-]*)*(:\d+)?", re.IGNORECASE)
# An IPv6 address has at least two colons. It stands in brackets if a count follows.
_IPV6 = re.compile(r"\[?((?:[\da-f]*:){2}[\da-f:.]*)(%[\w.-]+)?(?:\](?::([1-9]\d{0,5}))?)?", re.IGNORECASE | re.ASCII)


class Host(Struct, frozen=True):
    name: str
    ranks: int
    # As preflight measured it.
    memory_bytes: int | None = None


def entry(name: str, ranks: int = 0) -> str:
    return (f"[{name}]" if ":" in name else name) + (f":{ranks}" if ranks else "")


def split(text: str) -> tuple[str, int]:
    """Return an entry's host, and its ranks or 0."""
    if ipv6 := _IPV6.fullmatch(text):
        if ipv6[2]:
            raise Refusal(f"{text[:80]} is link-local, which other hosts cannot use. Give an address with a route.")
        with contextlib.suppress(ValueError):
            return str(ipaddress.IPv6Address(ipv6[1])), int(ipv6[3] or 0)
        raise Refusal(f"Cannot read the IPv6 address {text[:80]!r}. With ranks, write it as in [fd00::1]:4.")
    if text.isdecimal():
        raise Refusal(f"{text[:80]} is a number, not a host's name. Give a host its ranks as NAME:{text[:80]}.")
    if not (found := _ENTRY.fullmatch(text)):
        raise Refusal(f"Cannot read the host {text[:80]!r}. Write NAME, NAME:RANKS or a range such as node[01-16].")
    return found[1], int(found[2] or 0)


def name_of(text: str) -> str:
    return split(text)[0]


def names(words: Sequence[str]) -> list[str]:
    """Return the entries, each NAME or NAME:RANKS."""
    entries = (text for word in words for written in _WORD.findall(word) for text in _expanded(written))
    if len(found := list(islice(entries, MAX_HOSTS + 1))) > MAX_HOSTS:
        raise Refusal(f"That is more than {MAX_HOSTS:,} hosts. Check the ranges.")
    return found


def load(path: Path) -> list[str]:
    """Read a hostfile of MPICH's or Open MPI's, or a scheduler's that names a host once for each rank."""
    entries: list[tuple[str, int]] = []
    for number, line in enumerate(text_file.read(path).splitlines(), 1):
        try:
            entries += map(split, names([_as_entries(line)]))
        except Refusal as refusal:
            raise Refusal(f"In {path}, line {number}: {refusal}") from None
        if len(entries) > 25 * MAX_HOSTS:
            raise Refusal(f"{path} names too many hosts. Check its ranges.")
    if not entries:
        raise Refusal(f"{path} names no host. Write one on each line.")
    counts: Counter[str] = Counter()
    for name, count in entries:
        counts[name] += count or 1
    bare = {name for name, count in entries if not count}
    return names([entry(name, 0 if count == 1 and name in bare else count) for name, count in counts.items()])


def _as_entries(line: str) -> str:
    words = line.partition("#")[0].split()
    # An IPv6 address is set aside, because its colons would pass for that of a count.
    address = entry(*split(words[0])) if words and _IPV6.fullmatch(words[0]) else ""
    text = address + _SLOTS.sub(r":\1", _MAX_SLOTS.sub("", " ".join(["", *words[1:]] if address else words)))
    return "".join(addressed.groups("")) if (addressed := _ADDRESSED.fullmatch(text)) else text


def within_slots(entries: Sequence[str], ranks: int) -> list[str]:
    """Deal ranks as evenly as a hostfile allows, in which a count is the most that a host takes."""
    slots = [split(text)[1] or 1 for text in entries]
    if sum(slots) <= ranks:
        return list(entries)
    level = bisect_right(range(ranks + 1), ranks, key=lambda level: sum(min(level, most) for most in slots)) - 1
    dealt = [min(level, most) for most in slots]
    for at in [at for at, most in enumerate(slots) if most > level][: ranks - sum(dealt)]:
        dealt[at] += 1
    return [entry(name_of(text), count) for text, count in zip(entries, dealt, strict=True) if count]


def spread(entries: Sequence[str], ranks: int) -> tuple[Host, ...]:
    """Deal ranks. `name:N` gives a host N; the others share the rest, and earlier ones take the remainder."""
    given = list(map(split, entries))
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
    known = ("localhost", "::1", own, own.partition(".")[0], os.environ.get("SLURMD_NODENAME", own).lower())
    return name.lower() in known or bool(re.fullmatch(r"127(\.\d+){3}", name))


def _expanded(text: str) -> Iterator[str]:
    brackets = _BRACKETS.search(text)
    if not brackets or len(text) > _MAX_ENTRY or text.count("[") > 4 or _IPV6.fullmatch(text):
        yield text
        return
    for part in brackets[1].split(","):
        if not (span := _SPAN.fullmatch(part)) or int(span[2] or span[1]) < int(span[1]):
            raise Refusal(f"Cannot read the range in {text[:80]!r}. Write it as in node[01-16,20].")
        for number in range(int(span[1]), int(span[2] or span[1]) + 1):
            yield from _expanded(f"{text[: brackets.start()]}{number:0{len(span[1])}}{text[brackets.end() :]}")
