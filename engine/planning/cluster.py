"""Preflight on many hosts, all at once. Each check names the hosts at fault."""

import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from feedbench import __version__
from feedbench.engine.launch import launcher
from feedbench.engine.launch.placement import Placement
from feedbench.engine.plan.group import Check, Group
from feedbench.engine.planning import mpi_check
from feedbench.engine.planning.inspection import Inspection, InspectionRequest, inspect_storage
from feedbench.engine.system import network
from feedbench.engine.system.child import run_briefly
from feedbench.engine.system.time_scale import SECOND
from feedbench.workloads import hosts, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.words import sentence, some_of

Answer = TypeVar("Answer")

_AT_ONCE = 64
_GREETING_S = 30 * SECOND
# It has to work on any other version.
_GREETING = (
    "import os, feedbench; print('\\nfeedbench', feedbench.__version__, os.uname().nodename, "
    "os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE'))"
)
_WORST_FIRST = ("failed", "warning", "ok", "skipped")


class _Greeting(NamedTuple):
    version: str
    own_name: str
    memory_bytes: int


def reached(placement: Placement) -> Placement:
    """Return the placement with what its hosts told. Refuse it unless a program can be started on each."""
    placement, checks = _greet(placement)
    _refuse_failed(checks)
    return placement


def inspect_hosts(request: InspectionRequest, with_storage: bool) -> Inspection[Any]:
    placement, checks = _greet(request.group.placement)
    group = replace(request.group, placement=placement)
    checks = [Check(c.name, "skipped", "on request") if c.name in group.skipped_checks else c for c in checks]
    if request.purpose != "doctor":
        _refuse_failed(checks)
    if any(check.outcome == "failed" for check in checks):
        return Inspection(replace(group, checks=tuple(checks)))
    sizes = [host.memory_bytes or 0 for host in group.placement.hosts]
    group = group.with_placement(memory_bytes=max(sum(sizes), (group.placement.declared_host_bytes or 0) * len(sizes)))
    measured = f"{units.size(sum(sizes))} in all, from {units.size(min(sizes))} to {units.size(max(sizes))} per host"
    checks.append(Check("host-memory", "ok", measured))

    # This host goes first if it is among them, because only it can also see the results folder.
    first, *others = sorted((host.name for host in group.placement.hosts), key=lambda name: not hosts.is_this_one(name))
    request = replace(request, group=group, host=first)
    marks = with_storage and others and "same-data" not in group.skipped_checks
    found = inspect_storage(replace(request, marker=f".feedbench-marker-{os.urandom(8).hex()}" if marks else None))
    try:
        again = replace(request, group=found.group, settled=True, marker=found.marker)
        seen = {first: found} | _on_each(others, lambda name: inspect_storage(replace(again, host=name)))
    finally:
        if found.marker:
            run_briefly(
                launcher.on_host(group.placement.launching, first, ["rm", "-f", "--", found.marker]),
                b"",
                _GREETING_S,
                launcher.environment(),
            )
    checks += [_same_data(found.group, seen, first)] if marks else []
    skipped = "mpi" in group.skipped_checks
    checks.append(Check("mpi", "skipped", "on request") if skipped else Check("mpi", *mpi_check.meet(group)))
    return replace(found, group=replace(found.group, checks=(*checks, *_merged(seen))))


def _greet(placement: Placement) -> tuple[Placement, list[Check]]:
    names, how = [host.name for host in placement.hosts], placement.launching

    def greet(name: str) -> _Greeting | str:
        try:
            _, output, errors = run_briefly(
                launcher.on_host(how, name, [sys.executable, "-P", "-c", _GREETING]),
                b"",
                _GREETING_S,
                launcher.environment(),
            )
        except subprocess.TimeoutExpired:
            return f"it has not answered for {_GREETING_S:g} s. Try a login there: the shell's start-up files may hang"
        told = re.search(r"^feedbench (\S+) (\S+) (\d+)\s*$", output, re.MULTILINE)
        return _Greeting(told[1], told[2], int(told[3])) if told else launcher.explain(errors)

    answers = _on_each(names, greet)
    if failed := {name: answer for name, answer in answers.items() if isinstance(answer, str)}:
        first, *rest = failed
        detail = f"cannot start on {first}: {failed[first]}" + (f". Nor on {some_of(rest)}" if rest else "")
        return placement, [Check("hosts", "failed", detail)]
    greetings = {name: answer for name, answer in answers.items() if isinstance(answer, _Greeting)}
    own_name, count = Counter(greeting.own_name for greeting in greetings.values()).most_common(1)[0]
    if count > 1:
        twins = [name for name, greeting in greetings.items() if greeting.own_name == own_name]
        return placement, [
            Check("hosts", "failed", f"{some_of(twins)} all call themselves {own_name}. Name each host once")
        ]
    checks = [Check("hosts", "ok", f"{units.counted(len(names), 'host')} answered with no prompt")]
    if other := [f"{name} has {g.version}" for name, g in greetings.items() if g.version != __version__]:
        checks.append(
            Check("version", "failed", f"this is feedbench {__version__}, and {some_of(other)}. Install the same")
        )
    else:
        checks.append(Check("version", "ok", f"all have feedbench {__version__}"))
    address = network.address_for([name for name in names if not hosts.is_this_one(name)], how.interface)
    measured = tuple(replace(host, memory_bytes=greetings[host.name].memory_bytes) for host in placement.hosts)
    return replace(placement, hosts=measured, launching=replace(how, address=address)), checks


def _same_data(group: Group, seen: dict[str, Inspection[Any]], first: str) -> Check:
    marker, sizes = seen[first].marker, seen[first].sizes
    if differing := [name for name, found in seen.items() if found.sizes != sizes]:
        return Check(
            "same-data",
            "failed",
            f"{some_of(differing)} sees other files in {group.folder} than {first}. Check its mount",
        )
    if blind := [name for name, found in seen.items() if found.marker != marker]:
        detail = f"{some_of(blind)} does not see a file that {first} made in {os.path.dirname(marker or '')}"
        if group.needs_shared_storage:
            return Check("same-data", "failed", f"{detail}. Mount the same storage there")
        return Check("same-data", "warning", f"{detail}, so it has storage of its own there")
    how = "a marker file" if marker else f"the sizes of {units.counted(len(sizes), 'file')}" if sizes else "its address"
    return Check("same-data", "ok", f"all see the same {group.folder}, by {how}")


def _merged(seen: dict[str, Inspection[Any]]) -> list[Check]:
    """Return the worst outcome of each check, with the hosts that had it."""
    by_name: dict[str, dict[str, Check]] = {}
    for host, found in seen.items():
        for check in found.group.checks:
            by_name.setdefault(check.name, {})[host] = check
    merged = []
    for by_host in by_name.values():
        worst = min(by_host.values(), key=lambda check: _WORST_FIRST.index(check.outcome))
        at_fault = [host for host, check in by_host.items() if check.outcome == worst.outcome]
        merged.append(
            replace(worst, detail=f"on {some_of(at_fault)}: {worst.detail}")
            if worst.outcome in _WORST_FIRST[:2]
            else worst
        )
    return merged


def _refuse_failed(checks: list[Check]) -> None:
    for check in checks:
        if check.outcome == "failed":
            raise Refusal(sentence(check.detail))


def _on_each(names: Sequence[str], ask: Callable[[str], Answer]) -> dict[str, Answer]:
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return dict(zip(names, threads.map(ask, names), strict=True))
