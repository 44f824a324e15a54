"""What is observed of a run. The journal stores these, and every view is computed from them.

Counters are cumulative, and None is "not measured". Samples are stored as arrays, so a new field
goes at the end and has a default. Those that come in thousands are hidden from the garbage collector.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import astuple

from feedbench.engine.system.cgroup import Memory
from feedbench.engine.telemetry.waits import Link

State = Literal[
    "starting", "waiting", "computing", "io-wait", "sync-wait", "running", "stopped", "done", "dead", "unknown"
]
# One of `BEFORE_WORK`, "ending", or a load's own word for what its ranks do.
Phase = str
# Only a group of a mix waits, for its time to start.
BEFORE_WORK = ("starting", "waiting")


class Request(Struct, array_like=True, gc=False):
    """A storage request that has not come back."""

    file: str | None
    age_s: float
    # Its thread was seen asleep in the kernel. An old request that is not may only be waiting for the GIL.
    blocked: bool = False


class ReaderLoad(Struct, array_like=True, gc=False):
    """Of the time that a rank's readers spent in requests, how much they needed a CPU for."""

    request_s: float
    wanted_cpu_s: float
    # With io_uring, one thread has many requests in flight.
    requests_a_thread: int = 1


class Workers(Struct, array_like=True, gc=False):
    """A rank's other processes. The rank's counters include theirs."""

    count: int
    cpu_s: float
    stopped_pid: int | None = None
    # One of them never rests. Known only of a watched job's.
    spinning: bool = False


class CacheUse(Struct, gc=False):
    """What readers have done with our node-local cache."""

    hits: int
    misses: int
    fetched_bytes: int
    evicted_bytes: int

    @property
    def hit_percent(self) -> float | None:
        return 100 * self.hits / (self.hits + self.misses) if self.hits + self.misses else None


def total_use(uses: Iterable[CacheUse | None]) -> CacheUse | None:
    rows = [astuple(use) for use in uses if use]
    return CacheUse(*map(sum, zip(*rows, strict=True))) if rows else None


class Times(Struct, array_like=True, gc=False):
    """Where a training rank's time went, the wait that it is in included."""

    io_wait_s: float
    # A watched loop shows only its wait for data.
    compute_s: float = 0
    sync_wait_s: float = 0
    # The two sides of the official AU.
    au_compute_s: float = 0
    au_total_s: float = 0
    # The official AU so far: the mean over the epochs, the one under way included.
    au_percent: float | None = None

    @property
    def total_s(self) -> float:
        return self.compute_s + self.io_wait_s + self.sync_wait_s


# What a look at a rank shows it doing.
Activity = Literal["data_wait", "decoding", "computing", "sync_wait", "unknown"]


class Outside(Struct, array_like=True, gc=False, frozen=True):
    """What is known only of a watched rank."""

    # None where the file system does not tell.
    storage_read_bytes: int | None = None
    # All that it wrote, to pipes and terminals too. It is a sign of life, and no measure of storage.
    output_bytes: int = 0
    socket_bytes: int = 0
    # Of its reads, those of the same cached files again by busy processes, and one such file.
    reread_bytes: int = 0
    reread_file: str | None = None
    # Reads that may have come from a pipe, and so are not counted.
    doubtful_bytes: int = 0
    # All its processes are blocked, and none on a timer.
    parked: bool = False
    # What it did in the stack samples since the last tick, and in the far more frequent looks at the kernel's state.
    activities: tuple[Activity, ...] = ()
    moments: tuple[Activity, ...] = ()
    waits_on: tuple[Link, ...] = ()
    # What servers outside the job have sent it, and the server that has sent most.
    network_read_bytes: int = 0
    server: str | None = None


class FileSizes(Struct):
    """A sample of the files that a watched job reads."""

    count: int
    mean_bytes: float
    stdev_bytes: float
    example: str
    # Otherwise they were only seen to be open.
    were_read: bool = True


