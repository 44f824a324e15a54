"""`training search`: find the most accelerators that meet the AU target."""

import math

from msgspec.structs import replace

from feedbench.engine.jobs.dataset.reading import Reading
from feedbench.engine.jobs.load import AnyOptions
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.metrics import TrainingMetrics
from feedbench.engine.jobs.training.preflight import TrainingPreflight, ranks_that_fit
from feedbench.engine.jobs.training.size import sizing_of
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import placement, planner, refusals
from feedbench.engine.planning.draft_plan import plan_of
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SearchPoint
from feedbench.engine.sequences.driver import Driver
from feedbench.engine.sequences.driver import start as start_sequence
from feedbench.engine.sequences.narrowing import Search, Trial, needed_bytes_per_s
from feedbench.engine.system import cgroup
from feedbench.workloads import params, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.hosts import name_of

_TRIAL_S = 5
# An epoch that the read-ahead covers tells nothing. A trial needs this many read-aheads, and takes more if it can.
_READ_AHEADS, _WANTED_READ_AHEADS = 4, 12
_MOST = 4096


def start(options: RunOptions, notify: Notify) -> Run:
    # It adds accelerators to all hosts alike, as the rules demand.
    group = planner.inspect(one_rank_a_host(options), "run", notify).group
    assert isinstance(group, TrainingGroup)
    if not group.step_s:
        raise Refusal("With no compute time there is no AU to meet. Leave out --flat-out and train.computation_time=0.")
    refusals.enforce_rules(group, group.verdict())
    if refusal := refusals.failed_checks(group):
        raise Refusal(refusal)
    return start_sequence("search", plan_of(group, options), *_ceiling(group, options.ranks))


def one_rank_a_host(options: AnyOptions) -> AnyOptions:
    names = tuple(map(name_of, placement.entries(options)))
    hosts = options.num_client_hosts or len(names or placement.allocated(options)) or 1
    return replace(options, hosts=names, hostfile=None, ranks=hosts)


def ranks_in_memory(group: TrainingGroup) -> int:
    free = len(group.placement.hosts) * min((host.memory_bytes or 0 for host in group.placement.hosts), default=0)
    return max(1, int((free or cgroup.own_limit().free_bytes) // TrainingPreflight().footprint(group).memory_bytes))


def run_all(driver: Driver, group: Group, most: int, bound: str) -> None:
    assert isinstance(group, TrainingGroup)
    hosts, target = len(group.placement.ranks_per_host), f"the AU target of {group.au_threshold_percent:g}%"
    each, at_ceiling = _most_on_each_host(driver, group, max(1, most // hosts))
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
    least = driver.record.minimum_files = sizing_of(group.with_placement(ranks=best)).files
    message = f"{units.counted(best, 'accelerator')} met {target}."
    message += f" More were not tried: {bound}." if at_ceiling else ""
    if (files := group.workload.dataset.num_files_train) < least:
        message += f" The dataset is too small for that under the rules: it has {files:,} of {least:,} files."
    driver.end("passed", message, driver.results[-1:])


def _most_on_each_host(driver: Driver, group: TrainingGroup, most: int) -> tuple[int, bool]:
    """Narrow the count down in trials, and confirm it with a whole run. Also say whether none failed."""
    search, needed = Search(most), needed_bytes_per_s(group)
    trials: list[Trial] = []
    while not (trials and driver.broken) and (count := search.next_count(trials)):
        held = _holds(driver, group, count, trial=True)
        trials.append(Trial(count, held, (driver.record.points[-1].read_bytes_per_s or 0) / needed if needed else 0))
    good, bad = search.bounds(trials)
    while good and not driver.broken and not _holds(driver, group, good, trial=False):
        good, bad = good - max(1, good // 10), good
    return good, bad > most


def _holds(driver: Driver, group: TrainingGroup, each: int, trial: bool) -> bool:
    count = each * len(group.placement.ranks_per_host)
    attempt = group.with_placement(
        ranks=count, hosts=tuple(replace(host, ranks=each) for host in group.placement.hosts)
    )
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


def _least_steps(group: TrainingGroup) -> int:
    return _READ_AHEADS * max(2, group.workload.reader.batches_ahead)


def _ceiling(group: TrainingGroup, asked: int | None) -> tuple[int, str]:
    dataset, cap = group.workload.dataset, group.workload.train.total_training_steps
    batches = dataset.num_files_train * dataset.num_samples_per_file // group.workload.reader.batch_size
    steps = min(_least_steps(group), cap) if cap > 0 else _least_steps(group)
    bounds = [(dataset.num_files_train, "each needs a part of its own")] if dataset.format == "ofrecord" else []
    if fitting := ranks_that_fit(group):
        bounds.append((fitting * len(group.placement.ranks_per_host), "the cache holds the open files of no more"))
    return min(
        *bounds,
        (asked or _MOST, "--max-accelerators is the limit"),
        (max(1, batches // steps), f"the dataset cannot give each of them {steps} steps"),
        (ranks_in_memory(group), "the memory holds no more"),
    )


def _trial(group: TrainingGroup, number: int) -> TrainingGroup:
    """Shorten a run to a trial. Each has an order of its own, so that it does not find the last one's files cached."""
    train = group.workload.train
    steps = max(
        _WANTED_READ_AHEADS * Reading(group).steps_ahead, _least_steps(group), math.ceil(_TRIAL_S / group.step_s)
    )
    steps = min(steps, train.total_training_steps) if train.total_training_steps > 0 else steps
    changes: dict[str, params.Value] = {"train.epochs": 1, "train.total_training_steps": steps}
    changes |= {"train.seed": train.seed + 1000 * (number + 1), "reader.file_shuffle": "seed"}
    return replace(group, workload=params.apply(group.workload, changes))
