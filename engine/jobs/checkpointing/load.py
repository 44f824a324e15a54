"""The checkpointing benchmark as a load."""

import os
from typing import TYPE_CHECKING

from feedbench.engine.jobs.checkpointing.group import CheckpointGroup
from feedbench.engine.jobs.checkpointing.options import CheckpointOptions
from feedbench.engine.jobs.dlio_settings import read_settings
from feedbench.engine.jobs.load import PREVIEW_SUMMARY, PROCESSES, SIZING, UNDER_RULES, Draft, JobCommand, Load
from feedbench.engine.jobs.metrics import Row
from feedbench.engine.launch.placement import Placement
from feedbench.engine.options.run_options import Notify
from feedbench.engine.plan.group import Submission
from feedbench.engine.storage.target import Target
from feedbench.workloads import catalog, dlio, params, units
from feedbench.workloads.checkpoint import SUBSET_RANKS, Checkpointing, Sharding
from feedbench.workloads.errors import Refusal

if TYPE_CHECKING:
    from feedbench.engine.telemetry.snapshot import Snapshot


class Checkpoints(Load[CheckpointOptions, CheckpointGroup]):
    name, options_type = "checkpointing", CheckpointOptions
    commands = (
        JobCommand("checkpointing", "datasize", "the bytes that checkpoints take", PROCESSES, SIZING, "size"),
        JobCommand("checkpointing", "run", "write and read checkpoints", PROCESSES, UNDER_RULES),
        JobCommand("checkpointing", "configview", PREVIEW_SUMMARY, PROCESSES, UNDER_RULES, "preview"),
    )
    folder_option = "checkpoint-folder"

    def models(self) -> list[str]:
        return catalog.checkpoint_models()

    def draft(self, options: CheckpointOptions, default_ranks: int, notify: Notify) -> Draft:
        settings = read_settings(options, Checkpointing, options.checkpoint_folder, _flags_as_keys(options), notify)
        model, file, folder = settings.model, settings.file, settings.folder or ""
        workload = params.apply(file.workload if file else catalog.checkpointing(model), settings.overrides)
        assert isinstance(workload, Checkpointing)
        ranks = _ranks(options, workload)
        group = CheckpointGroup(
            model=model,
            accelerator=options.accelerator_type,
            workload=dlio.on_processes(workload, file.given.values | settings.overrides, ranks) if file else workload,
            target=Target(
                folder=folder if os.path.basename(folder) == model else os.path.join(folder, model),
                direct=options.o_direct,
                # Even with --no-drop-caches. The rules' own load evicts a file only after it is written or read.
                evicts=options.division not in ("closed", "open"),
            ),
            placement=Placement(ranks=ranks),
            submission=Submission(edition=options.edition or catalog.editions()[-1], ignored=settings.ignored),
        )
        return Draft(group, settings.given, has_folder=bool(folder))

    def rows(self, group: CheckpointGroup) -> list[Row]:
        return [("one checkpoint", units.size(group.sharding.checkpoint_bytes))]

    def live_panel(self, group: CheckpointGroup, seen: "Snapshot") -> tuple[str, list[Row]]:
        size = group.sharding.checkpoint_bytes
        laps = [
            (f"{'write' if lap.saving else 'read'} {lap.number}", units.rate((lap.moved_bytes or size) / lap.slowest_s))
            for lap in reversed(seen.checkpoints)
        ]
        return "Checkpoints", [("each", units.size(size)), *laps]


def _flags_as_keys(options: CheckpointOptions) -> dict[str, str]:
    keys = {
        "checkpoint.num_checkpoints_write": options.num_checkpoints_write,
        "checkpoint.num_checkpoints_read": options.num_checkpoints_read,
        "checkpoint.mode": "subset" if options.checkpoint_subset else None,
    }
    return {key: text for key, text in keys.items() if text is not None}


def _ranks(options: CheckpointOptions, settings: Checkpointing) -> int:
    closed, subset = Sharding(settings, 1).closed_ranks, settings.checkpoint.mode == "subset"
    ranks = options.ranks or (min(SUBSET_RANKS, closed) if subset else closed)
    if subset and ranks > closed:
        raise Refusal(f"A subset has at most the model's {closed} processes, and this has {ranks}.")
    # This refuses a count over which the model cannot be spread.
    Sharding(settings, ranks)
    return ranks


LOAD = Checkpoints()
