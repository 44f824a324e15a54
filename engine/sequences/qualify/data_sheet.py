"""The data sheet, with the reads of less data that show a server's cache."""

from collections.abc import Sequence

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.jobs.datasheet import points as sheet
from feedbench.engine.jobs.datasheet.metrics import PointFigures
from feedbench.engine.jobs.datasheet.points import Point
from feedbench.engine.records.qualification import AmountRead, HostAlone, HostsTogether
from feedbench.engine.sequences.qualify import sheet_runs
from feedbench.engine.sequences.qualify.bench import Bench
from feedbench.workloads import units

_PARTS = (8, 64)
# With less time than this for a trial, one longer trial says more than three short ones.
_REPEATED_TRIAL_S = 0.8
# What the points up to the last rate cost. The latencies of single requests come after those.
LEAST_S = sheet_runs.least_s(27, trials=1)


def measure(bench: Bench, until_s: float) -> None:
    found, sizes = bench.found, sheet_runs.sizes(bench)
    write, read, *others = sheet.whole_sheet(sizes)
    parts = [Point("read", read.request_bytes, part=part) for part in _PARTS]
    points = [write, read, *others[:3], *parts, *others[3:]]
    measured = sheet_runs.measure(bench, points, "the data sheet", until_s, _REPEATED_TRIAL_S)
    found.data_sheet = [each for each in measured.metrics.points if each.point not in map(str, parts)]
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
        _by_amount(bench, [*filter(None, map(measured.of, reversed(parts))), whole])
        bench.repeated_by("Server's cache", measured.only(read, *parts))
    if bench.hosts == 1 and written and whole and measured.result.system:
        host = measured.result.system.hosts[0].host
        found.metrics.per_host = [HostAlone(host=host, read_bytes_per_s=whole.rate, write_bytes_per_s=written.rate)]
        found.metrics.scaling = [HostsTogether(hosts=1, read_bytes_per_s=whole.rate, write_bytes_per_s=written.rate)]


def _by_amount(bench: Bench, reads: Sequence[PointFigures]) -> None:
    """Compare reads that go round more and more data. The last went round all of it."""
    figures, whole = bench.found.metrics, reads[-1]
    amounts = {each.data_bytes or 0: each for each in reads}
    figures.by_amount = [AmountRead(size, each.rate) for size, each in amounts.items()]
    if smaller := [each for each in amounts.values() if each is not whole]:
        least = thresholds.CLEARLY_TIMES * max(whole.trials_per_s)
        figures.depends_on_amount = any(min(each.trials_per_s) > least for each in smaller)
