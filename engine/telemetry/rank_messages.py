"""What a rank tells its probe, over a Unix socket. The probe passes it on to the supervisor."""

from msgspec import Struct

from feedbench.engine.telemetry.samples import CacheUse, ReaderLoad
from feedbench.engine.telemetry.work_times import Burst

MAX_BYTES = 200_000


class Assignment(Struct, tag=True):
    job: str
    # In MessagePack, because only the job's folder knows its type.
    group: bytes
    # For the ranks to set. It may hold secrets.
    environment: dict[str, str] = {}
    # Each probe fills this in for its host.
    ranks_here: int = 1


class Hello(Struct, tag=True):
    """Answered with an `Assignment`, the counter page and a file for stacks."""

    rank: int
    pid: int


class Measured(Struct, tag=True):
    """A report of the job's own, such as an epoch's times. Only the job's collector decodes it."""

    data: bytes
    # Otherwise it may wait for the next tick.
    urgent: bool


class CacheDrop(Struct, tag=True):
    error: str | None


class Finished(Struct, tag=True, kw_only=True):
    wall_s: float
    files: int = 0
    read_bytes: int = 0
    written_bytes: int = 0
    latency: dict[int, int] = {}
    # What the kernel fetched from storage meanwhile.
    fetched_bytes: int | None = None
    # Those of its reads that the page cache is meant to answer, because another rank of its host makes them too.
    shared_bytes: int = 0
    # Of a sample of its files, the share that could not be evicted from the page cache.
    stuck_percent: float | None = None
    retries: int = 0
    # The sum of its operations' times.
    busy_s: float = 0
    # The CPU time that it used within `wall_s`.
    cpu_s: float | None = None
    # The share of its CPU time that was not the kernel's.
    user_share: float = 0
    readers: ReaderLoad | None = None
    cache: CacheUse | None = None
    problem_count: int = 0
    # The first few, each a sentence that names a file.
    problems: list[str] = []


class Failed(Struct, tag=True, kw_only=True):
    error: str
    errno: int | None = None
    file: str | None = None
    stack: str | None = None


class Exited(Struct, tag=True):
    """From the rank's keeper. A negative code is a signal."""

    code: int
    # From the rank instead, of one of its loader's workers.
    worker: int | None = None


Progress = Measured | Burst | CacheDrop | Finished
Report = Hello | Progress | Failed | Exited
