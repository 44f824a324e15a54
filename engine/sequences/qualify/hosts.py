"""The hosts 2, 4, 8 and more together, and each host alone."""

import time
from collections.abc import Sequence
from statistics import median_low

from feedbench.engine.jobs.datasheet import points as sheet
from feedbench.engine.jobs.datasheet.points import WAYS, Operation, Point
from feedbench.engine.options.requirements import LEAST_TRIALS, Requirement
from feedbench.engine.records.qualification import HostAlone, HostsTogether
from feedbench.engine.sequences.qualify import outliers, rates, sheet_runs
from feedbench.engine.sequences.qualify.bench import Bench
from feedbench.engine.sequences.qualify.sheet_runs import Measured
from feedbench.engine.storage.sampling import spread
from feedbench.workloads import units

# So many hosts are tried alone even in a short qualification, and never more than the second number.
_LEAST_ALONE, _MOST_ALONE = 4, 400
# Where not all fit in one run, this share of the time is for the hosts together.
_TOGETHER_SHARE = 0.35


def least_s(hosts: int, required: bool) -> float:
    alone = min(hosts, _MOST_ALONE if required else _LEAST_ALONE)
    return sheet_runs.least_s(len(WAYS) * (alone + len(_counts(hosts))))


def measure(bench: Bench, until_s: float) -> None:
    names, required = bench.found.brief.hosts, bench.required("read-per-host", "write-per-host")
    size = sheet.usual_size(sheet_runs.sizes(bench))
    sets = [Point(way, size, hosts=count) for count in reversed(_counts(len(names))) for way in WAYS]

    def singly(hosts: Sequence[str]) -> list[Point]:
        return [Point(way, size, host=host) for host in hosts for way in WAYS]

    if len(names) <= max(_LEAST_ALONE, _room_for(bench.work_s(until_s)) - len(sets) // len(WAYS)):
        caption = "each host alone, and the hosts together"
        together = alone = sheet_runs.measure(bench, singly(names) + sets, caption, until_s, 0, bool(required))
    else:
        share_s = time.monotonic() + _TOGETHER_SHARE * (until_s - time.monotonic())
        together = sheet_runs.measure(bench, sets, "the hosts together", share_s)
        shares = [each.least_per_s for way in WAYS if (each := together.of(Point(way, size, hosts=len(names))))]
        chosen = sample(names, shares, max(_LEAST_ALONE, _room_for(bench.work_s(until_s))))
        alone = sheet_runs.measure(bench, singly(chosen), "hosts alone", until_s, 0, bool(required))
    _record(bench, size, alone, together)
    bench.repeated_by("Hosts alone", alone.only(*singly([each.host for each in bench.found.metrics.per_host])))
    bench.repeated_by("Hosts together", together.only(*sets))
    for requirement in required:
        _judge(requirement, names, size, alone, together)


def sample(names: Sequence[str], shares: Sequence[dict[str, float]], count: int) -> list[str]:
    """Choose so many hosts: half are those that got the least beside all others, and the rest are evenly spread."""
    usual = [median_low(share.values()) or 1 for share in shares]

    def standing(name: str) -> float:
        return min((share[name] / middle for share, middle in zip(shares, usual, strict=True)), default=1)

    suspects = sorted(names, key=standing)[: (count - 1) // 2]
    rest = [name for name in names if name not in suspects]
    return suspects + [rest[at] for at in spread(len(rest), count - len(suspects))]


def _counts(hosts: int) -> list[int]:
    return [*(2**power for power in range(1, (hosts - 1).bit_length())), hosts]


def _room_for(work_s: float) -> int:
    """Return how many hosts, or sets of hosts, can be tried in this time, even if each takes twice its least."""
    return min(_MOST_ALONE, int(work_s / sheet_runs.least_s(2 * len(WAYS))))


def _trials(measured: Measured, names: Sequence[str], way: Operation, size: int) -> dict[str, list[float]]:
    tried = ((name, measured.of(Point(way, size, host=name))) for name in names)
    return {name: [size * rate for rate in each.trials_per_s] for name, each in tried if each}


def _record(bench: Bench, size: int, alone: Measured, together: Measured) -> None:
    found, names = bench.found, bench.found.brief.hosts
    read, written = (_trials(alone, names, way, size) for way in ("read", "write"))
    slow = outliers.slow_hosts(read) | outliers.slow_hosts(written)
    facts = outliers.facts_of(alone.result.system.hosts if alone.result.system else [], alone.metrics)
    usual = [each for name, each in facts.items() if name not in slow]
    tried = found.metrics.per_host = [
        HostAlone(
            host=name,
            read_bytes_per_s=median_low(read[name]),
            write_bytes_per_s=median_low(written[name]),
            trials=len(read[name]),
            outlier=name in slow,
            differences=outliers.differences(facts.get(name, {}), usual) if name in slow else [],
        )
        for name in read
    ]
    found.metrics.scaling = []
    if tried:
        one = [median_low(map(median_low, each.values())) for each in (read, written)]
        found.metrics.scaling.append(HostsTogether(hosts=1, read_bytes_per_s=one[0], write_bytes_per_s=one[1]))
    for count in _counts(len(names)):
        reads, writes = (together.of(Point(way, size, hosts=count)) for way in ("read", "write"))
        if reads and writes:
            found.metrics.scaling.append(
                HostsTogether(hosts=count, read_bytes_per_s=reads.rate, write_bytes_per_s=writes.rate)
            )
    if len(tried) < len(names):
        found.notes.append(
            f"The time was enough to try {len(tried):,} of the {len(names):,} hosts alone: those that got the least "
            "when all worked together, and an even sample of the rest."
        )
    if tried and min(map(len, read.values())) == 1:
        found.no_time_for.append("the repeated trials that it takes to name a slow host")


def _judge(required: Requirement, names: Sequence[str], size: int, alone: Measured, together: Measured) -> None:
    """A host that was not tried alone can do at least what it did beside all the others."""
    way: Operation = "read" if required.kind == "read-per-host" else "write"
    if not (trials := _trials(alone, names, way, size)):
        required.basis = rates.NO_TIME
        return
    outcomes = {name: required.outcome_of(each) for name, each in trials.items()}
    slowest = min(
        trials, key=lambda name: (outcomes[name] is not False, outcomes[name] is True, median_low(trials[name]))
    )
    rates.judge(required, alone.of(Point(way, size, host=slowest)), f"The slowest host is {slowest}, in ")
    beside = together.of(Point(way, size, hosts=len(names)))
    shares = beside.least_per_s if beside and len(beside.trials_per_s) >= LEAST_TRIALS else {}
    unknown = [name for name in names if name not in trials and size * shares.get(name, 0) < required.required]
    if required.met and unknown:
        required.met = None
        required.basis += f" But there was no time to try {units.counted(len(unknown), 'host')} alone."
