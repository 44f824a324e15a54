"""Check the hosts and the storage, and say what a qualification will do, before it does any of it."""

import math
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.jobs.leftovers import QUALIFY_FOLDER
from feedbench.engine.options import requirements
from feedbench.engine.options.qualify_options import QualifyOptions
from feedbench.engine.options.requirements import Requirement
from feedbench.engine.options.run_options import Notify
from feedbench.engine.plan.group import USUAL_MOST_BYTES, USUAL_SHARE_OF_FREE, Group
from feedbench.engine.planning import planner, refusals
from feedbench.engine.planning.draft_plan import plan_of
from feedbench.engine.records import runs, sequence
from feedbench.engine.records.qualification import NOT_CLOSED, Brief, Qualification
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SequenceRecord
from feedbench.engine.sequences import driver
from feedbench.engine.sequences.qualify import checkpoints, datasets
from feedbench.engine.sequences.qualify.datasets import PEAK_MODEL
from feedbench.engine.sequences.qualify.scratch import Scratch
from feedbench.engine.sequences.search import one_rank_a_host
from feedbench.engine.storage import backend_of
from feedbench.workloads import catalog, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.units import MIB
from feedbench.workloads.words import some_of

_LEAST_BYTES, _LEAST_S, _LEAST_SOAK_S = 16 * MIB, 30, 2
# A required rate wants data for so long a trial, so that none is read twice. The most that is taken of the free space.
_RATE_S, _MOST_OF_FREE = 30, 0.9


class Intent(NamedTuple):
    options: QualifyOptions
    # One that has been settled on this storage.
    group: Group
    qualification: Qualification
    # The interrupted one that made the folder.
    earlier: SequenceRecord | None

    @property
    def resumes(self) -> bool:
        return bool(self.earlier and self.earlier.qualification is self.qualification)

    @property
    def scratch(self) -> Scratch:
        return Scratch(self.qualification.brief.data_dir, self.group)

    def lines(self) -> list[str]:
        found, brief = self.qualification, self.qualification.brief
        cached = backend_of(brief.data_dir).has_page_cache
        how = " with direct I/O" if found.direct else " cold" * cached
        steps = [
            f"write data in {self.scratch.folder}, never more than {units.size(found.max_bytes)} at once",
            *[f"test these requirements: {', '.join(brief.requirements)}"] * bool(brief.requirements),
            f"read the data{how}, in requests of several sizes, to find the peak rate and the limit",
            f"search for the most accelerators of {' and '.join(brief.models)}",
            *["try each host alone, and more and more of them together"] * (len(brief.hosts) > 1),
            "make a data sheet of rates, latency and metadata",
            "write and read a checkpoint, serve a KV cache, load a model, and train beside a checkpoint",
            *[f"soak the storage for {units.duration(brief.soak_s)}"] * bool(brief.soak_s),
            "remove what it made",
        ]
        lines = [
            f"feedbench will qualify {brief.data_dir} from {some_of(brief.hosts) or 'this host'}. It will:",
            *(f"  {number}. {step}{';' if number < len(steps) else '.'}" for number, step in enumerate(steps, 1)),
            f"That takes at most {units.duration(brief.time_budget_s + (brief.soak_s or 0))}. {NOT_CLOSED}",
        ]
        if self.resumes:
            lines.append(f"It resumes an interrupted one, which has done: {', '.join(found.done) or 'nothing yet'}.")
        elif self.earlier:
            lines.append("It first removes what an interrupted one with other settings or another label has left.")
        return lines


