"""The soak, which is a qualification's last stage."""

import time

from feedbench.engine.jobs.datasheet.metrics import SheetMetrics, SoakFigures
from feedbench.engine.jobs.datasheet.points import Point
from feedbench.engine.records.qualification import Qualification
from feedbench.engine.records.result import Result
from feedbench.engine.sequences.qualify import sheet_runs
from feedbench.engine.sequences.qualify.bench import Bench, Ended
from feedbench.workloads.units import MIB
from feedbench.workloads.words import sentence

# What is kept of the time budget for laying out its data.
_LAYOUT_SHARE, _LEAST_LAYOUT_S = 0.03, 1
# A pause that is under way at its end may go on for this long. A run that stalls ends sooner.
_LATE_S = 600


def preparing_s(bench: Bench) -> float:
    """Return how much of the time budget the soak needs besides its own length."""
    return 2 * (bench.overhead_s + _layout_s(bench))


def measure(bench: Bench, seconds: float) -> None:
    def keep(result: Result | None) -> None:
        if result and isinstance(result.metrics, SheetMetrics):
            _take(bench.found, result.metrics.soak)
            # Its pauses are among its figures, and more exactly.
            result.caveats = [caveat for caveat in result.caveats if caveat.kind != "interrupted"]
            bench.take_caveats(result)

    bench.clear()
    point = Point("soak", min(MIB, sheet_runs.sizes(bench)[-1]))
    bench.repeated_by("Soak", options := sheet_runs.options_for(bench, [point], seconds, _layout_s(bench)))
    try:
        result = bench.run(options, "the soak", time.monotonic() + preparing_s(bench) + seconds + _LATE_S)
    except Ended as ending:
        keep(ending.result)
        raise
    keep(result)
    if not result.finished:
        raise Ended("stalled", "The soak did not end: its last requests never came back.")


def _take(found: Qualification, soak: SoakFigures | None) -> None:
    if soak and (earlier := found.metrics.soak):
        told = "; ".join(f"{label.lower()}: {text}" for label, text in earlier.rows())
        found.notes.append(f"An earlier soak was interrupted, and had found this. {sentence(told)}")
    found.metrics.soak = soak or found.metrics.soak


def _layout_s(bench: Bench) -> float:
    return max(_LEAST_LAYOUT_S, _LAYOUT_SHARE * bench.budget_s)
