"""The page that sets runs against the first of them."""

from collections.abc import Iterator

from feedbench.app.reports import summary
from feedbench.app.reports.comparison import Comparison, name_of
from feedbench.app.reports.html import markup, plot, run_page
from feedbench.engine.jobs.metrics import Unit
from feedbench.engine.telemetry.snapshot import Totals
from feedbench.workloads import units

_UNITS: dict[str, Unit] = {
    "_bytes_per_s": "bytes/s",
    "_per_s": "per second",
    "_iops": "per second",
    "_percent": "percent",
    "_s": "seconds",
    "": "count",
}
# A sweep has far more figures than a reader wants plots or sentences of. The table has them all.
_MOST_HEADLINES = 12


def page(compared: Comparison) -> Iterator[str]:
    ours = any(record.producer == "feedbench" for record in compared.records)
    about = "Each run is set against the first." + " feedbench's figures are not MLPerf results." * ours
    return markup.document(f"Comparison of {len(compared.records)} runs", about, _body(compared))


def _body(compared: Comparison) -> Iterator[str]:
    results = [record.result for record in compared.records]
    names = [
        f"{number}. {result.label or result.run_id.rpartition('-')[2]}" for number, result in enumerate(results, 1)
    ]
    changes = [markup.paragraph(_change(compared, nth, names)) for nth in range(1, len(names))]
    parts = (("Plan", compared.settings), ("System", compared.systems))
    alike = " ".join(
        f"{part}: {units.counted(len(keys), 'difference') if keys else compared.likeness(part)}."
        for part, keys in parts
    )
    yield f'<div class="answer">{"".join(changes)}{markup.paragraph(alike)}</div>'
    for name, result in zip(names, results, strict=True):
        yield from (markup.caveat(f"{name}: {line}") for line in summary.caveat_lines(result.caveats))
    if required := compared.requirements():
        yield markup.section(
            "Requirements", markup.columns([["", *names], *([name, *cells] for name, cells in required.items())])
        )
    runs = [
        (name, f"{record.title}. {markup.about(record)}") for name, record in zip(names, compared.records, strict=True)
    ]
    yield markup.section("Runs", markup.labelled(runs))
    yield markup.section("System of the first", markup.labelled(results[0].system.rows()) if results[0].system else "")
    for key, values in _headlines(compared):
        unit = next(unit for ending, unit in _UNITS.items() if key.endswith(ending))
        title = name_of(key)
        yield plot.bars(title[0].upper() + title[1:], "Run", unit, list(zip(names, values, strict=True)))
    series = {
        name: run_page.over_time(run_page.pulses_of(record.journal), _throughput)
        for name, record in zip(names, compared.records, strict=True)
        if not record.group
    }
    yield plot.lines("Throughput", run_page.TIME_AXIS, "bytes/s", series)
    yield markup.section("What differs", markup.columns([["", *names], *compared.rows()]))


def _headlines(compared: Comparison) -> list[tuple[str, list[float | None]]]:
    tails = [(key, values) for key, values in compared.latencies().items() if key.endswith(("_p95_s", "_p99_s"))]
    return [*compared.rates().items(), *tails][:_MOST_HEADLINES]


def _change(compared: Comparison, nth: int, names: list[str]) -> str:
    parts = [
        f"{name_of(key)} {later / first - 1:+.1%}"
        for key, values in _headlines(compared)
        if (first := values[0]) and (later := values[nth]) is not None
    ]
    return f"{names[nth]} against {names[0]}: {', '.join(parts) or 'they have no rate in common'}."


def _throughput(totals: Totals) -> float:
    return (totals.read_bytes_per_s or 0) + (totals.write_bytes_per_s or 0)
