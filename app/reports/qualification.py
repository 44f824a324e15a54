"""A qualification's requirements, data sheet and hosts, in tables and sentences that a buyer can read."""

from collections.abc import Iterator

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.jobs.datasheet import metrics as sheet
from feedbench.engine.jobs.datasheet import points
from feedbench.engine.jobs.datasheet.metrics import PointFigures
from feedbench.engine.jobs.metrics import Row, Table
from feedbench.engine.options.requirements import Requirement
from feedbench.engine.records.qualification import NOT_CLOSED, ModelAnswer, Qualification, QualificationMetrics
from feedbench.workloads import units

OUTCOMES = {True: "met", False: "NOT MET", None: "not shown"}
_FILE_OPERATIONS = ("create", "stat", "list", "delete")
_MOST_HOSTS_LISTED = 32


def requirements(found: Qualification) -> Table:
    lines = [
        [
            each.title,
            f"{'at most' if each.at_most else 'at least'} {each.shown(each.required)}",
            each.shown(each.measured),
            OUTCOMES[each.met],
        ]
        for each in found.requirements
    ]
    return [["Requirement", "Required", "Measured", "Outcome"], *lines]


def grounds(required: Requirement) -> str:
    """Say what a requirement's outcome rests on."""
    if len(required.trials) < 2:
        return required.basis
    least, most = (required.shown(pick(required.trials)) for pick in (min, max))
    return f"{f'From {least} to {most}' if least != most else f'Always {least}'}. {required.basis}"


def rows(found: Qualification) -> list[Row]:
    figures = found.metrics
    return [*map(_count, found.models), *figures.rows("completed"), *_of_hosts(figures), *_of_cache(figures)]


def tables(found: Qualification) -> dict[str, Table]:
    figures = found.metrics
    slowest = sorted(figures.per_host, key=lambda each: (not each.outlier, each.read_bytes_per_s or 0))
    alone = [
        [each.host, units.rate(each.read_bytes_per_s), units.rate(each.write_bytes_per_s), "slow" * each.outlier]
        for each in slowest[:_MOST_HOSTS_LISTED]
    ]
    together = [
        [f"{each.hosts:,}", units.rate(each.read_bytes_per_s), units.rate(each.write_bytes_per_s)]
        for each in figures.scaling
    ]
    several = len(found.brief.hosts) > 1
    return {
        "Data sheet: reads and writes": _transfers(found.data_sheet),
        "Data sheet: files per second": _files(found.data_sheet),
        "Each host alone, slowest first": [["Host alone", "Read", "Write", ""], *alone * several],
        "The hosts together": [["Hosts together", "Read", "Write"], *together * several],
    }


def trials(found: Qualification) -> dict[str, Table]:
    readers = [
        [str(one.read_threads), f"{one.in_flight:,.1f}", units.rate(one.read_bytes_per_s)] for one in found.readers
    ]
    counts = [
        [
            each.model,
            str(one.accelerators),
            units.percent(one.au_percent),
            units.rate(one.read_bytes_per_s),
            "yes" if one.held else "no",
        ]
        for each in found.models
        for one in sorted(each.trials, key=lambda one: one.accelerators)
    ]
    return {
        "The peak": [["Readers per rank", "In flight", "Read"], *readers],
        "The trials": [["Model", "Accelerators", "AU", "Read", "Held"], *counts],
    }


def notes(found: Qualification) -> list[str]:
    missing = [f"The time budget had no room for: {'; '.join(found.no_time_for)}."] * bool(found.no_time_for)
    full = any(each.client_bound for each in found.data_sheet)
    marked = ["A figure with a * had the clients' CPUs full, so the storage may give more."] * full
    doubted = ["A figure with a ? may not be the storage's: see the caveats."] * any(
        each.doubt for each in found.data_sheet
    )
    return [
        *missing,
        *marked,
        *doubted,
        *found.notes,
        NOT_CLOSED,
        *(each.closed for each in found.models if each.closed),
    ]


def _count(answer: ModelAnswer) -> Row:
    count = "" if answer.max_accelerators is None else f"{answer.max_accelerators:,} x {answer.accelerator} "
    return answer.model, count + answer.basis


