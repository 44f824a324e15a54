"""Have a child with a deadline touch the storage under test, here or on one of a group's hosts."""

import subprocess
from collections.abc import Callable

from feedbench.engine.launch import launcher
from feedbench.engine.launch.placement import Launching
from feedbench.engine.storage import backend_of
from feedbench.engine.storage.target import Target
from feedbench.engine.system import child
from feedbench.engine.system.child import Answer
from feedbench.workloads.errors import Refusal

DEADLINE_S = 60
_HERE = Launching()


def ask(
    target: Target,
    work: Callable[[], Answer],
    answer_type: type[Answer],
    host: str | None = None,
    how: Launching = _HERE,
    deadline_s: float | None = DEADLINE_S,
) -> Answer:
    """Return what `work` returns. It is a `partial` of a module's function. A `host` of None is this one."""
    where, command, variables, environment = target.folder, child.COMMAND, {}, None
    if host:
        where, command = f"{where} on {host}", launcher.on_host(how, host, command)
        variables, environment = target.variables(), launcher.environment()
    given = child.call(_with_errors_named, target.folder, work, variables=variables)
    try:
        code, output, errors = child.run_briefly(command, given, deadline_s, environment)
    except subprocess.TimeoutExpired:
        raise Refusal(f"{where} has not answered for {deadline_s} s. Check its mount or its server.") from None
    if code or not output.strip():
        raise Refusal(f"Looking at {where} failed with code {code}. {errors.strip().rpartition(chr(10))[2]}")
    try:
        return child.answer(output, answer_type)
    except Refusal as refusal:
        raise Refusal(f"On {host}: {refusal}" if host else str(refusal)) from None


def _with_errors_named(folder: str, work: Callable[[], Answer]) -> Answer:
    try:
        return work()
    except OSError as error:
        advice = " Check the path." * backend_of(folder).is_mounted
        raise Refusal(f"Cannot use {error.filename or folder}: {error.strerror}.{advice}") from None
