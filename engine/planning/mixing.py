"""Plan a mix: each group as its own command would, and then whether they can run side by side."""

import os
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.options.mix_options import MixOptions
from feedbench.engine.options.run_options import Notify
from feedbench.engine.plan import Plan
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import planner
from feedbench.engine.planning.draft_plan import plan_of
from feedbench.engine.records import mix_file
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal


class PlannedMix(NamedTuple):
    plan: Plan
    options: MixOptions

    def lines(self) -> list[str]:
        """Say what it will do, and how long that takes."""
        lines, total_s = [], self.options.duration or 0
        for group in self.plan.groups:
            part = group.mixing
            assert part
            times = f"from {units.clock(part.start_after_s)} to {units.clock(part.start_after_s + part.span_s)}"
            lines.append(f"  {part.name}: {group.title}, in {group.folder}, {times}")
            total_s += 0 if self.options.no_baseline else part.span_s
        order = "The groups run" if self.options.no_baseline else "Each group runs alone, and then all run"
        return [f"{order} together. That takes about {units.duration(total_s)}.", *lines]


def plan(given: MixOptions, notify: Notify, dry_run: bool = False) -> PlannedMix:
    mix, each = mix_file.load(given, notify)
    groups: list[Group] = []
    for options in each:
        assert options.mixing
        name = options.mixing.name
        with mix_file.in_group(mix, name):
            planned = planner.make(options, partial(_tell, notify, name), "dry-run" if dry_run else "run")
            if planned.refusal:
                raise Refusal(planned.refusal)
            for other in groups:
                _refuse_one_folder(planned.group, other)
        groups.append(planned.group)
    return PlannedMix(replace(plan_of(groups[0], mix), groups=tuple(groups)), mix)


def _tell(notify: Notify, name: str, text: str) -> None:
    notify(f"{name}: {text}")


def _refuse_one_folder(group: Group, other: Group) -> None:
    if (group.writes or other.writes) and _real_folder(group) == _real_folder(other):
        key = jobs.load_named(group.job).folder_option
        raise Refusal(
            f"{key}: it would share {group.folder} with group {other.group_name!r}, and one of them writes there. "
            "Give it another folder."
        )


def _real_folder(group: Group) -> tuple[str, ...]:
    target = group.target
    return (os.path.realpath(target.folder),) if target.backend.is_mounted else (target.folder, *target.endpoints)
