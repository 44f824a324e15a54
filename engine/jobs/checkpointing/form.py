"""The planner's form for a checkpointing run."""

from feedbench.engine.jobs.checkpointing.group import CheckpointGroup
from feedbench.engine.jobs.form import Field, Figure, Form, Site, space_figure
from feedbench.engine.options.saved_plan import SavedPlan
from feedbench.workloads import catalog, units
from feedbench.workloads.checkpoint import Sharding

_WRITES, _READS = "checkpoint.num_checkpoints_write", "checkpoint.num_checkpoints_read"


class CheckpointForm(Form[CheckpointGroup]):
    series_hint = "That is two runs: one writes, and the next clears the caches and reads."

    def own_fields(self, saved: SavedPlan) -> list[Field]:
        return [
            Field(
                "model", "Model", "The model, which decides a checkpoint's size.", tuple(catalog.checkpoint_models())
            ),
            Field("ranks", "Processes", "Each process writes its own share of a checkpoint.", fixed=True),
            Field("checkpoint-folder", "Folder", "A folder on the storage that you want to measure."),
            Field(_WRITES, "Writes", "How many checkpoints to write.", fixed=True),
            Field(_READS, "Reads", "How many checkpoints to read back.", fixed=True),
            Field("model.num_layers", "Layers", "Fewer layers make a smaller checkpoint, for a quick try.", fixed=True),
        ]

    def first_plan(self, folder: str) -> SavedPlan:
        small = {_WRITES: "2", _READS: "2", "model.num_layers": "1", "model.transformer.hidden_size": "128"}
        return SavedPlan(self.load.name, {"model": "llama3-8b", "checkpoint-folder": folder}, small)

    def shortened(self, saved: SavedPlan, group: CheckpointGroup) -> SavedPlan:
        return saved.with_params({_WRITES: "1", _READS: "1"})

    def closed(self, saved: SavedPlan, group: CheckpointGroup) -> SavedPlan:
        ranks = Sharding(catalog.checkpointing(group.model), 1).closed_ranks
        return self.asking_for_closed(saved).with_settings({"ranks": str(ranks)})._replace(params={})

    def figures(self, group: CheckpointGroup, site: Site | None) -> list[Figure]:
        size, writes = group.sharding.checkpoint_bytes, group.workload.checkpoint.num_checkpoints_write
        seconds = group.steps * (group.step_s + size / units.GIB)
        return [
            Figure("Each", f"{units.size(size)}, written {units.counted(writes, 'time')}"),
            space_figure(writes * size, site),
            self.memory_figure(group),
            Figure("Duration", f"{units.duration(seconds)} at 1 GiB/s"),
        ]


FORM = CheckpointForm