def examine(options: QualifyOptions, notify: Notify) -> Intent:
    if not (data_dir := options.data_dir):
        raise Refusal("Name the storage to qualify with --data-dir.")
    if options.time_budget < _LEAST_S:
        raise Refusal(f"A qualification needs a --time-budget of at least {_LEAST_S} seconds.")
    if options.soak and options.soak < _LEAST_SOAK_S:
        raise Refusal(f"A soak takes at least {_LEAST_SOAK_S} seconds. Give a longer --soak.")
    required = requirements.gather(options.require, options.requirements)
    models = dict.fromkeys(options.models or catalog.edition(catalog.editions()[-1]).submittable)
    models |= dict.fromkeys(each.model for each in required if each.kind == "accelerators")
    for model in models:
        catalog.accelerators(model)
    options = one_rank_a_host(options)
    one_file = ("dataset.num_files_train=1",)
    trial = jobs.options_for(
        "datagen", options, model=PEAK_MODEL, data_dir=f"{data_dir}/{QUALIFY_FOLDER}/check", params=one_file
    )
    inspected = planner.inspect(trial, "doctor", notify)
    group = inspected.group
    if refusal := refusals.failed_checks(group):
        raise Refusal(refusal)
    has_direct_io = any(check.name == "direct-io" and check.outcome in ("ok", "skipped") for check in group.checks)
    most = most_bytes(options.max_size, inspected.free_bytes, required, len(group.placement.ranks_per_host))
    ordered = tuple(sorted(models, key=lambda model: model != PEAK_MODEL))
    hosts = tuple(host.name for host in group.placement.hosts)
    brief = Brief(
        data_dir,
        ordered,
        hosts,
        options.time_budget,
        options.max_size,
        plan_of(group, options).label,
        group.target.endpoints,
        tuple(f"{each.name}={each.written}" for each in required),
        options.soak,
    )
    earlier, earlier_runs = _earlier(Scratch(data_dir, group), options.results_dir)
    if earlier and earlier.qualification and earlier.qualification.brief == brief:
        # It goes on where its record is.
        results_dir = earlier_runs[0].path.parents[1] if earlier_runs else Path(group.submission.results_dir or "")
        options, group = replace(options, results_dir=results_dir), group.with_submission(results_dir=str(results_dir))
        return Intent(options, group, earlier.qualification, earlier)
    if most < _LEAST_BYTES:
        raise Refusal(
            f"A qualification needs {units.size(_LEAST_BYTES)}, and may use only {units.size(most)}. "
            "Give a larger --max-size, or free some space."
        )
    fresh = Qualification(brief=brief, max_bytes=most, direct=has_direct_io, requirements=required)
    return Intent(options, group, fresh, earlier)


def most_bytes(asked: int | None, free: int | None, required: list[Requirement], hosts: int) -> int:
    """Return the size budget. Unless one was asked for, each requirement raises it to its need if that much is free."""
    room = math.inf if free is None else _MOST_OF_FREE * free
    if asked:
        return int(min(asked, room))
    usual = min(USUAL_MOST_BYTES, math.inf if free is None else USUAL_SHARE_OF_FREE * free)
    return int(max([usual, *(need for each in required if (need := _needed_bytes(each, hosts)) <= room)]))


def _needed_bytes(required: Requirement, hosts: int) -> float:
    if required.kind == "checkpoint":
        return checkpoints.whole_bytes(required.model)
    if required.kind == "accelerators":
        return 2 * required.required * datasets.file_bytes(required.model)
    return (
        _RATE_S
        * required.required
        * (hosts if required.kind.endswith("-per-host") else required.kind in ("read", "write"))
    )


def start(intent: Intent) -> Run:
    if intent.earlier and not intent.resumes:
        discard(intent)
    earlier = intent.earlier if intent.resumes else None
    orders = driver.SequenceOrders(
        "qualification",
        msgspec.json.encode(plan_of(intent.group, intent.options)),
        options=msgspec.json.encode(intent.options, enc_hook=str),
        qualification=intent.qualification,
        earlier=earlier,
    )
    return driver.launch(orders, intent.group, earlier.id if earlier else None)


def discard(intent: Intent, dry_run: bool = False) -> str:
    """Remove what an interrupted qualification has left, and say how that went."""
    if not intent.earlier:
        return f"No qualification has left anything in {intent.qualification.brief.data_dir}."
    if dry_run:
        return f"It would remove what an interrupted qualification has left in {intent.scratch.folder}."
    return intent.scratch.release(intent.earlier.id) or f"Removed {intent.scratch.folder}."


def _earlier(folder: Scratch, results_dir: Path | None) -> tuple[SequenceRecord | None, list[Run]]:
    if not (name := folder.maker()):
        return None, []
    for parent in runs.searched_folders(results_dir) if name.isalnum() else ():
        if record := sequence.load(sequence.path(parent, name)):
            members = record.runs(parent)
            if live := (name if record.is_live() else next((run.id for run in members if run.is_live()), None)):
                raise Refusal(
                    f"A qualification is still using {folder.folder}. Wait, or end it with `feedbench stop {live}`."
                )
            return record, members
    raise Refusal(
        f"{folder.folder} belongs to a qualification whose record is not here. It may be another user's or another "
        "host's. Give its --results-dir, choose another --data-dir, or, if it has ended, use `feedbench clean`."
    )
