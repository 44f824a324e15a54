"""Call a function in a child process, so that a hung mount holds up nobody else. The child may be on another host.

The call goes to the child's standard input as a pickle, and the answer comes back as JSON of a known type. So a child
trusts its parent, and the parent runs nothing that a child sends.
"""

import contextlib
import os
import pickle
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Generic, TypeVar, cast

import msgspec
from msgspec import Struct

from feedbench.engine.system import linux, secrets
from feedbench.engine.system.logs import log
from feedbench.workloads.errors import Refusal

Answer = TypeVar("Answer")
COMMAND = linux.python_module("system.child")


class _Reply(Struct, Generic[Answer]):
    answer: Answer | None = None
    refusal: str | None = None


def call(function: Callable[..., object], *arguments: object, variables: dict[str, str] | None = None) -> bytes:
    """Return the standard input that makes `COMMAND` set these environment variables and call the function."""
    return pickle.dumps((variables or {}, function, arguments))


def answer(output: str, answer_type: type[Answer]) -> Answer:
    """Return what the function returned, given what the child printed. If it raised a Refusal, raise that."""
    # The last line, because a shell's start-up files may print before it.
    reply = msgspec.json.decode(output.rpartition("\n")[2], type=_Reply[answer_type])  # type: ignore[valid-type]
    if reply.refusal:
        raise Refusal(reply.refusal)
    return cast(Answer, reply.answer)


def run_briefly(
    command: list[str], given: bytes, deadline_s: float | None, environment: dict[str, str] | None = None
) -> tuple[int, str, str]:
    """Return a command's exit code, output and errors. It gets no terminal to ask a question on."""
    log.info("Running: %s", shlex.join(secrets.redact_own_command(command)))
    pipe = subprocess.PIPE
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True)
    try:
        output, errors = child.communicate(given, deadline_s)
    finally:
        # Not waited for: stuck in the kernel, it may never end.
        if child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    return child.returncode, output.decode(errors="replace"), errors.decode(errors="replace")


if __name__ == "__main__":
    variables, function, arguments = pickle.load(sys.stdin.buffer)
    linux.set_variables(variables)
    try:
        reply: _Reply[object] = _Reply(function(*arguments))
    except Refusal as refusal:
        reply = _Reply(refusal=str(refusal))
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(reply))
