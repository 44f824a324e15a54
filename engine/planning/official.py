"""The `mlpstorage` command that runs a plan, in the shape of the plan's edition."""

from collections.abc import Sequence
from pathlib import PurePath

from feedbench.workloads import catalog, dlio, params
from feedbench.workloads.plan import CheckpointPlan, OwnPlan
from feedbench.workloads.rules import facts
from feedbench.workloads.rules.verdict import judge
from feedbench.workloads.units import GIB

# Ours alone, or said with a flag.
_NOT_PARAMETERS = {
    *("dataset.seed", "dataset.parquet.columns", *dlio.FOLDER_KEYS.values()),
    *("checkpoint.num_checkpoints_write", "checkpoint.num_checkpoints_read", "checkpoint.mode"),
}


def command(plan: OwnPlan, flags: Sequence[str] = (), storage: str | None = None) -> list[str] | None:
    """None for what mlpstorage has no command or no workload for. `storage` is a kind that only it has."""
    known = facts.of_plan(plan)
    if (
        plan.job == "verify"
        or not known.stock
        or known.unofficial
        or catalog.assumptions(plan.model)
        or (plan.on_objects and plan.edition == "2.0")
    ):
        return None
    old, verb = plan.edition == "2.0", "datagen" if plan.job == "datagen" else "run"
    kind = storage or ("object" if plan.on_objects else "file")
    mode = plan.mode or {"closed": "closed", "open": "open"}.get(judge(known).division, "whatif")
    changes = {key: value for key, value in (known.changes | plan.ignored).items() if key not in _NOT_PARAMETERS}
    hosts = [f"{host.name}:{host.ranks}" for host in plan.hosts] or ["127.0.0.1"]
    memory = ["--client-host-memory-in-gb", str(max(1, plan.memory_bytes // len(hosts) // GIB))]
    if isinstance(plan, CheckpointPlan):
        counts = plan.workload.checkpoint
        words = ["checkpointing", "run", *[kind] * (not old), "--model", plan.model]
        words += ["--num-processes", str(plan.ranks), *memory, "--checkpoint-folder", plan.given_folder]
        words += ["--num-checkpoints-write", str(counts.num_checkpoints_write)]
        words += ["--num-checkpoints-read", str(counts.num_checkpoints_read)]
    else:
        dataset = plan.workload.dataset
        words = ["training", verb, "--model", plan.model] if old else ["training", plan.model, verb, kind]
        if plan.job == "datagen":
            words += ["--num-processes", str(plan.ranks)]
        else:
            words += ["--accelerator-type", plan.accelerator, "--num-accelerators", str(plan.ranks), *memory]
        words += ["--data-dir", plan.folder]
        if old and plan.job == "training" and plan.model == "unet3d":
            words += ["--checkpoint-folder", str(PurePath(plan.folder).parent / "checkpoints")]
        if not old and dataset.num_files_generated > dataset.num_files_train:
            changes["dataset.num_files_generated"] = dataset.num_files_generated
    if plan.direct and not old:
        changes.pop("reader.odirect", None)
        words.append("--o-direct")
    words += ["--hosts", *hosts, *(["--results-dir", plan.results_dir] if plan.results_dir else [])]
    if old:
        words += {"closed": ["--closed"], "open": ["--open"]}.get(mode, ["--allow-invalid-params"])
    else:
        words = [mode, *words, "--systemname", plan.system_name or "feedbench"]
    words += [flag for flag in flags if flag != "--allow-invalid-params" or flag not in words]
    if changes:
        words += ["--params", *(f"{key}={params.text(value)}" for key, value in changes.items())]
    return ["mlpstorage", *words]
