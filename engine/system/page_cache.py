"""Dropping this host's page cache, where that is permitted. Nothing here can prompt."""

import os
import subprocess

_CONTROL = "/proc/sys/vm/drop_caches"
# DLIO's own command, to the letter, because that is what sites allow in sudoers.
_DROP = ["sh", "-c", f"echo 3 > {_CONTROL}"]
_NO_SUDO = f"{_CONTROL} is not writable, and there is no sudo"


class DropFailed(Exception):
    """The text says why. After a time-out it is worth trying again, and after a refusal it is not."""

    def __init__(self, reason: str, timed_out: bool = False) -> None:
        super().__init__(reason)
        self.timed_out = timed_out


def drop(deadline_s: float) -> None:
    # The kernel drops only pages that are clean.
    _run(["sync"], deadline_s)
    _run(_DROP if os.access(_CONTROL, os.W_OK) else ["sudo", "-n", *_DROP], deadline_s)


def obstacle() -> str | None:
    if os.access(_CONTROL, os.W_OK):
        return None
    if not os.geteuid():
        return f"{_CONTROL} is not writable, even for root"
    try:
        # Asks whether the command is allowed, and does not run it.
        _run(["sudo", "-n", "-l", *_DROP], 5)
    except DropFailed as failure:
        return str(failure)
    return None


def _run(command: list[str], deadline_s: float) -> None:
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    except OSError as error:
        no_sudo = command[0] == "sudo" and isinstance(error, FileNotFoundError)
        raise DropFailed(_NO_SUDO if no_sudo else f"{command[0]}: {error.strerror}") from None
    try:
        complaint = child.communicate(timeout=deadline_s)[1].decode(errors="replace").strip()
    except subprocess.TimeoutExpired:
        raise DropFailed(f"it took more than {deadline_s:g} s", timed_out=True) from None
    if child.returncode:
        raise DropFailed(complaint or f"sudo does not allow sh -c '{_DROP[2]}'")
