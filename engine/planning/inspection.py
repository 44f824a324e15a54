"""From a draft plan to one that can run: what it leaves open is looked up, and preflight checks it.

The looking is done in a child process with a deadline, so that a hung mount freezes nothing.
"""

import contextlib
import os
import signal
import subprocess
from typing import Literal

import msgspec
from msgspec import Struct

from feedbench.engine.launch import launcher
from feedbench.engine.system import linux
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan

CheckOutcome = tuple[Literal["ok", "warning", "failed"], str]

# preview: only the plan is wanted, so nothing on the storage is an obstacle and no check is made.
# dry-run: as a run, except that the dataset need not be there yet. doctor: try more, and take longer.
Purpose = Literal["run", "dry-run", "preview", "doctor"]
DEADLINE_S = 60
CHECKS = (
    *("version", "same-data", "mpi", "dataset", "dataset-size", "c-reads", "space", "inodes"),
    *("loader", "cache", "memory", "descriptors", "processes", "direct-io", "separation", "drop-caches"),
)


class InspectionRequest(Struct, kw_only=True):
    plan: OwnPlan
    # The keys that were set outright. The others give way to what the dataset says.
    given: list[str] = []
    purpose: Purpose = "run"
    # The host that is asked, of several. Only the first settles the plan; the others check it as it is.
    host: str | None = None
    settled: bool = False
    # The first host makes a file of this name, and the others look for it at this path.
    marker: str | None = None
    # For another host. It may hold secrets.
    environment: dict[str, str] = {}


class Inspection(Struct, tag=True):
    plan: OwnPlan
    notices: list[str] = []
    # None where the file system does not tell.
    free_bytes: int | None = None
    # How many files the plan will make.
    new_files: int = 0
    # In a preview: why the dataset that is there cannot serve this plan.
    obstacle: str | None = None
    # What this host sees of the storage: the marker, and the sizes of a sample of files.
    marker: str | None = None
    sizes: list[int | None] = []


class Refused(Struct, tag=True):
    message: str


def inspect_storage(request: InspectionRequest) -> Inspection:
    where, command = request.plan.folder, linux.python_module("planning.inspector")
    if request.host:
        where, command = f"{where} on {request.host}", launcher.on_host(request.plan.launching, request.host, command)
    try:
        code, output, errors = run_briefly(
            command, msgspec.json.encode(request), DEADLINE_S, None if request.host else dict(os.environ)
        )
    except subprocess.TimeoutExpired:
        raise Refusal(f"{where} has not answered for {DEADLINE_S} s. Check its mount or its server.") from None
    if code or not output.strip():
        raise Refusal(f"Looking at {where} failed with code {code}. {errors.strip().rpartition(chr(10))[2]}")
    # The last line, because a shell's start-up files may print before it.
    answer: Inspection | Refused = msgspec.json.decode(
        output.rstrip("\n").rpartition("\n")[2], type=Inspection | Refused
    )
    if isinstance(answer, Refused):
        raise Refusal(f"On {request.host}: {answer.message}" if request.host else answer.message)
    return answer


def run_briefly(
    command: list[str], given: bytes, deadline_s: float, environment: dict[str, str] | None = None
) -> tuple[int, str, str]:
    """Its exit code, output and errors. It has no terminal to ask a question on."""
    pipe, environment = subprocess.PIPE, environment or launcher.without_keys()
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True)
    try:
        output, errors = child.communicate(given, deadline_s)
    finally:
        # Not waited for: stuck in the kernel, it may never end.
        if child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    return child.returncode, output.decode(errors="replace"), errors.decode(errors="replace")
