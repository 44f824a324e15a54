"""`training search`: find the most accelerators that meet the AU target."""

import math

from msgspec.structs import replace

from feedbench.engine.jobs.training.metrics import TrainingMetrics
from feedbench.engine.jobs.training.plan import TrainingPlan
from feedbench.engine.jobs.training.preflight import TrainingPreflight, ranks_that_fit
from feedbench.engine.jobs.training.size import sizing_of
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.planning import placement, planner, refusals
from feedbench.engine.rank.reading import Reading
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SearchPoint
from feedbench.engine.sequences.driver import Driver
from feedbench.engine.sequences.driver import start as start_sequence
from feedbench.engine.system import cgroup
from feedbench.workloads import params, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.hosts import name_of
from feedbench.workloads.plan import OwnPlan
from feedbench.workloads.rules.verdict import verdict_of

_TRIAL_S = 5
# An epoch that the read-ahead covers tells nothing. A trial needs this many read-aheads, and takes more if it can.
_READ_AHEADS, _WANTED_READ_AHEADS = 4, 12
_MOST = 4096


def start(options: RunOptions, notify: Notify) -> Run:
    if options.series or options.official or options.loops > 1:
        raise Refusal("A search chooses its own runs. Leave out --series, --loops and --official.")
    # It adds accelerators to all hosts alike, as the rules demand.
    plan = planner.inspect(one_rank_a_host(options), "run", notify).plan
    assert isinstance(plan, TrainingPlan)
    if not plan.step_s:
        raise Refusal("With no compute time there is no AU to meet. Leave out --flat-out and train.computation_time=0.")
    refusals.enforce_rules(plan, verdict_of(plan))
    if refusal := refusals.failed_checks(plan):
        raise Refusal(refusal)
    return start_sequence("search", plan, *_ceiling(plan, options.ranks))


def one_rank_a_host(options: RunOptions) -> RunOptions:
    names = tuple(map(name_of, placement.entries(options)))
    hosts = options.num_client_hosts or len(names or placement.allocated(options)) or 1
    return replace(options, hosts=names, hostfile=None, ranks=hosts)


def ranks_in_memory(plan: TrainingPlan) -> int:
    free = len(plan.hosts) * min((host.memory_bytes or 0 for host in plan.hosts), default=0)
    return max(1, int((free or cgroup.own_limit().free_bytes) // TrainingPreflight().footprint(plan).memory_bytes))


def run_all(driver: Driver, plan: OwnPlan, most: int, bound: str) -> None:
    assert isinstance(plan, TrainingPlan)
    hosts, target = len(plan.ranks_per_host), f"the AU target of {plan.au_threshold_percent:g}%"
    each, at_ceiling = _most_on_each_host(driver, plan, max(1, most // hosts))
    missed = [result for result in driver.results if result.status == "below-threshold"]
    driver.record.conclusion = (missed or driver.results)[-1].conclusion
    if driver.broken or not each:
        driver.record.max_accelerators, last = None if driver.broken else 0, driver.results[-1:]
        if last[0].status == "inconclusive":
            driver.end("passed", f"With {units.counted(hosts, 'accelerator')}, the official AU met {target}.", last)
        else:
            driver.end("below-threshold", f"Not even one accelerator meets {target}.", last)
        return
    best = driver.record.max_accelerators = each * hosts
    least = driver.record.minimum_files = sizing_of(replace(plan, ranks=best)).files
    message = f"{units.counted(best, 'accelerator')} met {target}."
    message += f" More were not tried: {bound}." if at_ceiling else ""
    if (files := plan.workload.dataset.num_files_train) < least:
        message += f" The dataset is too small for that under the rules: it has {files:,} of {least:,} files."
    driver.end("passed", message, driver.results[-1:])


def _most_on_each_host(driver: Driver, plan: TrainingPlan, most: int) -> tuple[int, bool]:
    """Double until a trial fails, halve the gap, and confirm with a whole run. Also say whether none failed."""
    good, bad = 0, most + 1
    while bad - good > 1 and not (driver.results and driver.broken):
        count = min(max(1, 2 * good), most) if bad > most else (good + bad) // 2
        good, bad = (count, bad) if _holds(driver, plan, count, trial=True) else (good, count)
    while good and not driver.broken and not _holds(driver, plan, good, trial=False):
        good, bad = good - max(1, good // 10), good
    return good, bad > most


def _holds(driver: Driver, plan: TrainingPlan, each: int, trial: bool) -> bool:
    count = each * len(plan.ranks_per_host)
    attempt = replace(plan, ranks=count, hosts=tuple(replace(host, ranks=each) for host in plan.hosts))
    attempt = _trial(attempt, len(driver.results)) if trial else attempt
    result = driver.run(attempt, f"{'trial' if trial else 'confirming run'} with {count}")
    figures = result.metrics
    assert isinstance(figures, TrainingMetrics)
    point = SearchPoint(
        accelerators=count,
        trial=trial,
        status=result.status,
        au_percent=figures.au_percent,
        overall_au_percent=figures.overall_au_percent,
        sustained_au_percent=figures.sustained_au_percent,
        read_bytes_per_s=figures.read_bytes_per_s,
        limited_by=figures.limited_by,
        caveats=result.caveats,
        held=result.held_target,
    )
    driver.record.points.append(point)
    return point.held


def _least_steps(plan: TrainingPlan) -> int:
    return _READ_AHEADS * max(2, plan.workload.reader.batches_ahead)


def _ceiling(plan: TrainingPlan, asked: int | None) -> tuple[int, str]:
    dataset, cap = plan.workload.dataset, plan.workload.train.total_training_steps
    batches = dataset.num_files_train * dataset.num_samples_per_file // plan.workload.reader.batch_size
    steps = min(_least_steps(plan), cap) if cap > 0 else _least_steps(plan)
    bounds = [(dataset.num_files_train, "each needs a part of its own")] if dataset.format == "ofrecord" else []
    if fitting := ranks_that_fit(plan):
        bounds.append((fitting * len(plan.ranks_per_host), "the cache holds the open files of no more"))
    return min(
        *bounds,
        (asked or _MOST, "--max-accelerators is the limit"),
        (max(1, batches // steps), f"the dataset cannot give each of them {steps} steps"),
        (ranks_in_memory(plan), "the memory holds no more"),
    )


def _trial(plan: TrainingPlan, number: int) -> TrainingPlan:
    """Each trial reads in an order of its own, so that it does not find the last one's files in the cache."""
    train = plan.workload.train
    steps = max(_WANTED_READ_AHEADS * Reading(plan).steps_ahead, _least_steps(plan), math.ceil(_TRIAL_S / plan.step_s))
    steps = min(steps, train.total_training_steps) if train.total_training_steps > 0 else steps
    changes: dict[str, params.Value] = {"train.epochs": 1, "train.total_training_steps": steps}
    changes |= {"train.seed": train.seed + 1000 * (number + 1), "reader.file_shuffle": "seed"}
    return replace(plan, workload=params.apply(plan.workload, changes))
