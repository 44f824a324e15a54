"""The stages of a qualification, in the order of their importance. One that is resumed skips those that are done."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from feedbench.engine.options.qualify_options import QualifyOptions
from feedbench.engine.options.requirements import LEAST_TRIALS, Requirement
from feedbench.engine.plan.group import Group
from feedbench.engine.sequences.driver import Driver, SequenceOrders
from feedbench.engine.sequences.qualify import (
    accelerators,
    answer,
    checkpoints,
    data_sheet,
    datasets,
    hosts,
    inference,
    peak,
    rates,
    soak,
)
from feedbench.engine.sequences.qualify.bench import Bench, Ended
from feedbench.engine.sequences.qualify.datasets import PEAK_MODEL
from feedbench.engine.sequences.qualify.time_shares import Need, first_share_s
from feedbench.workloads.errors import Refusal

# A stage is begun if it can have this share of the time that it needs.
_ENOUGH_SHARE = 0.6
# While requirements are left, all other stages together claim this weight and no least time.
_WEIGHT_OF_THE_REST = 40


class _Stage(NamedTuple):
    name: str
    # For the sentence that says there was no time for it.
    title: str
    work: Callable[[Bench, float], None]
    # It needs so many runs, which work for at least so long in all.
    runs: int
    work_s: float
    weight: float
    decides: Sequence[Requirement] = ()


def run_all(driver: Driver, group: Group, orders: SequenceOrders) -> None:
    found, record = orders.qualification, driver.record
    assert found
    record.qualification = found
    if earlier := orders.earlier:
        record.members, record.conclusion, record.caveats = earlier.members, earlier.conclusion, earlier.caveats
    options = msgspec.json.decode(orders.options, type=QualifyOptions, dec_hook=lambda _, text: Path(text))
    bench = Bench(driver, options, group, found)
    driver.save()
    bench.scratch.claim(record.id)
    try:
        _measure(bench)
        status, message = answer.verdict(found, record.caveats)
    except Ended as early:
        status, message = early.status, early.message
    except Refusal as refusal:
        status, message = "failed", str(refusal)
    if status == "stopped":
        sound = not any(caveat.inconclusive for caveat in record.caveats)
        message += f" {answer.summary(found, f'So far, {found.brief.data_dir}', sound)}".rstrip()
        message += (
            f" The same command resumes it. Its data stays in {bench.scratch.folder} until then, or until that command "
            "is given with --discard."
        )
    elif left := bench.scratch.release(record.id):
        found.notes.append(left)
    driver.record_end(status, message)


def _measure(bench: Bench) -> None:
    found, soak_s = bench.found, bench.found.brief.soak_s
    bench.end_s -= soak.preparing_s(bench) if soak_s else 0
    if not found.ranks or not found.metrics.generation_write_bytes_per_s:
        datasets.pilot(bench)
    waiting = [stage for stage in (*_of_requirements(bench), *_usual(bench)) if stage.name not in found.done]
    while waiting:
        found.done += [waiting[0].name] * _attempt(bench, waiting)
        waiting.pop(0)
        bench.driver.save()
    if soak_s:
        soak.measure(bench, soak_s)


def _attempt(bench: Bench, waiting: Sequence[_Stage]) -> bool:
    """Run the first of the stages that are left. Return False if the time has no room for it."""
    stage = waiting[0]
    # A qualification that is resumed has its time anew.
    bench.found.no_time_for = [title for title in bench.found.no_time_for if title != stage.title]
    needs = [
        Need(each.runs * bench.overhead_s + each.work_s, each.weight)
        for each in waiting
        if each.decides or not stage.decides
    ]
    share_s = first_share_s(
        needs + [Need(0, _WEIGHT_OF_THE_REST)] * bool(stage.decides), bench.end_s - time.monotonic()
    )
    # A requirement and the peak are tried in any time that has room for a few runs.
    is_first = stage.decides or stage.name == "peak"
    if share_s < (3 * bench.overhead_s if is_first else _ENOUGH_SHARE * needs[0].least_s):
        bench.found.no_time_for.append(stage.title)
        for required in stage.decides:
            required.basis = rates.NO_TIME
        return False
    try:
        stage.work(bench, time.monotonic() + share_s)
    except Refusal as refusal:
        # That one load cannot run here, as for want of memory, says nothing of the others.
        if stage.name == "peak" and not bench.found.requirements:
            raise
        bench.found.notes.append(f"It could not measure {stage.title}: {refusal}")
        for required in stage.decides:
            required.basis = f"It could not be measured: {refusal}"
    return True


def _of_requirements(bench: Bench) -> Iterator[_Stage]:
    if decided := rates.decided_here(bench):
        yield _Stage("rates", "the required rates", rates.measure, 1, rates.least_s(bench), 20, decided)
    if (decided := bench.required("read-per-host", "write-per-host")) and bench.hosts > 1:
        yield _hosts(bench, decided)
    for required in bench.required("accelerators"):
        yield _model(required.model, 2 * LEAST_TRIALS + 2, 20, [required])
    for required in bench.required("checkpoint"):
        yield _Stage(
            required.name,
            f"a checkpoint of {required.model}",
            partial(checkpoints.decide, required),
            LEAST_TRIALS,
            0,
            20,
            [required],
        )


def _usual(bench: Bench) -> Iterator[_Stage]:
    required = [each.model for each in bench.required("accelerators")]
    models = [model for model in bench.found.brief.models if model not in required]
    yield _Stage("peak", "the peak and its limit", peak.measure_small_files, 7, 7.5 * peak.SHORTEST_RUN_S, 22)
    # This model goes first, while its files are still there.
    if PEAK_MODEL in models:
        yield _model(PEAK_MODEL, 2, 10)
    yield _Stage(datasets.LARGE_FILES, "large files", peak.measure_large_files, 3, 3 * peak.SHORTEST_RUN_S, 6)
    if bench.hosts > 1 and not bench.required("read-per-host", "write-per-host"):
        yield _hosts(bench)
    yield _Stage("sheet", "the data sheet", data_sheet.measure, 1, data_sheet.LEAST_S, 36)
    yield _Stage("checkpoint", "a checkpoint", checkpoints.measure_small, 1, 3, 4)
    yield _Stage("kvcache", "the KV cache", inference.measure_kv_cache, 1, 1.5 * inference.SHORTEST_KV_S, 3)
    yield from (_model(model, 3, 8) for model in models if model != PEAK_MODEL)
    yield _Stage("modelload", "the load of a model", inference.measure_model_load, 2, 4, 5)
    yield _Stage(
        "beside",
        "training beside a checkpoint",
        checkpoints.measure_beside_training,
        4,
        3 * checkpoints.SHORTEST_SPAN_S,
        6,
    )


def _hosts(bench: Bench, decides: Sequence[Requirement] = ()) -> _Stage:
    least_s = min(hosts.least_s(bench.hosts, bool(decides)), max(bench.budget_s / 2, hosts.least_s(bench.hosts, False)))
    return _Stage(
        "hosts", "the hosts alone and together", hosts.measure, 2, least_s, 12 + min(24, bench.hosts), decides
    )


def _model(model: str, runs: int, weight: float, decides: Sequence[Requirement] = ()) -> _Stage:
    work_s = runs * accelerators.SHORTEST_TRIAL_S
    return _Stage(
        model, f"the accelerators of {model}", partial(accelerators.measure, model), runs, work_s, weight, decides
    )
