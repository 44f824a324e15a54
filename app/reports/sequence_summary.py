"""How a series, loops, a search, a sweep, a qualification or a mix ended, in words."""

from collections.abc import Callable, Iterator

from feedbench.app.output import table
from feedbench.app.reports import mix_summary, qualification, summary, verdicts
from feedbench.engine.jobs.metrics import Row, Table
from feedbench.engine.jobs.training.metrics import LIMITS
from feedbench.engine.records.sequence import SequenceRecord, SequenceResult, SweepPoint
from feedbench.workloads import params, units

_SHOWN: dict[str, tuple[str, Callable[[float], str]]] = {
    "au_percent": ("AU", units.percent),
    "overall_au_percent": ("Overall AU", units.percent),
    "samples_per_s": ("Samples/s", "{:,.2f}".format),
    "read_bytes_per_s": ("Read", units.rate),
    "write_bytes_per_s": ("Write", units.rate),
}


def lines(record: SequenceRecord, result: SequenceResult) -> list[str]:
    found = [*requirement_lines(record), *summary.caveat_lines(record.caveats, record.message)]
    found += [*summary.conclusion_lines(record.conclusion), *record.lines]
    found += table(rows(record), "  ")
    for cells in tables(record, result).values():
        found += ["", *table(cells, "  ")]
    return [*found, "", *notes(record, result), f"Its report: feedbench report {record.id} --html FILE"]


def requirement_lines(record: SequenceRecord) -> list[str]:
    """Return the table of a qualification's requirements, and the grounds of each that is not met."""
    if not (found := record.qualification) or not found.requirements:
        return []
    open_ones = (f"{each.name}: {qualification.grounds(each)}" for each in found.requirements if not each.met)
    return ["", *table(qualification.requirements(found), "  "), "", *open_ones]


def rows(record: SequenceRecord) -> list[Row]:
    found = list(_spreads(record))
    if qualified := record.qualification:
        found += qualification.rows(qualified)
    return [*found, ("Rules", verdicts.with_reasons(record.verdict))] if record.verdict else found


def tables(record: SequenceRecord, result: SequenceResult) -> dict[str, Table]:
    found = {"The search's runs": _search(record), "The sweep's runs": _sweep(result)}
    found["While the others were active"] = mix_summary.losses(result)
    found["Each group's runs"] = mix_summary.whole_runs(result)
    if qualified := record.qualification:
        found |= qualification.tables(qualified) | qualification.trials(qualified)
    return {title: cells for title, cells in found.items() if cells[1:]}


def notes(record: SequenceRecord, result: SequenceResult) -> list[str]:
    if record.mix:
        return mix_summary.findings(result)
    if qualified := record.qualification:
        return qualification.notes(qualified)
    met = [point for point in record.points if point.status in ("passed", "inconclusive")]
    if unproven := [str(point.accelerators) for point in met if not point.held]:
        return [
            f"With {' and '.join(dict.fromkeys(unproven))}, AU met the target but the read rate did not show that "
            "it would last. That counts as a miss. More files give a surer answer."
        ]
    return []


def _spreads(record: SequenceRecord) -> Iterator[Row]:
    for name, (label, shown) in _SHOWN.items():
        if figure := record.spreads.get(name):
            spread = f" +/- {shown(figure.stdev)}, from {shown(figure.least)} to {shown(figure.most)}"
            yield label, shown(figure.mean) + (spread if figure.runs > 1 else "")


def _search(record: SequenceRecord) -> Table:
    lines = [
        [
            str(point.accelerators),
            "trial" if point.trial else "confirm",
            units.percent(point.au_percent),
            units.percent(point.sustained_au_percent),
            _yes(point.held),
            LIMITS.get(point.limited_by or "", "-"),
            ", ".join(caveat.kind for caveat in point.caveats),
        ]
        for point in record.points
    ]
    return [["Accelerators", "Run", "AU", "Sustained", "Held", "Limited by", "Caveats"], *lines]


def _sweep(result: SequenceResult) -> Table:
    points = [point for point in result.points or () if isinstance(point, SweepPoint)]
    lines = [
        [
            *(params.text(value).lower() for value in point.values.values()),
            point.status,
            units.rate(point.metrics.figure("read_bytes_per_s")),
            units.percent(point.metrics.figure("au_percent")),
            f"{point.metrics.figure('mean_in_flight') or 0:,.1f}",
            units.duration((getattr(point.metrics, "read_latency_s", None) or {}).get("p99")),
            summary.caveat_kinds(run),
        ]
        for point, run in zip(points, result.runs, strict=False)
    ]
    return [[*(points[0].values if points else ()), "Status", "Read", "AU", "In flight", "p99", "Caveats"], *lines]


def _yes(held: bool) -> str:
    return "yes" if held else "no"
