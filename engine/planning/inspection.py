"""From a draft plan to one that can run: what it leaves open is looked up, and preflight checks it.

The looking is done in a child process with a deadline, so that a hung mount freezes nothing.
"""

import contextlib
import os
import shlex
import signal
import subprocess

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.jobs.preflight import Purpose
from feedbench.engine.launch import launcher
from feedbench.engine.system import linux, secrets
from feedbench.engine.system.logs import log
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan

DEADLINE_S = 60


# Those that any job may have. A kind of job adds its own.
COMMON_CHECKS = (
    *("version", "same-data", "mpi", "dataset-size", "c-reads", "space", "inodes"),
    *("cpus", "memory", "descriptors", "processes", "direct-io", "endpoints", "separation", "drop-caches"),
    "cold-reads",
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


class _UnreadPlan(Struct):
    plan: Raw


def plan_in(message: bytes) -> OwnPlan:
    """Read the plan in a request or an answer as the type that its job has."""
    plan = jobs.decode_plan(bytes(msgspec.json.decode(message, type=_UnreadPlan).plan))
    assert isinstance(plan, OwnPlan)
    return plan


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
    line = output.rstrip("\n").rpartition("\n")[2].encode()
    answer: Inspection | Refused = msgspec.json.decode(line, type=Inspection | Refused)
    if isinstance(answer, Refused):
        raise Refusal(f"On {request.host}: {answer.message}" if request.host else answer.message)
    return replace(answer, plan=plan_in(line))


def run_briefly(
    command: list[str], given: bytes, deadline_s: float, environment: dict[str, str] | None = None
) -> tuple[int, str, str]:
    """Return a command's exit code, output and errors. It gets no terminal to ask a question on."""
    log.info("Running: %s", shlex.join(secrets.redact_own_command(command)))
    pipe, environment = subprocess.PIPE, environment or launcher.environment()
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True)
    try:
        output, errors = child.communicate(given, deadline_s)
    finally:
        # Not waited for: stuck in the kernel, it may never end.
        if child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    return child.returncode, output.decode(errors="replace"), errors.decode(errors="replace")
