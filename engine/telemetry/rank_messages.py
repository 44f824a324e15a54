"""What a rank tells its probe, over a Unix socket. The probe passes it on to the supervisor."""

from msgspec import Struct

from feedbench.engine.telemetry.samples import CacheUse, ReaderLoad
from feedbench.workloads.plan import OwnPlan

MAX_BYTES = 200_000


class Assignment(Struct, tag=True):
    plan: OwnPlan
    # For the ranks to set. It may hold secrets.
    environment: dict[str, str] = {}


class Hello(Struct, tag=True):
    """Answered with an `Assignment`, the counter page and a file for stacks."""

    rank: int
    pid: int


class FirstStep(Struct, tag=True):
    pass


class Epoch(Struct, tag=True):
    epoch: int
    steps: int
    wall_s: float
    compute_s: float
    io_wait_s: float
    sync_wait_s: float
    # The official window: the epoch less its first step's wait and compute.
    window_s: float
    window_compute_s: float
    read_bytes: int
    # From the epoch's start until its last read came back.
    reading_s: float = 0
    first_step_s: float = 0
    # Of the steps after the first.
    longest_step_s: float = 0
    longest_compute_s: float = 0


class Checkpointed(Struct, tag=True):
    saving: bool
    number: int
    seconds: float
    # Files that another tool wrote can be larger than the plan's.
    moved_bytes: int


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


Progress = FirstStep | Epoch | Checkpointed | CacheDrop | Finished
Report = Hello | Progress | Failed | Exited
