"""The requirements that the points of a data sheet decide: rates, random reads, metadata and tail latency."""

from statistics import median_high, median_low

from feedbench.engine.jobs.datasheet import points as sheet
from feedbench.engine.jobs.datasheet.metrics import PointFigures
from feedbench.engine.jobs.datasheet.points import FILES_DEPTH, Point
from feedbench.engine.options.requirements import LEAST_TRIALS, Requirement
from feedbench.engine.sequences.qualify import sheet_runs
from feedbench.engine.sequences.qualify.bench import Bench
from feedbench.engine.telemetry import latency
from feedbench.workloads import units
from feedbench.workloads.units import MIB
from feedbench.workloads.words import sentence

NO_TIME = "The time budget had no room to measure it. Give a larger --time-budget."
_OPERATIONS = {"creates": "create", "stats": "stat"}
# A shorter trial may owe its rate to the burst that a rate limiter allows.
_SHORTEST_TRIAL_S, _WANTED_TRIAL_S = 1, 2
# A 99th percentile takes a hundred requests, so at a low rate they are made smaller.
_LEAST_REQUESTS_A_SECOND = 100 // _WANTED_TRIAL_S


def decided_here(bench: Bench) -> list[Requirement]:
    of_one_host = ("read-per-host", "write-per-host") * (bench.hosts == 1)
    return bench.required("read", "write", "iops", "creates", "stats", "read-p99", *of_one_host)


def least_s(bench: Bench) -> float:
    return sheet_runs.least_s(sum(point.cost for point in _all_points(bench)), trial_s=_WANTED_TRIAL_S)


def measure(bench: Bench, until_s: float) -> None:
    # Before the run, because the sizes that are tried depend on the rates that are known.
    asked = [(required, _points(bench, required)) for required in decided_here(bench)]
    measured = sheet_runs.measure(bench, _all_points(bench), "the required rates", until_s, _SHORTEST_TRIAL_S, True)
    for required, points in asked:
        tried = filter(None, (measured.of(point, _OPERATIONS.get(required.kind)) for point in points))
        # Of several ways to do the same work, the best shows what the storage sustains.
        best = max(tried, key=lambda each: (len(each.trials_per_s) >= LEAST_TRIALS, each.per_s), default=None)
        (_judge_latency if required.kind == "read-p99" else judge)(required, best)
        if best:
            bench.repeated_by(required.title, measured.only(sheet.parse(best.point)))


def judge(required: Requirement, figures: PointFigures | None, opening: str = "") -> None:
    if not figures:
        required.basis = NO_TIME
        return
    each = figures.request_bytes if figures.operation in ("read", "write") else 1
    required.trials = [each * rate for rate in figures.trials_per_s]
    required.measured, required.met = median_low(required.trials), required.outcome_of(required.trials)
    required.basis = opening + _how(figures)
    _add_doubts(required, figures)
    if figures.client_bound and not required.met:
        required.basis += " The clients' CPUs were full, so the storage may give more to more clients."


def _judge_latency(required: Requirement, figures: PointFigures | None) -> None:
    if not figures or not figures.trials_p99_s:
        required.basis = NO_TIME
        return
    required.trials, rate = figures.trials_p99_s, sheet.parse(figures.point).rate
    required.measured, required.met = median_high(required.trials), required.outcome_of(required.trials, latency.ERROR)
    required.basis = _how(figures)
    if rate:
        required.basis += " They were sent at the required read rate, and each one's time counts from when it was due."
    if figures.trials_behind:
        required.basis += f" The storage fell behind that rate in {units.counted(figures.trials_behind, 'trial')}."
        everywhere = figures.trials_behind == len(required.trials) >= LEAST_TRIALS
        required.met = False if everywhere or required.met is False else None
    _add_doubts(required, figures)


def _how(figures: PointFigures) -> str:
    what = f"requests of {units.size(figures.request_bytes)}" if figures.request_bytes else "empty files"
    over = f", over {units.size(figures.data_bytes)} of data" if figures.data_bytes else ""
    in_flight = f"{max(1, figures.in_flight):,.0f} at a time"
    trials = f"{units.counted(len(figures.trials_per_s), 'trial')} of {units.duration(figures.trial_s)}"
    return f"{trials} with {what}, {in_flight}{over}."


def _add_doubts(required: Requirement, figures: PointFigures) -> None:
    if len(required.trials) < LEAST_TRIALS:
        required.basis += f" It takes {LEAST_TRIALS} to decide. Give a larger --time-budget."
    elif required.met is None and not figures.trials_behind:
        required.basis += " They lie on both sides of the requirement, or too near it to tell."
    # A cache only helps, so a miss stands.
    if figures.doubt and required.met is not False:
        required.met, required.measured = None, None
        required.basis += f" {sentence(figures.doubt.removesuffix('.'))}"


def _all_points(bench: Bench) -> list[Point]:
    return list(dict.fromkeys(point for each in decided_here(bench) for point in _points(bench, each)))


def _points(bench: Bench, required: Requirement) -> list[Point]:
    sizes = sheet_runs.sizes(bench)
    match required.kind.removesuffix("-per-host"):
        case "read":
            return [Point("read", sheet.usual_size(sizes))]
        case "write":
            return [Point("write", sheet.usual_size(sizes))]
        case "iops":
            return [Point("random-read", sizes[0])]
        case "read-p99":
            rate = next((int(each.required) for each in bench.required("read")), 0)
            size = min(MIB, sizes[-1], 2 ** (rate // _LEAST_REQUESTS_A_SECOND).bit_length() // 2 if rate else MIB)
            return [Point("read", max(size, sizes[0]), depth=0 if rate else 1, rate=rate)]
    return [Point("files"), Point("files", depth=FILES_DEPTH)]
