"""`training sweep`: one run for each combination of some settings' values."""

import math
from itertools import product

import msgspec
from msgspec.structs import replace

from feedbench.engine.diagnosis.limit import name_limit
from feedbench.engine.jobs.caveats import with_doubts
from feedbench.engine.jobs.training.options import TrainingOptions
from feedbench.engine.options import values as option_values
from feedbench.engine.options.run_options import Notify
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import planner
from feedbench.engine.planning.draft_plan import plan_of
from feedbench.engine.records.result import caveats_of
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import Values
from feedbench.engine.sequences.driver import Driver, SequenceOrders, launch
from feedbench.workloads import params, units
from feedbench.workloads.errors import Refusal

_MOST_RUNS = 100
_RANKS, _DIRECT = "num-accelerators", "o-direct"
# Runs that differ only in these are experiments on one load: in its requests in flight, and in their size.
_EXPERIMENT_KEYS = {
    *(_RANKS, "reader.read_threads", "reader.prefetch_size", "storage.storage_options.prefetch_window"),
    "reader.transfer_size",
}


def start(options: TrainingOptions, notify: Notify) -> Run:
    planned = plan_all(options, notify)
    groups, values = zip(*planned, strict=True)
    plan = replace(plan_of(groups[0], options), groups=groups)
    return launch(SequenceOrders("sweep", msgspec.json.encode(plan), values=list(values)), groups[0])


def plan_all(options: TrainingOptions, notify: Notify) -> list[tuple[Group, Values]]:
    """Plan and check every run first, so that a bad value is not found hours into the sweep."""
    choices, told, planned = _choices(options.vary), set(), []

    for key, flag, given in (
        ("train.computation_time", "--flat-out", options.flat_out),
        ("reader.odirect", "--o-direct", options.o_direct),
    ):
        if given and key in choices:
            raise Refusal(f"{flag} overrules {key}, so all its runs would be alike. Leave {flag} out.")

    def notify_once(text: str) -> None:
        if text not in told:
            told.add(text)
            notify(text)

    for texts in (dict(zip(choices, each, strict=True)) for each in product(*choices.values())):
        try:
            group = planner.make(_with(options, texts), notify_once).group
        except (Refusal, ValueError) as problem:
            raise Refusal(f"With {caption(dict(texts))}: {str(problem).removesuffix('.')}.") from None
        settled = params.flatten(group.workload) | {_RANKS: group.ranks, _DIRECT: group.target.direct}
        if unknown := [key for key in texts if key not in settled]:
            raise Refusal(f"{unknown[0]} has no meaning here, so all its runs would be alike. Vary another key.")
        planned.append((group, {key: settled[key] for key in texts}))
    return planned


def caption(values: Values) -> str:
    return " ".join(f"{key}={params.text(value).lower()}" for key, value in values.items())


def run_all(driver: Driver, groups: list[Group], values: list[Values]) -> None:
    driver.record.planned, driver.record.values = len(groups), values
    for number, (group, each) in enumerate(zip(groups, values, strict=True), 1):
        # A run that fails is an answer too, and says nothing of the next one's settings.
        if (
            driver.run(group, f"run {number} of {len(groups)}: {caption(each)}").status == "stopped"
            or driver.stop_asked
        ):
            driver.end("stopped", "", [])
            return
    finished = [result for result in driver.results if result.finished]
    evidence = [result.limit_evidence for result in finished if result.limit_evidence]
    if set(values[0]) <= _EXPERIMENT_KEYS and evidence:
        driver.record.conclusion = name_limit(evidence)
    driver.record.caveats, message = caveats_of(finished), f"{units.counted(len(groups), 'run')}."
    if finished:
        sound = [result for result in finished if not result.doubtful]
        best = max(sound or finished, key=lambda result: result.metrics.figure("read_bytes_per_s") or 0)
        rate = units.rate(best.metrics.figure("read_bytes_per_s"))
        which = "fastest conclusive one" if 0 < len(sound) < len(finished) else "fastest"
        message += f" The {which} read {rate}, with {caption(values[driver.results.index(best)])}."
    if broken := [result for result in driver.results if not result.finished]:
        driver.record_end(broken[0].status, f"{message} {len(broken)} did not finish. The first: {broken[0].message}")
    else:
        driver.record_end(*with_doubts("completed", message, driver.record.caveats))


def _choices(words: tuple[str, ...]) -> dict[str, list[str]]:
    choices: dict[str, list[str]] = {}
    for word in words or ("",):
        key, _, listed = word.partition("=")
        key = key.strip() if "." in key else key.strip(" -").replace("_", "-")
        if not all(texts := [text.strip() for text in listed.split(",")]):
            raise Refusal("Say what to vary as --vary KEY=V1,V2, such as --vary reader.read_threads=4,16,64.")
        if key in choices:
            raise Refusal(f"--vary names {key} twice. Give all its values at once.")
        if padded := [text for text in texts[1:] if len(text) == 3 and text[0] == "0" and text.isdecimal()]:
            raise Refusal(f"In --vary {key}, ,{padded[0]} looks like a part of a number. Commas only separate values.")
        choices[key] = texts
    if (count := math.prod(map(len, choices.values()))) > _MOST_RUNS:
        raise Refusal(f"That would be {count:,} runs, and a sweep makes at most {_MOST_RUNS}. Give fewer values.")
    return choices


def _with(options: TrainingOptions, texts: dict[str, str]) -> TrainingOptions:
    for key, text in texts.items():
        if key == _RANKS:
            options = replace(options, ranks=option_values.count(text))
        elif key == _DIRECT and text.lower() in params.BOOLEANS:
            options = replace(options, o_direct=params.BOOLEANS[text.lower()])
        elif key == _DIRECT:
            raise ValueError("expected true or false")
        else:
            options = replace(options, params=(*options.params, f"{key}={text}"))
    return options
