"""Checkpointing under the rules: its series, and mlpstorage's command for it."""

from collections.abc import Callable

from msgspec.structs import replace

from feedbench.engine.jobs.benchmark import Benchmark, OfficialWords, memory_flag
from feedbench.engine.jobs.checkpointing.group import CheckpointGroup
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.workloads import params
from feedbench.workloads.errors import Refusal


class CheckpointBenchmark(Benchmark[CheckpointGroup]):
    series_drops_caches = True

    def series(self, group: CheckpointGroup) -> list[tuple[CheckpointGroup, str]]:
        counts = group.workload.checkpoint
        if not counts.num_checkpoints_write or not counts.num_checkpoints_read:
            raise Refusal("--series writes and then reads. Neither checkpoint count can be 0.")
        writing, reading = (
            params.apply(group.workload, {f"checkpoint.num_checkpoints_{verb}": 0}) for verb in ("read", "write")
        )
        return [
            (replace(group, workload=writing), "write"),
            (replace(group, workload=reading, lacking_bytes=0), "clear caches and read"),
        ]

    def write_trial(self, options: RunOptions) -> RunOptions:
        return replace(options, model="llama3-8b")

    def official_words(self, group: CheckpointGroup, storage: str) -> OfficialWords:
        counts = group.workload.checkpoint
        words = [
            "checkpointing",
            "run",
            *([] if group.submission.edition == "2.0" else [storage]),
            "--model",
            group.model,
        ]
        words += ["--num-processes", str(group.ranks), *memory_flag(group), "--checkpoint-folder", group.given_folder]
        words += ["--num-checkpoints-write", str(counts.num_checkpoints_write)]
        words += ["--num-checkpoints-read", str(counts.num_checkpoints_read)]
        return OfficialWords(words, {})

    def installed_flags(self, group: CheckpointGroup, help_of: Callable[[list[str]], str], notify: Notify) -> list[str]:
        """Return the flags that releases after the 3.0 round demand, and earlier ones reject."""
        known = help_of([*([] if group.submission.edition == "2.0" else ["whatif"]), "checkpointing", "run"])
        flags = ["--checkpoint-subset"] * (
            group.workload.checkpoint.mode == "subset" and "--checkpoint-subset" in known
        )
        if "--accelerator-type" not in known:
            if group.accelerator:
                notify("The installed mlpstorage takes no --accelerator-type for checkpointing, so that is left out.")
            return flags
        if not group.accelerator:
            raise Refusal(
                "The installed mlpstorage needs --accelerator-type for checkpointing. Add it, such as -at b200."
            )
        return [*flags, "--accelerator-type", group.accelerator]


BENCHMARK = CheckpointBenchmark()
