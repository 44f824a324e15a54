"""Find the most accelerators of one model in a few short trials, and decide whether a required count is fed."""

import math
import time
from collections.abc import Sequence

from msgspec.structs import replace

from feedbench.engine.jobs.dataset.reading import Reading
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.size import recipe, sizing_of
from feedbench.engine.options.requirements import LEAST_TRIALS, Requirement
from feedbench.engine.planning import planner
from feedbench.engine.records.qualification import AcceleratorTrial, ModelAnswer
from feedbench.engine.sequences.narrowing import Search, Trial, needed_bytes_per_s
from feedbench.engine.sequences.qualify import datasets
from feedbench.engine.sequences.qualify.bench import Bench
from feedbench.engine.sequences.qualify.datasets import PEAK_MODEL
from feedbench.engine.sequences.search import ranks_in_memory
from feedbench.engine.system.logs import log
from feedbench.workloads import catalog, params, units

# The search ends when the counts that held and missed are this near.
_PRECISION = 0.05
# A trial that takes this many times its length has missed its target by far.
_PATIENCE = 2
SHORTEST_TRIAL_S, _LONGEST_TRIAL_S, _USUAL_TRIALS = 3, 60, 6
_WRITING_SHARE = 0.25


def measure(model: str, bench: Bench, until_s: float) -> None:
    required = next((each for each in bench.required("accelerators") if each.model == model), None)
    writing_s = _WRITING_SHARE * bench.work_s(until_s)
    least_files = math.ceil(required.required / bench.hosts) * bench.hosts if required else 0
    if why_not := datasets.provide(bench, model, writing_s, least_files):
        answer = ModelAnswer(model=model, accelerator=catalog.accelerators(model)[0], basis=f"not tried: {why_not}")
        if required:
            required.basis = f"It was {answer.basis}."
    else:
        trials = _Trials(bench, model, until_s, _USUAL_TRIALS + LEAST_TRIALS * bool(required))
        if required:
            trials.decide(required)
        answer = trials.search()
        if required:
            trials.judge(required, answer)
    bench.found.models.append(answer)
    bench.found.metrics.max_accelerators[model] = answer.max_accelerators


def settings_for(bench: Bench, group: TrainingGroup) -> dict[str, int]:
    """Return the changes to a workload. So many readers of large files would spend a whole trial on reading ahead."""
    best = (group.model == PEAK_MODEL and bench.found.metrics.read_threads) or 1
    return {"reader.read_threads": best} if best > Reading(group).threads else {}


def estimate(bench: Bench, model: str) -> TrainingGroup:
    group = planner.estimate(datasets.reading(bench, model, bench.hosts, SHORTEST_TRIAL_S, {}), log.info)
    assert isinstance(group, TrainingGroup)
    return group


def outcome_of(trials: Sequence[AcceleratorTrial], required: float) -> bool | None:
    """Say whether a count is fed. A larger one that held speaks for it, and a smaller one that missed against it."""
    held = sum(one.held for one in trials if one.accelerators >= required)
    missed = sum(not one.held for one in trials if one.accelerators <= required)
    return True if held >= LEAST_TRIALS and not missed else False if missed >= LEAST_TRIALS and not held else None


