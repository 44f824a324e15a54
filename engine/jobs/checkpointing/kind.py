"""The checkpointing benchmark as a kind of job."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from feedbench.engine.jobs.checkpointing.metrics import CheckpointMetrics
from feedbench.engine.jobs.checkpointing.plan import CheckpointPlan
from feedbench.engine.jobs.dlio_settings import read_settings
from feedbench.engine.jobs.kind import (
    PREVIEW_SUMMARY,
    PROCESSES,
    RUNNING,
    SIZING,
    Draft,
    JobCommand,
    JobKind,
    OfficialWords,
    SizeAnswer,
)
from feedbench.engine.jobs.metrics import Metrics, Row
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.workloads import catalog, dlio, params, units
from feedbench.workloads.checkpoint import SUBSET_RANKS, Checkpointing, Sharding
from feedbench.workloads.errors import Refusal

if TYPE_CHECKING:
    from feedbench.engine.jobs.collector import Collector
    from feedbench.engine.jobs.form import Form
    from feedbench.engine.jobs.preflight import Preflight
    from feedbench.engine.telemetry.snapshot import Snapshot

_SIZING, _RUNNING = (*SIZING, "checkpoints"), (*RUNNING, "checkpoints")


class CheckpointKind(JobKind[CheckpointPlan]):
    name = "checkpointing"
    commands = (
        JobCommand("checkpointing", "datasize", "the bytes that checkpoints take", PROCESSES, _SIZING, "size"),
        JobCommand("checkpointing", "run", "write and read checkpoints", PROCESSES, _RUNNING),
        JobCommand("checkpointing", "configview", PREVIEW_SUMMARY, PROCESSES, _RUNNING, "preview"),
    )
    folder_option = "checkpoint-folder"
    series_drops_caches = True

    def models(self) -> list[str]:
        return catalog.checkpoint_models()

    def draft(self, options: RunOptions, default_ranks: int, notify: Notify) -> Draft:
        settings = read_settings(options, Checkpointing, options.checkpoint_folder, _flags_as_keys(options), notify)
        model, file, folder = settings.model, settings.file, settings.folder or ""
        workload = params.apply(file.workload if file else catalog.checkpointing(model), settings.overrides)
        assert isinstance(workload, Checkpointing)
        ranks = _ranks(options, workload)
        plan = CheckpointPlan(
            model=model,
            accelerator=options.accelerator_type,
            workload=dlio.on_processes(workload, file.given.values | settings.overrides, ranks) if file else workload,
            edition=options.edition or catalog.editions()[-1],
            ranks=ranks,
            folder=folder if os.path.basename(folder) == model else os.path.join(folder, model),
            ignored=settings.ignored,
            direct=options.o_direct,
            # Even with --no-drop-caches. The rules' own load evicts a file only after it is written or read.
            evicts=options.division not in ("closed", "open"),
        )
        return Draft(plan, settings.given, has_folder=bool(folder))

    def preflight(self) -> "Preflight[CheckpointPlan]":
        from feedbench.engine.jobs.checkpointing.preflight import CheckpointPreflight

        return CheckpointPreflight()

    def collector(self, plan: CheckpointPlan) -> "Collector[CheckpointPlan]":
        from feedbench.engine.jobs.checkpointing.collector import CheckpointCollector

        return CheckpointCollector(plan)

    def metrics_type(self) -> type[Metrics]:
        return CheckpointMetrics

    def form(self) -> "Form[CheckpointPlan]":
        from feedbench.engine.jobs.checkpointing.form import CheckpointForm

        return CheckpointForm(self)

    def size(self, drafted: Draft, options: RunOptions, notify: Notify) -> SizeAnswer:
        from feedbench.engine.jobs.checkpointing.size import checkpoint_size

        return checkpoint_size(drafted)

    def plan_rows(self, plan: CheckpointPlan) -> list[Row]:
        return [("one checkpoint", units.size(plan.sharding.checkpoint_bytes))]

    def live_panel(self, plan: CheckpointPlan, seen: "Snapshot") -> tuple[str, list[Row]]:
        size = plan.sharding.checkpoint_bytes
        laps = [
            (f"{'write' if lap.saving else 'read'} {lap.number}", units.rate((lap.moved_bytes or size) / lap.slowest_s))
            for lap in reversed(seen.checkpoints)
        ]
        return "Checkpoints", [("each", units.size(size)), *laps]

    def series(self, plan: CheckpointPlan) -> list[tuple[CheckpointPlan, str]]:
        counts = plan.workload.checkpoint
        if not counts.num_checkpoints_write or not counts.num_checkpoints_read:
            raise Refusal("--series writes and then reads. Neither checkpoint count can be 0.")
        writing, reading = (
            params.apply(plan.workload, {f"checkpoint.num_checkpoints_{verb}": 0}) for verb in ("read", "write")
        )
        return [
            (replace(plan, workload=writing), "write"),
            (replace(plan, workload=reading, lacking_bytes=0), "clear caches and read"),
        ]

    def write_trial(self, options: RunOptions) -> RunOptions:
        return replace(options, model="llama3-8b")

    def official_words(self, plan: CheckpointPlan, storage: str, memory: list[str]) -> OfficialWords:
        counts = plan.workload.checkpoint
        words = ["checkpointing", "run", *([] if plan.edition == "2.0" else [storage]), "--model", plan.model]
        words += ["--num-processes", str(plan.ranks), *memory, "--checkpoint-folder", plan.given_folder]
        words += ["--num-checkpoints-write", str(counts.num_checkpoints_write)]
        words += ["--num-checkpoints-read", str(counts.num_checkpoints_read)]
        return OfficialWords(words, {})

    def installed_flags(self, plan: CheckpointPlan, help_of: Callable[[list[str]], str], notify: Notify) -> list[str]:
        """Releases after the 3.0 round demand flags for checkpointing that earlier ones reject."""
        known = help_of([*([] if plan.edition == "2.0" else ["whatif"]), "checkpointing", "run"])
        flags = ["--checkpoint-subset"] * (plan.workload.checkpoint.mode == "subset" and "--checkpoint-subset" in known)
        if "--accelerator-type" not in known:
            if plan.accelerator:
                notify("The installed mlpstorage takes no --accelerator-type for checkpointing, so that is left out.")
            return flags
        if not plan.accelerator:
            raise Refusal(
                "The installed mlpstorage needs --accelerator-type for checkpointing. Add it, such as -at b200."
            )
        return [*flags, "--accelerator-type", plan.accelerator]


def _flags_as_keys(options: RunOptions) -> dict[str, str]:
    keys = {
        "checkpoint.num_checkpoints_write": options.num_checkpoints_write,
        "checkpoint.num_checkpoints_read": options.num_checkpoints_read,
        "checkpoint.mode": "subset" if options.checkpoint_subset else None,
    }
    return {key: text for key, text in keys.items() if text is not None}


def _ranks(options: RunOptions, settings: Checkpointing) -> int:
    closed, subset = Sharding(settings, 1).closed_ranks, settings.checkpoint.mode == "subset"
    ranks = options.ranks or (min(SUBSET_RANKS, closed) if subset else closed)
    if subset and ranks > closed:
        raise Refusal(f"A subset has at most the model's {closed} processes, and this has {ranks}.")
    # This refuses a count over which the model cannot be spread.
    Sharding(settings, ranks)
    return ranks


KIND = CheckpointKind()
