"""How a series, loops or a search ended, in words."""

from collections.abc import Callable, Iterator

from feedbench.app.output import table
from feedbench.app.reports import summary, verdicts
from feedbench.engine.jobs.training.metrics import LIMITS
from feedbench.engine.records.sequence import SearchPoint, SequenceRecord
from feedbench.workloads import units

_SHOWN: dict[str, tuple[str, Callable[[float], str]]] = {
    "au_percent": ("AU", units.percent),
    "overall_au_percent": ("Overall AU", units.percent),
    "samples_per_s": ("Samples/s", "{:,.2f}".format),
    "read_bytes_per_s": ("Read", units.rate),
    "write_bytes_per_s": ("Write", units.rate),
}


def lines(record: SequenceRecord) -> list[str]:
    found = [*summary.caveat_lines(record.caveats), *record.lines, *_spreads(record), *_points(record.points)]
    return [*found, f"  {'Rules':<10} {verdicts.with_reasons(record.verdict)}"] if record.verdict else found


def _spreads(record: SequenceRecord) -> Iterator[str]:
    for name, (label, shown) in _SHOWN.items():
        if figure := record.spreads.get(name):
            spread = f" +/- {shown(figure.stdev)}, from {shown(figure.least)} to {shown(figure.most)}"
            yield f"  {label:<10} {shown(figure.mean)}{spread if figure.runs > 1 else ''}"


def _points(points: list[SearchPoint]) -> Iterator[str]:
    rows = [
        (
            str(point.accelerators),
            "trial" if point.trial else "confirm",
            units.percent(point.au_percent),
            units.percent(point.sustained_au_percent),
            "yes" if point.held else "no",
            LIMITS.get(point.limited_by or "", "-"),
            ", ".join(caveat.kind for caveat in point.caveats),
        )
        for point in points
    ]
    if rows:
        yield from table([("Accelerators", "Run", "AU", "Sustained", "Held", "Limited by", "Caveats"), *rows], "  ")
    if unproven := [str(point.accelerators) for point in points if point.status == "passed" and not point.held]:
        yield (
            f"With {' and '.join(dict.fromkeys(unproven))}, AU met the target but the read rate did not show that "
            "it would last. That counts as a miss. More files give a surer answer."
        )
