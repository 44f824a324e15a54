"""Preflight's first collective: one rank on each host, through the launcher that the run will use."""

import re
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from feedbench.engine.jobs.preflight import CheckOutcome
from feedbench.engine.launch import launcher
from feedbench.engine.plan.group import Group
from feedbench.engine.system import linux, secrets
from feedbench.engine.system.child import run_briefly
from feedbench.workloads import units
from feedbench.workloads.words import some_of

_DEADLINE_S = 30


def meet(group: Group) -> CheckOutcome:
    how, hosts = group.placement.launching, [replace(host, ranks=1) for host in group.placement.hosts]
    count, started = len(hosts) or 2, time.monotonic()
    # The ranks have no use for the launcher's flags, which may hold secrets.
    told = msgspec.json.encode(replace(how, params=())).decode()
    program = linux.python_module("planning.mpi_check_rank", told, launcher.RANK_VARIABLES[how.kind])
    with tempfile.TemporaryDirectory(prefix="feedbench-") as scratch:
        command = launcher.ranks(how, hosts, count, program, Path(scratch))
        try:
            _, output, errors = run_briefly(command.words, b"", _DEADLINE_S, command.environment)
        except subprocess.TimeoutExpired as late:
            output, errors = ((text or b"").decode(errors="replace") for text in (late.stdout, late.stderr))
            errors = errors or f"nothing for {_DEADLINE_S} s, and timed out"
    sizes = re.findall(r"met \d+ of (\d+)", output)
    if sizes == [str(count)] * count:
        return "ok", f"{count} ranks met in {units.duration(time.monotonic() - started)}"
    if "1" in sizes:
        return "failed", "each rank thinks that it is alone: the launcher and the MPI library do not match"
    there = set(map(int, re.findall(r"started (\d+)", output)))
    absent = [host.name for rank, host in enumerate(hosts) if rank not in there]
    what = f"no rank started on {some_of(absent)}" if absent else f"{count} ranks did not meet"
    printed = secrets.redact(output + errors, secrets.known_values({}, how.params))
    return "failed", f"{what}: {launcher.explain(printed)}"
