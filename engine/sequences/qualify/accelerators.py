"""Find the most accelerators of one model in a few short trials, each guessed from the rate that the last one got."""

import time

from msgspec.structs import replace

from feedbench.engine.jobs.dataset.reading import Reading
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.size import recipe, sizing_of
from feedbench.engine.planning import planner
from feedbench.engine.records.qualification import AcceleratorTrial, ModelAnswer
from feedbench.engine.sequences.narrowing import Search, Trial, needed_bytes_per_s
from feedbench.engine.sequences.qualify.bench import OVERHEAD_S, Bench
from feedbench.engine.sequences.qualify.intent import PEAK_MODEL
from feedbench.engine.sequences.search import ranks_in_memory
from feedbench.engine.system.logs import log
from feedbench.workloads import catalog, params, units

# The search ends when the counts that held and missed are this near.
_PRECISION = 0.05
# A trial that takes this many times its length has missed its target by far.
_PATIENCE = 2


def search(bench: Bench, model: str, until_s: float) -> ModelAnswer:
    hosts, seconds = bench.hosts, min(60, max(3, bench.budget_s / 40))
    group = planner.estimate(bench.reading(model, hosts, seconds, {}), log.info)
    assert isinstance(group, TrainingGroup)
    # So many readers of large files would spend the whole trial on reading ahead.
    best = (model == PEAK_MODEL and bench.found.metrics.read_threads) or 1
    settings = {"reader.read_threads": best} if best > Reading(group).threads else {}
    needed = needed_bytes_per_s(group)
    most, bound = min(
        (max(1, ranks_in_memory(group) // hosts), "the clients' memory holds no more"),
        (max(1, bench.found.files[model] // hosts), "each needs a file of its own, and there was room for no more"),
    )
    answer, figures = ModelAnswer(model=model, accelerator=group.accelerator), bench.found.metrics
    expected = (model == PEAK_MODEL and figures.small_file_read_bytes_per_s) or figures.read_bytes_per_s or 0
    narrowing, limit = Search(most, expected / needed, _PRECISION), None
    trials: list[Trial] = []
    while (each := narrowing.next_count(trials)) and time.monotonic() + seconds + OVERHEAD_S < until_s:
        options = bench.reading(model, each * hosts, seconds, settings)
        # Many ranks take a while to start.
        patience_s = time.monotonic() + _PATIENCE * seconds + OVERHEAD_S + each / 2
        result = bench.run(options, f"{model} on {each * hosts} x {group.accelerator}", min(until_s, patience_s))
        if not result.finished and until_s < patience_s:
            break
        au, sustained, rate = map(result.metrics.figure, ("au_percent", "sustained_au_percent", "read_bytes_per_s"))
        held, load = result.held_target, f"of {model}'s files, by {units.counted(each * hosts, 'accelerator')}"
        bench.count(result, load)
        bench.raise_peak(rate, load)
        answer.trials.append(AcceleratorTrial(each * hosts, au and min(au, sustained or au), rate, held))
        trials.append(Trial(each, held, (rate or 0) / needed))
        if not held:
            limit = result.conclusion.limit if result.conclusion else None
    good, bad = narrowing.bounds(trials)
    if not answer.trials:
        return replace(answer, basis="not tried: the time budget had no room for it")
    answer.max_accelerators, target = good * hosts, f"the AU target of {group.au_threshold_percent:g}%"
    if bad > most:
        answer.basis = f"or more, as no trial missed {target}: {bound if good == most else 'the time ran out'}"
    elif good:
        answer.basis = f"met {target}, and {bad * hosts:,} missed it"
    elif bad > 1:
        answer.max_accelerators, answer.basis = (
            None,
            f"{bad * hosts:,} missed {target}, and the time ran out before fewer were tried",
        )
    else:
        rates = f"needs {units.rate(needed)} for {target}, and got {units.rate(answer.trials[-1].read_bytes_per_s)}"
        answer.basis = f"because one{' on each host' * (hosts > 1)} {rates}"
    if limit == "client-cpu":
        answer.basis += ", for want of the client's CPU: the storage may feed more"
    answer.closed = _closed(group.with_placement(ranks=good * hosts)) if good else None
    return answer


def _closed(group: TrainingGroup) -> str:
    if not catalog.edition(group.submission.edition).admits(group.model, group.accelerator):
        return f"{group.model} is in no edition of the rules, so it has no CLOSED run."
    group = replace(group, workload=catalog.workload(group.model, group.accelerator), duration_s=None)
    files = sizing_of(group).files
    group = replace(group, workload=params.apply(group.workload, {"dataset.num_files_train": files}))
    return (
        f"A CLOSED run of {group.title} needs mlpstorage, {files:,} files, and its results on another file system. "
        f"It takes {recipe(group)}."
    )
