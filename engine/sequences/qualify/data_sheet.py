"""The data sheet, with the reads of less data that show a server's cache."""

from msgspec.structs import replace

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.jobs.datasheet import points as sheet
from feedbench.engine.jobs.datasheet.metrics import PointFigures
from feedbench.engine.records.qualification import AmountRead, HostAlone, HostsTogether
from feedbench.engine.sequences.qualify import sheet_runs
from feedbench.engine.sequences.qualify.bench import Bench
from feedbench.workloads import units

_PART = 64
# With less time than this for a trial, one longer trial says more than three short ones.
_REPEATED_TRIAL_S = 0.8
# What the points up to the last rate cost. The latencies of single requests come after those.
LEAST_S = sheet_runs.least_s(28, trials=1)


def measure(bench: Bench, until_s: float) -> None:
    found, sizes = bench.found, sheet_runs.sizes(bench)
    write, read, *others = sheet.whole_sheet(sizes)
    part = replace(read, part=_PART)
    points = [write, read, *others[:3], part, *others[3:]]
    measured = sheet_runs.measure(bench, points, "the data sheet", until_s, _REPEATED_TRIAL_S)
    found.data_sheet = [each for each in measured.metrics.points if each.point != str(part)]
    bench.repeated_by("Data sheet", measured.only(write, read, *others))
    if missing := sum(not measured.of(point) for point in points):
        found.no_time_for.append(f"{missing} of the data sheet's {len(points)} points")
    if sizes != sheet.SIZES:
        found.notes.append(
            f"The data sheet has no requests above {units.size(sizes[-1])}: they need a larger --max-size, or would "
            "take too long on this storage."
        )
    written, whole = measured.of(write), measured.of(read)
    if whole:
        _by_amount(bench, measured.of(part), whole)
        bench.repeated_by("Server's cache", measured.only(read, part))
    if bench.hosts == 1 and written and whole and measured.result.system:
        host = measured.result.system.hosts[0].host
        found.metrics.per_host = [HostAlone(host=host, read_bytes_per_s=whole.rate, write_bytes_per_s=written.rate)]
        found.metrics.scaling = [HostsTogether(hosts=1, read_bytes_per_s=whole.rate, write_bytes_per_s=written.rate)]


def _by_amount(bench: Bench, little: PointFigures | None, whole: PointFigures) -> None:
    """Compare reads that go round a little of the data with those that go round all of it."""
    figures = bench.found.metrics
    figures.by_amount = [AmountRead(whole.data_bytes or 0, whole.rate)]
    if not little or little.data_bytes == whole.data_bytes:
        return
    figures.by_amount.insert(0, AmountRead(little.data_bytes or 0, little.rate))
    figures.depends_on_amount = min(little.trials_per_s) > thresholds.CLEARLY_TIMES * max(whole.trials_per_s)
    for required in bench.required("read", "read-per-host", "iops", "read-p99", "accelerators"):
        if required.met and figures.depends_on_amount:
            required.basis += " The servers' cache speeds reads up, so that holds only for this much data."
