"""What one stretch of work shows of its limit: a few seconds of a live run, or a whole run. A result stores it."""

from typing import Literal

from msgspec import Struct


class HostCpu(Struct, kw_only=True):
    """One host's CPU use while its ranks moved data. Shares are of the CPUs that they may use."""

    host: str
    cpus: float
    ranks_share: float
    # Of the storage's client software outside the ranks, such as a FUSE daemon. None if that cannot be told apart.
    helpers_share: float | None = None
    # Of all programs. None for a run that was too short to be sampled twice.
    busy_share: float | None = None


class FullLink(Struct):
    """A network link that the ranks' traffic kept full."""

    host: str
    name: str
    # These two are means over the samples in which it was full.
    bytes_per_s: float
    used_percent: float
    time_percent: float


class Laggard(Struct, kw_only=True):
    """The ranks that were slower than the rest, and what they have in common that the rest do not."""

    ranks: list[int]
    hosts: list[str] = []
    endpoints: list[str] = []
    # Otherwise they lacked CPU.
    slow_requests: bool = True


class Outage(Struct, kw_only=True):
    """A time in which requests were waiting and none came back. Its ends are known to about half a second."""

    start_s: float
    start_unix_s: float | None
    duration_s: float
    ended: bool = True
    # The hosts or endpoints whose requests were waiting, unless all were.
    only_on: list[str] = []


class Evidence(Struct, kw_only=True):
    seconds: float
    # Read and written.
    bytes_per_s: float
    # What the job got, as a share of what it needs to meet its target. None if it takes all that it can get.
    target_share: float | None = None
    # The run is inconclusive, so its figures are not the storage's.
    doubtful: bool = False
    # Its epochs had one step each, which AU leaves out.
    lacks_au: bool = False
    cached_percent: float | None = None
    # The folder is itself memory, as tmpfs is.
    in_memory: bool = False
    on_fuse: bool = False
    through_node_cache: bool = False
    # The job's workers spent their time in pauses that the workload asks for, such as generating tokens.
    paces_itself: bool = False
    # The time that the ranks lost went to waiting for requests.
    waits_for_requests: bool = True
    # How much of their requests' time the ranks' threads were on a CPU or queued for one.
    request_cpu_share: float | None = None
    # One thread has many requests in flight, as with io_uring.
    shares_threads: bool = False
    # Work queued for the job's own threads, though the storage was no slower with all of them busy than with one.
    lacks_threads: bool = False
    # Where Python makes the requests: the most cores that one rank used outside the kernel.
    interpreter_cores: float | None = None
    # Of the host that was nearest to being full.
    cpu: HostCpu | None = None
    full_links: list[FullLink] = []
    laggard: Laggard | None = None
    outages: list[Outage] = []
    # The rest is known only of a whole run. Requests are its reads and writes.
    read_bytes_per_s: float = 0
    in_flight: float | None = None
    requests_per_s: float | None = None
    median_request_s: float | None = None
    # What the client may do to a request on its way: the page cache merges them, and direct I/O splits large ones.
    passed_on: Literal["merged", "split", "whole"] = "merged"
    # Of the time in all operations.
    opens_share: float = 0
    median_open_s: float | None = None

    @property
    def request_bytes(self) -> float:
        return self.bytes_per_s / self.requests_per_s if self.requests_per_s else 0

    @property
    def met_target(self) -> bool:
        return (self.target_share or 0) >= 1
