"""The training rules. Each check has the name under which an edition lists its rule."""

from itertools import pairwise
from statistics import fmean

from feedbench.workloads import catalog, units
from feedbench.workloads.catalog import Edition
from feedbench.workloads.rules import judgement
from feedbench.workloads.rules.facts import Facts
from feedbench.workloads.rules.judgement import Judgement, demand
from feedbench.workloads.sizing import MEMORY_MULTIPLE, MINIMUM_STEPS, minimum_dataset
from feedbench.workloads.units import GIB
from feedbench.workloads.workload import Workload

SERIES_RUNS = 6
_SERIES_FIX = f"Make {SERIES_RUNS} runs of the same settings in a row, as --series does."
_HOST_BYTES_AN_ACCELERATOR = GIB // 2


def _settings(facts: Facts) -> Workload:
    assert isinstance(facts.workload, Workload)
    return facts.workload


def workload(facts: Facts, edition: Edition) -> Judgement:
    pair = f"{facts.model} on {facts.accelerator or 'an unknown accelerator'}"
    if facts.unofficial:
        return Judgement("whatif", *facts.unofficial)
    if edition.admits(facts.model, facts.accelerator or ""):
        return Judgement("met", pair)
    offered = ", ".join(f"{model} on {' or '.join(kinds)}" for model, kinds in edition.submittable.items())
    return Judgement("whatif", f"{pair} can be run, but not submitted", f"Edition {edition.name} takes {offered}.")


def parameters(facts: Facts, edition: Edition) -> Judgement | None:
    if not facts.stock:
        return None
    direct = edition.odirect_parameter_models if facts.odirect_parameter else edition.direct_io_models
    closed = edition.closed_keys - (set() if facts.model in direct else {"reader.odirect"})
    former = catalog.former_values(facts.model).items()
    changes = {key: value for key, value in facts.changes.items() if (key, value) not in former}
    return judgement.overrides(changes, closed, edition.open_keys)


def dataset_size(facts: Facts, edition: Edition) -> Judgement | None:
    settings = _settings(facts)
    if not facts.memory_bytes or not facts.ranks:
        return None
    sizing, dataset = minimum_dataset(settings, edition, facts.ranks, facts.memory_bytes), settings.dataset
    per_file = dataset.num_samples_per_file
    detail = (
        f"{dataset.num_files_train:,} files, against a minimum of {sizing.files:,}: the larger of "
        f"{MEMORY_MULTIPLE} x {units.size(facts.memory_bytes)} / {units.size(dataset.record_bytes * per_file)} = "
        f"{sizing.by_memory:,} and {MINIMUM_STEPS} x {facts.ranks} x {settings.reader.batch_size:,} / {per_file:,} = "
        f"{sizing.by_steps:,}"
    )
    fix = f"Generate and read dataset.num_files_train={sizing.files} ({units.size(sizing.disk_bytes)})."
    return demand(dataset.num_files_train >= sizing.files, detail, fix)


def generated(facts: Facts, edition: Edition) -> Judgement | None:
    dataset = _settings(facts).dataset
    if not facts.ranks or not dataset.num_files_generated:
        return None
    detail = f"{dataset.num_files_train:,} of {dataset.num_files_generated:,} files"
    return demand(dataset.num_files_train <= dataset.num_files_generated, detail, "Generate more files.")


def au(facts: Facts, edition: Edition) -> Judgement | None:
    if facts.au_percent is None:
        return None
    stock = facts.stock
    threshold = 100 * (stock if isinstance(stock, Workload) else _settings(facts)).metric.au
    detail = f"{facts.au_percent:.2f}%, against {threshold:g}%"
    return demand(facts.au_percent >= threshold, detail, "Emulate fewer accelerators, or raise reader.read_threads.")


def host_memory(facts: Facts, edition: Edition) -> Judgement | None:
    if not facts.memory_bytes or not facts.ranks:
        return None
    each = facts.memory_bytes // facts.ranks
    fix = f"mlpstorage needs about {units.size(_HOST_BYTES_AN_ACCELERATOR)} for each. Use more hosts."
    return demand(each >= _HOST_BYTES_AN_ACCELERATOR, units.size(each), fix, "warning")


def equal_ranks(facts: Facts, edition: Edition) -> Judgement | None:
    fix = "Make the accelerators a multiple of the hosts."
    if counts := facts.ranks_per_host or ([facts.ranks] if facts.ranks and facts.host_count == 1 else None):
        return demand(len(set(counts)) == 1, f"{' or '.join(map(str, sorted(set(counts))))} per host", fix)
    uneven = facts.ranks and facts.ranks % facts.host_count
    return Judgement("invalid", f"{facts.ranks} over {facts.host_count} hosts", fix) if uneven else None


def equal_hosts(facts: Facts, edition: Edition) -> Judgement | None:
    if not (sizes := facts.host_memory_bytes):
        return None
    detail = f"{units.size(min(sizes))} to {units.size(max(sizes))} of memory"
    return demand(max(sizes) <= 1.5 * min(sizes), detail, "Use hosts of one kind.", "warning")


def run_count(facts: Facts, edition: Edition) -> Judgement | None:
    if facts.series is None:
        return None
    return demand(len(facts.series) >= SERIES_RUNS, f"{len(facts.series)} of {SERIES_RUNS} runs", _SERIES_FIX)


def run_gaps(facts: Facts, edition: Edition) -> Judgement | None:
    if len(runs := facts.series or []) < 2:
        return None
    gap = max(after.start_s - before.end_s for before, after in pairwise(runs))
    shortest = min(run.end_s - run.start_s for run in runs)
    detail = f"the longest pause is {units.duration(max(0, gap))}, and the shortest run {units.duration(shortest)}"
    return demand(gap < shortest, detail, "Run them back to back, as --series does.")


def repeatable(facts: Facts, edition: Edition) -> Judgement | None:
    scores = [run.samples_per_s for run in (facts.series or [])[1:] if run.samples_per_s]
    if len(scores) < 2:
        return None
    furthest = max(abs(score / fmean(scores) - 1) for score in scores)
    detail = f"the furthest is {furthest:.1%} from the mean"
    return demand(furthest <= 0.05, detail, "Find what else uses the storage, and run again.", "warning")


CHECKS = {
    check.__name__: check
    for check in (
        *(workload, parameters, dataset_size, generated, au, host_memory, equal_ranks, equal_hosts),
        *(judgement.paths, judgement.separation, run_count, run_gaps, repeatable),
    )
}
