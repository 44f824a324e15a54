"""The `mlpstorage` command that runs a plan, in the shape of the plan's edition."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from feedbench.engine import jobs
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.planning.inspection import run_briefly
from feedbench.engine.records import runs
from feedbench.engine.storage import backend_of, s3_settings
from feedbench.workloads import catalog, dlio, params
from feedbench.workloads.errors import Refusal
from feedbench.workloads.hosts import entry
from feedbench.workloads.plan import OwnPlan
from feedbench.workloads.rules.verdict import judge
from feedbench.workloads.units import GIB

_HELP_DEADLINE_S = 60
# These keys are ours alone, or are said with a flag.
_NOT_PARAMETERS = {
    *("dataset.seed", "dataset.parquet.columns", *dlio.FOLDER_KEYS.values()),
    *("checkpoint.num_checkpoints_write", "checkpoint.num_checkpoints_read", "checkpoint.mode"),
}


def command(plan: OwnPlan, flags: Sequence[str] = (), storage: str | None = None) -> list[str] | None:
    """Return None if mlpstorage has no such command or workload. `storage` is a kind that only it has."""
    known, backend, old = plan.facts(), backend_of(plan.folder), plan.edition == "2.0"
    if not known or not known.stock or known.unofficial or catalog.assumptions(plan.model):
        return None
    own = jobs.kind_named(plan.job).official_words(plan, storage or backend.official_name, _memory(plan))
    if not own or (old and not backend.is_mounted):
        return None
    words = own.words
    changes = {key: value for key, value in (known.changes | plan.ignored).items() if key not in _NOT_PARAMETERS}
    changes |= own.params
    if plan.direct and not old:
        changes.pop("reader.odirect", None)
        words.append("--o-direct")
    words = _with_common_flags(plan, words)
    words += [flag for flag in flags if flag != "--allow-invalid-params" or flag not in words]
    if changes:
        words += ["--params", *(f"{key}={params.text(value)}" for key, value in changes.items())]
    return ["mlpstorage", *words]


def size_command(plan: OwnPlan) -> list[str]:
    own = jobs.kind_named(plan.job).official_size_words(plan, _memory(plan))
    return ["mlpstorage", *_with_common_flags(plan, own)]


def mode_of(plan: OwnPlan) -> str:
    known = plan.facts()
    return plan.mode or (verdict.division if known and (verdict := judge(known)).submittable else "whatif")


def results_folder(plan: OwnPlan) -> Path:
    """Return the folder for mlpstorage's results. `init` and `validate` refuse one that has our runs in it."""
    folder = runs.results_folder(Path(plan.results_dir) if plan.results_dir else None)
    has_ours = "results-dir" not in plan.options or os.path.exists(runs.runs_folder(folder))
    return folder / "mlpstorage" if has_ours and not runs.is_official_tree(folder) else folder


def _memory(plan: OwnPlan) -> list[str]:
    return ["--client-host-memory-in-gb", str(max(1, plan.memory_bytes // len(plan.ranks_per_host) // GIB))]


def _with_common_flags(plan: OwnPlan, words: list[str]) -> list[str]:
    hosts, mode = [entry(host.name, host.ranks) for host in plan.hosts] or ["127.0.0.1"], mode_of(plan)
    words = [*words, "--hosts", *hosts, "--results-dir", str(results_folder(plan))]
    if plan.edition == "2.0":
        return words + {"closed": ["--closed"], "open": ["--open"]}.get(mode, ["--allow-invalid-params"])
    return [mode, *words, "--systemname", plan.system_name or "feedbench"]


def settings(plan: OwnPlan) -> dict[str, str]:
    """Return what mlpstorage needs in its .env file besides the keys. A file system needs nothing."""
    if not (bucket := backend_of(plan.folder).split(plan.folder)[0]):
        return {}
    servers = {"AWS_ENDPOINT_URL": plan.endpoints[0]} if plan.endpoints else {}
    servers |= {"S3_ENDPOINT_URIS": ",".join(plan.endpoints)} if len(plan.endpoints) > 1 else {}
    return {"BUCKET": bucket, **servers, "AWS_REGION": s3_settings.region(), "STORAGE_LIBRARY": "s3dlio"}


def installed_command(plan: OwnPlan, options: RunOptions, flags: list[str], notify: Notify) -> list[str]:
    """Return the command for --official. `flags` are those of mlpstorage's that were typed and that no plan holds."""
    if options.series:
        raise Refusal("mlpstorage makes one run at a time. Leave --series out, and give the command once for each run.")
    if not shutil.which("mlpstorage"):
        raise Refusal("--official needs mlpstorage on PATH. Install it from github.com/mlcommons/storage.")
    if needed := settings(plan):
        notify(
            f"mlpstorage reads a file called .env, which needs your keys and: {' '.join(map('='.join, needed.items()))}"
        )
    flags = [*flags, *release_flags(plan, notify)]
    storage = None if options.storage_type in ("file", "s3") else options.storage_type
    if not (words := command(plan, flags, storage)):
        raise Refusal(f"mlpstorage has no command for {plan.title}. Only feedbench's own engine can run it.")
    return words


def release_flags(plan: OwnPlan, notify: Notify) -> list[str]:
    """Return the flags that only some releases take: the installed one's, or else all that the plan has values for."""
    program = shutil.which("mlpstorage")
    assumed = "--checkpoint-subset" + " --accelerator-type" * bool(plan.accelerator)
    help_of = partial(_help_of, program) if program else lambda _: assumed
    return jobs.kind_named(plan.job).installed_flags(plan, help_of, notify)


def _help_of(program: str, words: list[str]) -> str:
    try:
        return "".join(run_briefly([program, *words, "--help"], b"", _HELP_DEADLINE_S, dict(os.environ))[1:])
    except subprocess.TimeoutExpired:
        raise Refusal(f"{program} has not printed its help in {_HELP_DEADLINE_S} s. Check its installation.") from None
