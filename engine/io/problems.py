"""The ways in which a transfer ends early."""

import contextlib
from collections.abc import Iterator

from feedbench.workloads.errors import Damaged

# The native engine's code for `Stopped`. It is no errno, because a file system may give any of those.
STOPPED = -2


class FileProblem(Exception):
    """One file could not be read or written whole."""

    def __init__(self, path: str, cause: OSError | Damaged, verb: str = "read") -> None:
        self.path = path
        self.errno = cause.errno if isinstance(cause, OSError) else None
        if isinstance(cause, Damaged):
            super().__init__(f"{path} {cause}")
        elif isinstance(cause, FileNotFoundError) and verb == "read":
            super().__init__(f"{path} is missing")
        else:
            super().__init__(f"{path} cannot be {verb}: {cause.strerror}")


class Stopped(Exception):
    """The session was stopped, and waits no longer for this transfer."""


def short(found: int, size: int) -> Damaged:
    return Damaged(f"is short: it has {found:,} of {size:,} bytes" if found else "is empty")


@contextlib.contextmanager
def named(path: str, verb: str = "read") -> Iterator[None]:
    """Turn an error into a `FileProblem` of this path."""
    try:
        yield
    except (OSError, Damaged) as error:
        raise FileProblem(path, error, verb) from None
