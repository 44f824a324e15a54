"""What a plan would need and do: by arithmetic at once, and then as `configview` has it. Nothing here draws."""

import json
import re
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from feedbench.app.cli import jobs, parser
from feedbench.app.output import Output
from feedbench.engine.planning import settling
from feedbench.engine.planning.draft_plan import draft
from feedbench.engine.planning.inspection import Inspection
from feedbench.engine.planning.preflight import rank_bytes
from feedbench.engine.records.plan_files import MEMORY, SavedPlan
from feedbench.engine.records.runs import Run
from feedbench.workloads import catalog, params, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan, OwnPlan
from feedbench.workloads.rules import facts
from feedbench.workloads.rules.verdict import judge
from feedbench.workloads.sizing import MEMORY_MULTIPLE, MINIMUM_STEPS, Sizing, minimum_dataset


class Figure(NamedTuple):
    label: str
    text: str
    # It stands in the way of the run.
    troubling: bool = False


class _Notices(Output):
    """Keeps them for the screen."""

    def __init__(self) -> None:
        super().__init__(json=False)
        self.given: list[str] = []

    def notice(self, text: str) -> None:
        self.given.append(text)


class PlanPreview:
    def __init__(self, saved: SavedPlan, site: Inspection | None) -> None:
        """`site` is the answer of `look`. Until it has come, the figures are those for a dataset that is not there."""
        self._site, self.job, self.settled = site, saved.job, bool(site)
        if site:
            plan = site.plan
        else:
            args = _parsed(saved)
            plan = jobs.request_for(draft(args, _Notices()), args, "preview").plan
            plan = settling.counted(plan, [], generated=False) if isinstance(plan, DatasetPlan) else plan
        self.plan: OwnPlan = plan
        self.files_there = plan.workload.dataset.num_files_generated if isinstance(plan, DatasetPlan) else 0
        self.verdict = judge(facts.of_plan(plan))
        self.obstacle = site.obstacle if site else None

    @property
    def needs_dataset(self) -> bool:
        return isinstance(self.plan, DatasetPlan) and self.settled and not self.files_there and not self.obstacle

    @property
    def notices(self) -> list[str]:
        """Where a dataset is still to be generated, the figures say all that the notices would."""
        return self._site.notices if self._site and not self.needs_dataset and not self.obstacle else []

    @property
    def bytes_to_write(self) -> float:
        if isinstance(self.plan, CheckpointPlan):
            return self.plan.workload.checkpoint.num_checkpoints_write * self.plan.sharding.checkpoint_bytes
        dataset = self.plan.workload.dataset
        return dataset.num_files_train * dataset.num_samples_per_file * dataset.record_bytes

    def figures(self) -> list[Figure]:
        plan = self.plan
        needed, held = max(plan.ranks_per_host) * rank_bytes(plan), plan.memory_bytes / len(plan.ranks_per_host)
        memory = Figure("Memory", f"{units.size(needed)} of {units.size(held)} a host", needed > held)
        if isinstance(plan, CheckpointPlan):
            size, counts = plan.sharding.checkpoint_bytes, plan.workload.checkpoint
            seconds = plan.steps * (plan.step_s + size / units.GIB)
            each = Figure("Each", f"{units.size(size)}, written {units.counted(counts.num_checkpoints_write, 'time')}")
            return [each, self._space(), memory, Figure("Takes", f"{units.duration(seconds)} at 1 GiB/s")]
        sizing, files = _sizing(plan), plan.workload.dataset.num_files_train
        bound = f"{MEMORY_MULTIPLE} x the memory" if sizing.bound_by == "memory" else f"{MINIMUM_STEPS} steps an epoch"
        if self.obstacle:
            there = Figure("Dataset", self.obstacle, True)
        elif self.files_there:
            there = Figure("Dataset", f"{units.counted(self.files_there, 'file')} there")
        else:
            there = Figure(
                "Dataset", f"{units.counted(files, 'file')}, {'to be generated' if self._site else 'looking...'}"
            )
        takes = f"{units.duration(plan.steps * plan.step_s)} at an AU of 100%"
        return [
            there,
            Figure("Minimum", f"{units.counted(sizing.files, 'file')}, {units.size(sizing.disk_bytes)}, for {bound}"),
            self._space(),
            Figure("Demand", units.rate(plan.demanded_bytes_per_s)),
            memory,
            Figure("Takes", takes if plan.steps else "too few files for one step", not plan.steps),
        ]

    def default(self, name: str) -> str:
        """What an empty field stands for."""
        plan = self.plan
        if "." in name:
            return params.text(params.flatten(plan.workload)[name])
        return {
            "accelerator-type": plan.accelerator or "",
            "ranks": str(plan.ranks),
            "hosts": "this one",
            MEMORY: f"{plan.memory_bytes / len(plan.ranks_per_host) / units.GIB:.1f}",
            "o-direct": "no",
            "drop-caches": "yes" if plan.drop_caches else "no",
            "results-dir": plan.results_dir or "",
            "edition": plan.edition,
            "division": "any",
            "loader": "threads",
        }.get(name, "")

    def _space(self) -> Figure:
        needed, free = self.bytes_to_write, self._site.free_bytes if self._site else None
        if self.files_there:
            return Figure("Space", f"{units.size(needed)}, already taken")
        text = f"{units.size(needed)} needed" + (f", {units.size(free)} free" if free is not None else "")
        short = free is not None and needed > free
        return Figure("Space", text + ": too little" * short, short)


def look(saved: SavedPlan) -> Inspection:
    """It may take as long as a hung mount's deadline."""
    args, out = _parsed(saved), _Notices()
    return replace(jobs.settle(draft(args, out), args, out, "preview"), notices=out.given)


def launch(words: list[str]) -> tuple[Run, list[str]]:
    """Through the command line, so that the console can start nothing that a script could not. With its notices."""
    command = [sys.executable, "-P", "-m", "feedbench", "--json", *words, "--detach", "--stall-timeout", "0"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, start_new_session=True)
    if not done.stdout:
        raise Refusal(f"The run did not start: {done.stderr.strip().rpartition(chr(10))[2]}")
    result = json.loads(done.stdout.splitlines()[-1])
    if done.returncode:
        raise Refusal(result["message"])
    return Run(Path(result["run_dir"])), [line.removeprefix("feedbench: ") for line in done.stderr.splitlines()]


def _parsed(saved: SavedPlan) -> Namespace:
    try:
        return parser.parse(saved.command("configview"))[0]
    except Refusal as refusal:
        raise Refusal(
            re.sub(r"^Argument \S+: (.)", lambda m: m[1].upper(), str(refusal)).partition(" See `")[0]
        ) from None


def _sizing(plan: DatasetPlan) -> Sizing:
    return minimum_dataset(plan.workload, catalog.edition(plan.edition), plan.ranks, plan.memory_bytes)
