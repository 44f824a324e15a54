"""What a rule sees at one tick, and the evidence that each kind of observation carries."""

from typing import Any, Generic, TypeVar, cast

from msgspec import UNSET, Struct, UnsetType, to_builtins
from msgspec.structs import asdict

from feedbench.engine.system.cgroup import Memory
from feedbench.engine.telemetry.finding import FindingKind, Severity
from feedbench.engine.telemetry.samples import CacheScan, Death, Space
from feedbench.engine.telemetry.waits import Link


class Grounds(Struct, kw_only=True):
    """The base of all evidence. In a finding, the fields of a nested struct stand beside the others."""

    # Those of the culprits, in a run on several.
    hosts: list[str] | UnsetType = UNSET

    def flat(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in asdict(self).items():
            found |= asdict(value) if isinstance(value, Struct) else {} if value is UNSET else {name: value}
        found.pop("clock_s", None)
        # People read these in order, and what was seen matters more than where.
        return cast(dict[str, Any], to_builtins(dict(sorted(found.items(), key=lambda each: each[0] == "hosts"))))


class Rates(Struct):
    """The ranks' counters, and beside them the hosts', which also see mmap and sockets."""

    read_bytes_per_s: float | None = None
    cpu_percent: float | None = None
    disk_read_bytes_per_s: float | None = None
    net_received_bytes_per_s: float | None = None
    io_pressure_percent: float | None = None


class TimeShares(Struct):
    """Where a watched job's time went."""

    data_wait_percent: float = 0
    decoding_percent: float = 0
    computing_percent: float = 0
    sync_wait_percent: float = 0
    unknown_percent: float = 0


class Stall(Grounds, kw_only=True):
    idle_s: float = 0
    limit_s: float = 0
    rates: Rates | UnsetType = UNSET
    stacks: dict[str, str] = {}
    # The file that is waited for or read again and again, and the age of the request for it.
    file: str | UnsetType | None = UNSET
    age_s: float | UnsetType = UNSET
    stopped_pids: list[int | None] | UnsetType = UNSET
    # The ranks are in different collectives.
    mismatched: bool | UnsetType = UNSET
    spinning_ranks: list[int] | UnsetType = UNSET
    # Of a watched job's first culprit.
    waits_on: tuple[Link, ...] | UnsetType = UNSET


class Died(Grounds, kw_only=True):
    death: Death
    # That of the last tick before the end.
    phase: str
    signal_name: str | None = None
    limit_bytes: int | None = None
    cgroup: str | None = None

    def flat(self) -> dict[str, Any]:
        return {name: value for name, value in super().flat().items() if value is not None}


class Silence(Grounds, kw_only=True):
    silent_s: float


class Shortfall(Grounds, kw_only=True):
    limit: str | None
    au_percent: float | None
    read_bytes_per_s: float | None
    demanded_bytes_per_s: float | None
    io_wait_percent: float | None
    sync_wait_percent: float | None
    reader_cpu_percent: float | None
    retries: int | UnsetType = UNSET


class CachedReads(Grounds, kw_only=True):
    page_cache_percent: float
    file_system: str | None


class LateRank(Grounds, kw_only=True):
    stack_samples: int
    shares: TimeShares
    waits_on: tuple[Link, ...] = ()


class Slowdown(Grounds, kw_only=True):
    slow_for_s: float
    rates: Rates
    shares: TimeShares | UnsetType
    waits_on: tuple[Link, ...] = ()


class MemoryGrowth(Grounds, kw_only=True):
    growth_bytes_per_s: int
    time_to_limit_s: float
    private_bytes: int
    limit: Memory


class DiskSpace(Grounds, kw_only=True):
    space: Space


class CacheGrowth(Grounds, kw_only=True):
    scan: CacheScan
    limit_bytes: int
    growth_bytes_per_s: float | None


Seen = TypeVar("Seen", bound=Grounds, covariant=True)


class Observation(Struct, Generic[Seen], kw_only=True):
    kind: FindingKind
    severity: Severity
    summary: str
    advice: str
    ranks: list[int] = []
    culprits: list[int] = []
    evidence: Seen