class Save(Struct, array_like=True):
    """A burst of one process's writes to files, which has ended so long before the sample."""

    folder: str | None
    bytes: int
    duration_s: float
    ago_s: float


class RankSample(Struct, array_like=True, gc=False):
    rank: int
    pid: int | None = None
    state: State = "starting"
    step: int | None = None
    epoch: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    # What an earlier, interrupted datagen had already written.
    skipped_bytes: int = 0
    rss_bytes: int | None = None
    cpu_s: float | None = None
    times: Times | None = None
    oldest_request: Request | None = None
    # RSS less files and shared memory.
    private_bytes: int | None = None
    fetched_bytes: int | None = None
    # An estimate, from page faults, of what was read through mmap.
    faulted_bytes: int = 0
    # The main thread has been on a CPU or queued for one, nearly without rest.
    spinning: bool = False
    # In an fsync or a cache drop, which may be long and silent.
    flushing: bool = False
    readers: ReaderLoad | None = None
    workers: Workers | None = None
    cache: CacheUse | None = None
    # Its processes' share of the memory that they use, in which a shared page counts once.
    pss_bytes: int | None = None
    watched: Outside | None = None
    # Requests that were sent again.
    retries: int | None = None
    # It has nothing to ask of the storage just now, as its workload intends.
    resting: bool = False

    @property
    def outside(self) -> Outside:
        return self.watched or _UNSEEN


_UNSEEN = Outside()


def total_retries(ranks: list[RankSample]) -> int | None:
    """Return 0 only if every rank knows that it had none."""
    counts = [rank.retries for rank in ranks]
    return sum(filter(None, counts)) or (None if None in counts or not counts else 0)


def earlier_samples(before: list[RankSample], now: list[RankSample]) -> list[RankSample]:
    """Return the earlier sample of each rank in `now`, or an empty one. Pairs would keep the garbage collector busy."""
    earlier = {rank.rank: rank for rank in before}
    return [earlier.get(rank.rank) or RankSample(rank.rank) for rank in now]


class HostLoad(Struct, array_like=True):
    """A whole host's counters, the neighbours' work included."""

    cpu_busy_s: float | None = None
    cpu_total_s: float | None = None
    disk_read_bytes: int | None = None
    disk_written_bytes: int | None = None
    net_received_bytes: int | None = None
    net_sent_bytes: int | None = None
    # Time in which some task was held up by I/O.
    io_stalled_s: float | None = None
    # Two parts of the busy time: in the kernel on a thread's behalf, and in interrupts, which do the network's work.
    cpu_system_s: float | None = None
    cpu_interrupt_s: float | None = None


class Served(Struct, array_like=True, gc=False):
    """The host's own count of one kind of request to the storage under test, whoever made it."""

    # Such as "disk sda" or "NFS READ".
    source: str
    count: int
    # The sum of their times.
    total_s: float | None = None
    # The time in which any was in flight.
    busy_s: float | None = None


class LinkLoad(Struct, array_like=True, gc=False):
    name: str
    received_bytes: int
    sent_bytes: int
    speed_bytes_per_s: float | None


class Space(Struct, array_like=True):
    """A file system that is being written to."""

    path: str
    free_bytes: int
    free_inodes: int | None


class CacheScan(Struct):
    """What a node-local cache holds."""

    used_bytes: int
    shards: int
    # Shards with a reader count above zero, and those of them that no live process has open.
    pinned_shards: int
    orphaned_shards: int
    orphaned_bytes: int
    # On the clock of its host's samples.
    clock_s: float = 0
    # Known only of our own cache.
    pinned_bytes: int | None = None