def _of_hosts(figures: QualificationMetrics) -> Iterator[Row]:
    if len(figures.scaling) < 2:
        return
    usual = figures.scaling[0]
    for each in (each for each in figures.per_host if each.outlier):
        own, others = (
            f"{units.rate(one.read_bytes_per_s)} and writes {units.rate(one.write_bytes_per_s)}"
            for one in (each, usual)
        )
        what = (
            "; ".join(each.differences)
            or "its mount, link speed and kernel look like theirs, so try its cable and port"
        )
        yield "Slow host", f"{each.host} reads {own}, where a usual host reads {others}: {what}"
    if figures.per_host and all(each.trials > 1 and not each.outlier for each in figures.per_host):
        yield "Slow host", f"none stands out among the {len(figures.per_host):,} that were tried alone"
    said = []
    for verb, name in (("reads", "read_bytes_per_s"), ("writes", "write_bytes_per_s")):
        rates = {each.hosts: getattr(each, name) for each in figures.scaling}
        enough = next(hosts for hosts, rate in rates.items() if thresholds.LEVEL_TIMES * rate >= max(rates.values()))
        said.append(
            f"{verb} still gain at {enough:,} hosts"
            if enough == max(rates)
            else f"{verb} gain little past {units.counted(enough, 'host')}"
        )
    yield "More hosts", ", and ".join(said)


def _of_cache(figures: QualificationMetrics) -> Iterator[Row]:
    if not (amounts := figures.by_amount):
        return
    most = units.size(amounts[-1].data_bytes)
    if figures.depends_on_amount:
        rates = ", ".join(f"{units.rate(each.read_bytes_per_s)} over {units.size(each.data_bytes)}" for each in amounts)
        text = f"the read rate depends on the amount of data: {rates}. The peak may be a cache's rate"
    else:
        same = f"reads were no faster over {units.size(amounts[0].data_bytes)} than over {most}"
        text = same if amounts[1:] else f"reads went round {most}"
        text += f". If the servers can cache {most}, the rates are their cache's"
    yield "Server's cache", f"{text}. For more data, give a larger --time-budget and --max-size"


def _transfers(measured: list[PointFigures]) -> Table:
    by_kind: dict[tuple[str, int], dict[bool, PointFigures]] = {}
    for each in (each for each in measured if each.request_bytes):
        by_kind.setdefault((each.operation, each.request_bytes), {})[points.parse(each.point).idle] = each
    lines = []
    for (operation, size), both in sorted(by_kind.items()):
        if busy := both.get(False):
            idle = both[True].latency_s if True in both else None
            latencies = (
                units.duration((each or {}).get(share)) for each in (busy.latency_s, idle) for share in ("p50", "p99")
            )
            name = f"{operation.replace('-', ' ')} {request_size(size)}"
            lines.append([name, _rate(busy), sheet.spread(busy), f"{busy.in_flight:,.0f}", *latencies])
    return [["Request", "Rate", "Spread", "In flight", "p50", "p99", "Idle p50", "Idle p99"], *lines]


def _files(measured: list[PointFigures]) -> Table:
    by_point: dict[str, dict[str, PointFigures]] = {}
    for each in (each for each in measured if not each.request_bytes):
        by_point.setdefault(each.point, {})[each.operation] = each
    lines = [
        [_layout(points.parse(point)), *(_rate(found[name]) if name in found else "-" for name in _FILE_OPERATIONS)]
        for point, found in by_point.items()
    ]
    return [["Folders", "Creates", "Stats", "Listed", "Deletes"], *lines]


def _layout(point: points.Point) -> str:
    return "one, shared" if point.shared else f"{point.depth or 'one'} for each rank"


def _rate(figures: PointFigures) -> str:
    return sheet.shown(figures, figures.per_s) + "*" * figures.client_bound + "?" * bool(figures.doubt)


def request_size(size: int) -> str:
    return f"{size // units.MIB} MiB" if size >= units.MIB else f"{size // units.KIB} KiB"
