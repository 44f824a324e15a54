"""Making a memory cgroup, in which the kernel really kills a job that outgrows it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from feedbench.engine.system.cgroup import locate, memberships


@contextlib.contextmanager
def limited(limit_bytes: int) -> Iterator[Path | None]:
    """Yield a new, empty cgroup with this limit and no swap, or None if we may not make one."""
    own = locate(memberships(os.getpid()))
    # In version 2 a cgroup that holds processes cannot hand a controller down, so ours goes beside it.
    parent = own and (own.folder if own.version == 1 or own.folder == own.top else own.folder.parent)
    with contextlib.ExitStack() as cleanup:
        folder = None
        with contextlib.suppress(OSError):
            if own and parent:
                made = Path(tempfile.mkdtemp(prefix="feedbench-", dir=parent))
                cleanup.callback(made.rmdir)
                with (made / own.names.limit).open("r+") as file:
                    file.write(str(limit_bytes))
                folder = made
                (made / ("memory.swappiness" if own.version == 1 else "memory.swap.max")).write_text("0")
        yield folder