class HostSample(Struct, array_like=True):
    host: str
    # Seconds since this host's counters were zero, by its own clock. Never compare it with another host's.
    clock_s: float
    ranks: list[RankSample]
    load: HostLoad = field(default_factory=HostLoad)
    memory: Memory | None = None
    spaces: list[Space] = []
    cache: CacheScan | None = None
    # Above zero, this is an earlier sample again, because none has come for so long.
    silent_s: float = 0
    # Why its probe has ended, if it has.
    gone: str | None = None
    files: FileSizes | None = None
    # How many CPUs our ranks may use between them.
    usable_cpus: float | None = None
    served: list[Served] = []
    # Those that have carried enough to matter.
    links: list[LinkLoad] = []
    # The CPU time of the FUSE daemon that serves the storage under test, if it could be found.
    daemon_cpu_s: float | None = None
    # What the mount has read from its server, for whichever program. Only NFS tells.
    mount_read_bytes: int | None = None
    saves: list[Save] = []


class Logged(Struct, array_like=True):
    """What a watched job's output says of its progress."""

    epoch: int | None = None
    step: int | None = None
    steps: int | None = None
    au_percent: float | None = None
    # Steps compare only while this stays the same. Another bar counts something else.
    counter: int = 0


class Lap(Struct):
    """A checkpoint that every rank has finished."""

    saving: bool
    number: int
    slowest_s: float
    moved_bytes: int | None = None


class Latencies(Struct):
    """Each rank's requests so far, in the buckets of `latency`."""

    by_rank: dict[int, dict[int, int]]
    # How many buckets each count stands for, from the one that it is listed under. The first release merged four.
    width: int = 4


class Tick(Struct, dict=True):
    elapsed_s: float
    phase: Phase
    hosts: list[HostSample]
    logged: Logged | None = None
    # A watched job prints the same lines over and over, or redraws a bar.
    repeating: bool = False
    # The latest few.
    checkpoints: list[Lap] = []
    # How many of a watched job's lines have said something new, and those that it is still drawing.
    news: int = 0
    status_lines: list[str] = []
    # How many more lines were like an earlier one but for their numbers, as a heartbeat's are.
    chatter: int = 0

    @cached_property
    def counter(self) -> int | None:
        """Say what counts a watched job's steps: `feedbench.track` is 0, and a counter in its output is above that."""
        return 0 if any(rank.times for rank in self.ranks) else self.logged.counter if self.logged else None

    @property
    def step(self) -> int | None:
        if self.logged and self.counter:
            return self.logged.step
        return min((rank.step for rank in self.ranks if rank.step is not None), default=None)

    @cached_property
    def ranks(self) -> list[RankSample]:
        return [rank for host in self.hosts for rank in host.ranks]

    def sample_of(self, number: int) -> RankSample | None:
        return next((rank for rank in self.ranks if rank.rank == number), None)


def from_server(tick: Tick) -> int | None:
    """Return what the hosts' mounts have read from their server, if all of them tell."""
    counts = [host.mount_read_bytes for host in tick.hosts]
    return None if None in counts or not counts else sum(filter(None, counts))


class Death(Struct, tag="death", kw_only=True):
    """A rank, or one of its workers, that ended without finishing its work."""

    rank: int
    host: str
    pid: int | None
    worker: bool = False
    signal: int | None = None
    exit_code: int | None = None
    # The kernel's record of an OOM kill.
    oom_evidence: str | None = None
    # The rank's own account, if it could give one.
    error: str | None = None
    errno: int | None = None
    file: str | None = None
    last_file: str | None = None
    rss_bytes: int | None = None
    stack: str | None = None
    # It only followed the end of another rank, and nothing tells which.
    after_another: bool = False
    # It is a script's Python, in a job without ranks. The script may go on.
    under_script: bool | None = None
    # A folder on a file system that the job has filled.
    full_disk: str | None = None

    @property
    def code(self) -> int | None:
        """Negative for a signal, and None if the kernel would not tell."""
        return -self.signal if self.signal else self.exit_code


class Stack(Struct, tag="stack"):
    """Where a rank is, or why that could not be found out."""

    rank: int
    text: str
    captured: bool = True

    @property
    def main_thread(self) -> str:
        return self.text.partition("\n\n")[0]
