"""Find the most accelerators of one model in a few short trials, each guessed from the rate that the last one got."""

import math
import time

from msgspec.structs import replace

from feedbench.engine.jobs.training.plan import TrainingPlan
from feedbench.engine.jobs.training.size import recipe, sizing_of
from feedbench.engine.planning import planner
from feedbench.engine.rank.reading import Reading
from feedbench.engine.records.qualification import AcceleratorTrial, ModelAnswer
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
    plan = planner.estimate(bench.reading(model, hosts, seconds, {}), log.info)
    assert isinstance(plan, TrainingPlan)
    # So many readers of large files would spend the whole trial on reading ahead.
    best = (model == PEAK_MODEL and bench.found.metrics.read_threads) or 1
    settings = {"reader.read_threads": best} if best > Reading(plan).threads else {}
    # What one more accelerator on each host has to get, to meet its target.
    needed = (plan.demanded_bytes_per_s or 0) * plan.workload.metric.au
    most, bound = min(
        (max(1, ranks_in_memory(plan) // hosts), "the clients' memory holds no more"),
        (max(1, bench.found.files[model] // hosts), "each needs a file of its own, and there was room for no more"),
    )
    answer, good, bad = ModelAnswer(model=model, accelerator=plan.accelerator), 0, most + 1
    figures = bench.found.metrics
    expected = (model == PEAK_MODEL and figures.small_file_read_bytes_per_s) or figures.read_bytes_per_s or 0
    guess, stride, limit = expected / needed, 0.1, None
    while bad - good > max(1, _PRECISION * good) and time.monotonic() + seconds + OVERHEAD_S < until_s:
        each = max(good + 1, min(bad - 1, int(guess)))
        options = bench.reading(model, each * hosts, seconds, settings)
        # Many ranks take a while to start.
        patience_s = time.monotonic() + _PATIENCE * seconds + OVERHEAD_S + each / 2
        result = bench.run(options, f"{model} on {each * hosts} x {plan.accelerator}", min(until_s, patience_s))
        if not result.finished and until_s < patience_s:
            break
        au, sustained, rate = map(result.metrics.figure, ("au_percent", "sustained_au_percent", "read_bytes_per_s"))
        held, load = result.held_target, f"of {model}'s files, by {units.counted(each * hosts, 'accelerator')}"
        bench.count(result, load)
        bench.raise_peak(rate, load)
        answer.trials.append(AcceleratorTrial(each * hosts, au and min(au, sustained or au), rate, held))
        if held:
            good, guess = each, math.ceil(each * (1 + stride)) if bad > most else (each + bad) / 2
            stride *= 2
        else:
            bad, limit = each, result.conclusion.limit if result.conclusion else None
            guess = min((rate or 0) / needed, each * (1 - _PRECISION))
            guess = guess if guess >= good + 1 else (good + bad) / 2
    if not answer.trials:
        return replace(answer, basis="not tried: the time budget had no room for it")
    answer.max_accelerators, target = good * hosts, f"the AU target of {plan.au_threshold_percent:g}%"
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
    answer.closed = _closed(replace(plan, ranks=good * hosts)) if good else None
    return answer


def _closed(plan: TrainingPlan) -> str:
    if not catalog.edition(plan.edition).admits(plan.model, plan.accelerator):
        return f"{plan.model} is in no edition of the rules, so it has no CLOSED run."
    plan = replace(plan, workload=catalog.workload(plan.model, plan.accelerator), duration_s=None)
    files = sizing_of(plan).files
    plan = replace(plan, workload=params.apply(plan.workload, {"dataset.num_files_train": files}))
    return (
        f"A CLOSED run of {plan.title} needs mlpstorage, {files:,} files, and its results on another file system. "
        f"It takes {recipe(plan)}."
    )
