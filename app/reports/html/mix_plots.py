"""A mix's groups on one time axis."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from feedbench.app.reports.html import markup, plot
from feedbench.app.reports.html.run_page import TIME_AXIS, pulses_of
from feedbench.engine.jobs.metrics import Unit
from feedbench.engine.records.journal import Pulse
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SequenceResult
from feedbench.engine.telemetry.samples import BEFORE_WORK
from feedbench.engine.telemetry.snapshot import Totals, rate_of, worst_p99

Pulses = list[tuple[float, Pulse]]


def over_time(whole: SequenceResult, folder: Path) -> Iterator[str]:
    """Yield plots of the groups together, and of their baselines. `folder` holds the run folders."""
    starts = {run.run_id: run.work_times.start_s for run in whole.runs if run.work_times}
    together, alone = {}, {}
    for name, group in (whole.groups or {}).items():
        if group.run_id not in starts:
            continue
        together[name] = _working(Run(folder / group.run_id))
        if group.alone and group.alone.run_id in starts:
            # It is drawn as if it had started when it did in the mix.
            later_s = starts[group.run_id] - starts[group.alone.run_id]
            alone[name] = [(at + later_s, pulse) for at, pulse in _working(Run(folder / group.alone.run_id))]
    end_s = max((pulses[-1][0] for pulses in (*together.values(), *alone.values()) if pulses), default=None)
    plots: list[tuple[str, Unit, dict[str, list[plot.Point]]]] = [
        ("Throughput together", "bytes/s", _series(together, rate_of)),
        ("Throughput alone", "bytes/s", _series(alone, rate_of)),
        ("AU of each second, together", "percent", {name: _au(pulses) for name, pulses in together.items()}),
        ("99th percentile of latency, together", "seconds", _series(together, worst_p99)),
    ]
    drawn = (plot.lines(title, TIME_AXIS, unit, series, end=end_s) for title, unit, series in plots)
    yield markup.section("Over time", "".join(drawn))


def _working(run: Run) -> Pulses:
    pulses = pulses_of(run.journal_file if run.journal_file.exists() else None)
    return [(at, pulse) for at, pulse in pulses if pulse.phase not in (*BEFORE_WORK, "ending")]


def _series(groups: dict[str, Pulses], figure: Callable[[Totals], float | None]) -> dict[str, list[plot.Point]]:
    return {name: [(at, figure(pulse.totals)) for at, pulse in pulses] for name, pulses in groups.items()}


def _au(pulses: Pulses) -> list[plot.Point]:
    computed = [(at, pulse.totals.compute_s) for at, pulse in pulses if pulse.totals.compute_s]
    return [(now, min(100, 100 * (new - old) / (now - then))) for (then, old), (now, new) in pairwise(computed)]