class _Trials:
    def __init__(self, bench: Bench, model: str, until_s: float, count: int) -> None:
        self._bench, self._model, self._until_s = bench, model, until_s
        self._seconds = min(_LONGEST_TRIAL_S, max(SHORTEST_TRIAL_S, 0.8 * bench.work_s(until_s, count) / count))
        self._group, hosts, figures = estimate(bench, model), bench.hosts, bench.found.metrics
        self._settings, self._needed = settings_for(bench, self._group), needed_bytes_per_s(self._group)
        most, self._bound = min(
            (max(1, ranks_in_memory(self._group) // hosts), "the clients' memory holds no more"),
            (max(1, bench.found.files[model] // hosts), "each needs a file of its own, and there was room for no more"),
        )
        expected = (model == PEAK_MODEL and figures.small_file_read_bytes_per_s) or figures.read_bytes_per_s
        self._search = Search(most, (expected or figures.write_bytes_per_s or 0) / self._needed, _PRECISION)
        self._made: list[AcceleratorTrial] = []
        self._lacks_cpu, self._doubt = False, ""

    def decide(self, required: Requirement) -> None:
        """Try the required count, or a smaller one that is bound to miss too, until the trials agree or cannot."""
        hosts, wanted = self._bench.hosts, int(required.required)
        most = min(wanted, self._search.most * hosts)
        count = min(most, max(hosts, int(3 * (self._search.expected or 0)) * hosts))
        while outcome_of(self._made, wanted) is None and self._try(count, self._bench.end_s):
            last = self._made[-1]
            if sum(one.accelerators == count for one in self._made) >= LEAST_TRIALS or (
                last.held and count == most < wanted
            ):
                return
            count = min(most, 3 * count) if last.held else count

    def search(self) -> ModelAnswer:
        hosts, group = self._bench.hosts, self._group
        while (each := self._search.next_count(self._by_host())) and self._try(each * hosts, self._until_s):
            pass
        answer = ModelAnswer(model=self._model, accelerator=group.accelerator, trials=self._made)
        if not self._made:
            return replace(answer, basis="not tried: the time budget had no room for it")
        missed = min((one.accelerators for one in self._made if not one.held), default=math.inf)
        good = max((one.accelerators for one in self._made if one.held and one.accelerators < missed), default=0)
        answer.max_accelerators, target = good, f"the AU target of {group.au_threshold_percent:g}%"
        if missed == math.inf:
            why = self._bound if good >= self._search.most * hosts else "the time ran out"
            answer.basis = f"or more, as no trial missed {target}: {why}"
        elif good:
            answer.basis = f"met {target}, and {missed:,} missed it"
        elif missed > hosts:
            answer.max_accelerators = None
            answer.basis = f"{missed:,} missed {target}, and the time ran out before fewer were tried"
        else:
            last = next(one for one in reversed(self._made) if one.accelerators == missed)
            needs = f"needs {units.rate(self._needed * missed / hosts)} for {target}"
            who = "one on each host" if missed == hosts > 1 else "one" if missed == 1 else f"a set of {missed:,}"
            answer.basis = f"because {who} {needs}, and got {units.rate(last.read_bytes_per_s)}"
        if self._lacks_cpu:
            answer.basis += ", for want of the client's CPU: the storage may feed more"
        answer.closed = _closed(group.with_placement(ranks=good)) if good >= hosts else None
        options = datasets.reading(self._bench, self._model, good or int(missed), self._seconds, self._settings)
        self._bench.repeated_by(self._model, datasets.generating(self._bench, self._model), options)
        return answer

    def judge(self, required: Requirement, answer: ModelAnswer) -> None:
        required.met = outcome_of(self._made, required.required)
        # Fewer than one on each host are not searched for.
        required.measured = answer.max_accelerators or (answer.max_accelerators if self._bench.hosts == 1 else None)
        held = sum(one.held for one in self._made if one.accelerators >= required.required)
        missed = sum(not one.held for one in self._made if one.accelerators <= required.required)
        count = "" if answer.max_accelerators is None else f"{answer.max_accelerators:,} x {answer.accelerator} "
        required.basis = (
            f"Of the trials of {units.duration(self._seconds)}, {held} met the AU target with that many or more, and "
            f"{missed} missed it with that many or fewer. The most is {count}{answer.basis}."
        )
        if self._doubt and required.met:
            required.met, required.basis = None, self._doubt

    def _by_host(self) -> list[Trial]:
        hosts = self._bench.hosts
        return [
            Trial(
                one.accelerators // hosts if one.held else math.ceil(one.accelerators / hosts),
                one.held,
                (one.read_bytes_per_s or 0) / self._needed,
            )
            for one in self._made
        ]

    def _try(self, count: int, until_s: float) -> bool:
        """Return False if the time had no room for the trial."""
        bench, model = self._bench, self._model
        if bench.work_s(until_s) < self._seconds:
            return False
        options = datasets.reading(bench, model, count, self._seconds, self._settings)
        # Many ranks take a while to start.
        patience_s = time.monotonic() + _PATIENCE * self._seconds + 2 * bench.overhead_s + count / bench.hosts / 2
        result = bench.run(options, f"{model} on {count} x {self._group.accelerator}", min(bench.end_s, patience_s))
        au, sustained, rate = map(result.metrics.figure, ("au_percent", "sustained_au_percent", "read_bytes_per_s"))
        # One that was cut off has missed only if it was seen to read too slowly.
        if not result.finished and not 0 < (rate or 0) < self._needed * count / bench.hosts:
            return False
        held, load = result.held_target, f"of {model}'s files, by {units.counted(count, 'accelerator')}"
        bench.count(result, load)
        self._doubt = self._doubt or (held and bench.take_caveats(result)) or ""
        self._made.append(AcceleratorTrial(count, au and min(au, sustained or au), bench.have_read(rate, load), held))
        if not held:
            self._lacks_cpu = bool(result.conclusion and result.conclusion.limit == "client-cpu")
        return True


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
