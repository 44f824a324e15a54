"""The page of a qualification: the verdict and the requirements, then the figures, the system and the commands."""

from collections.abc import Iterator
from html import escape

from feedbench.app.reports import qualification
from feedbench.app.reports.html import markup, plot
from feedbench.engine.jobs.datasheet import points
from feedbench.engine.jobs.metrics import Table
from feedbench.engine.records.qualification import Qualification
from feedbench.engine.records.record import Record
from feedbench.workloads import catalog

_CLASSES = {True: "met", False: "missed", None: "unshown"}
_VERDICTS = {"below-threshold": "Not passed", "inconclusive": "Not decided"}
_HOW_JUDGED = (
    "A requirement is met if the worst of at least three trials meets it, and not met if the best of them misses it. "
    "Otherwise it is not shown. The measured figure is that of the middle trial."
)
_HINTS = {
    "Data sheet: reads and writes": (
        "Spread is the gap between the best and the worst trial. Half of the requests return within p50, and 99% "
        "within p99: first at the full rate, where they queue, and then on idle storage, one at a time."
    ),
    "Data sheet: files per second": "The files are empty. A stat asks for a file's size. A rank is one process.",
}


def body(record: Record, found: Qualification) -> Iterator[str]:
    if found.requirements:
        yield from (
            markup.answer(record, in_words=_VERDICTS.get(record.result.status)),
            markup.section("Requirements", _requirements(found)),
        )
        yield from (*markup.caveats(record), markup.section("What limits it", markup.conclusion(record)))
    else:
        yield from (markup.answer(record, markup.conclusion(record)), *markup.caveats(record))
    notes = "".join(map(markup.paragraph, qualification.notes(found)))
    yield markup.section("Figures", markup.labelled(qualification.rows(found)) + notes)
    yield from _tables(qualification.tables(found))
    yield markup.section("Plots", "".join(_plots(found)))
    yield markup.system(record)
    yield markup.section("How to repeat each figure", _commands(found))
    yield _signatures() * bool(found.requirements)
    yield from _tables(qualification.trials(found))


def _requirements(found: Qualification) -> str:
    head, *lines = qualification.requirements(found)
    parts = [f"<thead><tr>{''.join(f'<th>{title}</th>' for title in head)}</tr></thead>"]
    for required, (*cells, outcome) in zip(found.requirements, lines, strict=True):
        plain = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        parts.append(f'<tbody><tr>{plain}<td class="{_CLASSES[required.met]}">{outcome}</td></tr>')
        parts.append(f'<tr class="grounds"><td colspan="4">{escape(qualification.grounds(required))}</td></tr></tbody>')
    return f'<table class="requirements">{"".join(parts)}</table>{_hint(_HOW_JUDGED)}'


def _tables(titled: dict[str, Table]) -> Iterator[str]:
    for title, cells in titled.items():
        if cells[1:]:
            shown = markup.section(title, markup.columns(cells) + _hint(_HINTS.get(title, "")))
            yield f'<div class="whole">{shown}</div>'


def _hint(text: str) -> str:
    return text and f'<p class="hint">{escape(text)}</p>'


def _plots(found: Qualification) -> Iterator[str]:
    figures = found.metrics
    required = {each.name: ("required", each.required) for each in found.requirements}
    for way in reversed(points.WAYS):
        busy = (each for each in found.data_sheet if each.operation == way and not points.parse(each.point).idle)
        ordered = sorted(busy, key=lambda each: each.request_bytes)
        rates = [(qualification.request_size(each.request_bytes), each.bytes_per_s) for each in ordered]
        yield plot.bars(f"{way.capitalize()} rate by request size", "Request size", "bytes/s", rates, required.get(way))
    if len(figures.scaling) > 1:
        curves = {
            "read": [(each.hosts, each.read_bytes_per_s) for each in figures.scaling],
            "write": [(each.hosts, each.write_bytes_per_s) for each in figures.scaling],
        }
        yield plot.lines(
            "Rate by the number of hosts", "Hosts working together", "bytes/s", curves, required.get("read")
        )
        alone = [(each.host, each.read_bytes_per_s) for each in figures.per_host]
        yield plot.bars("Read rate of each host alone", "Host", "bytes/s", alone, required.get("read-per-host"))
    if figures.soak:
        title, across, unit, course, _ = figures.soak.plot()
        yield plot.lines(title, across, unit, {"": course})
    depths = [(f"{one.in_flight:,.0f}", one.read_bytes_per_s) for one in found.readers]
    yield plot.bars("Read rate, flat out", "Requests in flight", "bytes/s", depths)
    for answer in found.models:
        trials = sorted(answer.trials, key=lambda one: one.accelerators)
        target = "target", 100 * catalog.workload(answer.model, answer.accelerator).metric.au
        values = [(f"{one.accelerators:,}", one.au_percent) for one in trials]
        yield plot.bars(f"AU of {answer.model}", f"{answer.accelerator} accelerators", "percent", values, target)


def _commands(found: Qualification) -> str:
    blocks = "".join(
        f"<h3>{escape(figure)}</h3>" + "".join(f"<pre>{escape(line)}</pre>" for line in lines)
        for figure, lines in found.commands.items()
    )
    return blocks and blocks + _hint("Afterwards, feedbench clean --remove with that folder removes their files.")


def _signatures() -> str:
    lines = "".join(
        f"<tr><td>{who}</td><td></td><td></td><td></td></tr>" for who in ("For the buyer", "For the supplier")
    )
    head = "".join(f"<th>{title}</th>" for title in ("Signed", "Name", "Date", "Signature"))
    return f'<table class="signatures whole"><thead><tr>{head}</tr></thead>{lines}</table>'
