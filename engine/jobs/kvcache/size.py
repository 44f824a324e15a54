"""`kvcache datasize`: the space that a run takes. That depends on the storage's speed, so a trial is simulated."""

from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.jobs.benchmark import SizeAnswer
from feedbench.engine.jobs.kvcache.group import KvGroup
from feedbench.engine.jobs.kvcache.options import KvOptions
from feedbench.engine.jobs.kvcache.preflight import largest_entry_bytes
from feedbench.engine.jobs.load import Draft
from feedbench.engine.options.run_options import Notify
from feedbench.workloads import units
from feedbench.workloads.kvcache.simulation import Simulation
from feedbench.workloads.rules.verdict import judge

_MANY_USERS = 1000


class OptionSize(Struct):
    option: int | None
    model: str
    token_bytes: int
    mean_entry_bytes: float
    largest_entry_bytes: int
    # For one rank.
    disk_bytes: int


class CacheSize(Struct):
    total_disk_bytes: int
    bandwidth_bytes_per_s: int
    options: list[OptionSize]


def answer(drafted: Draft, options: KvOptions, notify: Notify) -> SizeAnswer:
    if (options.num_users or 0) > _MANY_USERS:
        notify("Simulating a trial of so many users may take a minute.")
    group, bytes_per_s, sizes = drafted.group, options.bandwidth, []
    assert isinstance(group, KvGroup)
    rows: list[tuple[str, ...]] = [("", "model", "mean entry", "largest", "per rank")]
    for setting in group.workload.settings:
        tiers = Simulation(group.workload, setting, bytes_per_s).server.tiers
        mean, largest = tiers.written_bytes / max(1, tiers.writes), largest_entry_bytes(group.workload, setting)
        token_bytes = group.workload.token_bytes(setting)
        sizes.append(OptionSize(setting.option, setting.model, token_bytes, mean, largest, tiers.peak_storage_bytes))
        rows.append((setting.name, setting.model, *map(units.size, (mean, largest, tiers.peak_storage_bytes))))
    total = group.ranks * max(size.disk_bytes for size in sizes)
    notes = [
        "Each trial starts with an empty cache. Slower storage is given less to keep: --bandwidth sets its rate.",
        "Outside --closed and --open, a run keeps at most 100 GiB unless --storage-capacity-gb gives each rank more.",
        "With less space a run still works, but it removes old entries, and so differs from one that has room.",
    ]
    return SizeAnswer(
        judge(replace(group.facts(), ranks_per_host=None)),
        f"{group.title} takes {units.size(total)}, if each rank's reads and writes get {units.rate(bytes_per_s)}.",
        rows,
        notes,
        CacheSize(total, bytes_per_s, sizes),
    )
