"""The `mlpstorage` command that runs a plan, in the shape of the plan's edition."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from feedbench.engine import jobs
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.plan.group import Group
from feedbench.engine.records import runs
from feedbench.engine.system.child import run_briefly
from feedbench.workloads import catalog, dlio, params
from feedbench.workloads.errors import Refusal
from feedbench.workloads.hosts import entry
from feedbench.workloads.rules.verdict import judge

_HELP_DEADLINE_S = 60
# These keys are ours alone, or are said with a flag.
_NOT_PARAMETERS = {
    *("dataset.seed", "dataset.parquet.columns", *dlio.FOLDER_KEYS.values()),
    *("checkpoint.num_checkpoints_write", "checkpoint.num_checkpoints_read", "checkpoint.mode"),
}


def command(group: Group, flags: Sequence[str] = (), storage: str | None = None) -> list[str] | None:
    """Return None if mlpstorage has no such command or workload. `storage` is a kind that only it has."""
    known, backend, old = group.facts(), group.target.backend, group.submission.edition == "2.0"
    benchmark = jobs.benchmark_of(group.job)
    if not benchmark or not known or not known.stock or known.unofficial or catalog.assumptions(group.model):
        return None
    own = benchmark.official_words(group, storage or backend.official_name or "")
    if not own or not backend.official_name or (old and not backend.is_mounted):
        return None
    words = own.words
    changes = {
        key: value for key, value in (known.changes | group.submission.ignored).items() if key not in _NOT_PARAMETERS
    }
    changes |= own.params
    if group.target.direct and not old:
        changes.pop("reader.odirect", None)
        words.append("--o-direct")
    words = _with_common_flags(group, words)
    words += [flag for flag in flags if flag != "--allow-invalid-params" or flag not in words]
    if changes:
        words += ["--params", *(f"{key}={params.text(value)}" for key, value in changes.items())]
    return ["mlpstorage", *words]


def size_command(group: Group, own: list[str]) -> list[str]:
    return ["mlpstorage", *_with_common_flags(group, own)]


def mode_of(group: Group) -> str:
    known = group.facts()
    return group.submission.mode or (verdict.division if known and (verdict := judge(known)).submittable else "whatif")


def results_folder(group: Group) -> Path:
    """Return the folder for mlpstorage's results. `init` and `validate` refuse one that has our runs in it."""
    folder = runs.results_folder(Path(group.submission.results_dir) if group.submission.results_dir else None)
    has_ours = "results-dir" not in group.options or os.path.exists(runs.runs_folder(folder))
    return folder / "mlpstorage" if has_ours and not runs.is_official_tree(folder) else folder


def _with_common_flags(group: Group, words: list[str]) -> list[str]:
    hosts, mode = [entry(host.name, host.ranks) for host in group.placement.hosts] or ["127.0.0.1"], mode_of(group)
    words = [*words, "--hosts", *hosts, "--results-dir", str(results_folder(group))]
    if group.submission.edition == "2.0":
        return words + {"closed": ["--closed"], "open": ["--open"]}.get(mode, ["--allow-invalid-params"])
    return [mode, *words, "--systemname", group.submission.system_name or "feedbench"]


def installed_command(group: Group, options: RunOptions, flags: list[str], notify: Notify) -> list[str]:
    """Return the command for --official. `flags` are those of mlpstorage's that were typed and that no plan holds."""
    if options.series:
        raise Refusal("mlpstorage makes one run at a time. Leave --series out, and give the command once for each run.")
    if not shutil.which("mlpstorage"):
        raise Refusal("--official needs mlpstorage on PATH. Install it from github.com/mlcommons/storage.")
    if needed := group.target.backend.official_settings(group.target):
        notify(
            f"mlpstorage reads a file called .env, which needs your keys and: {' '.join(map('='.join, needed.items()))}"
        )
    flags = [*flags, *release_flags(group, notify)]
    storage = None if options.storage_type in ("file", "s3") else options.storage_type
    if not (words := command(group, flags, storage)):
        raise Refusal(f"mlpstorage has no command for {group.title}. Only feedbench's own engine can run it.")
    return words


def release_flags(group: Group, notify: Notify) -> list[str]:
    """Return the flags that only some releases take: the installed one's, or else all that the plan has values for."""
    program = shutil.which("mlpstorage")
    assumed = "--checkpoint-subset" + " --accelerator-type" * bool(group.accelerator)
    help_of = partial(_help_of, program) if program else lambda _: assumed
    benchmark = jobs.benchmark_of(group.job)
    return benchmark.installed_flags(group, help_of, notify) if benchmark else []


def _help_of(program: str, words: list[str]) -> str:
    try:
        return "".join(run_briefly([program, *words, "--help"], b"", _HELP_DEADLINE_S)[1:])
    except subprocess.TimeoutExpired:
        raise Refusal(f"{program} has not printed its help in {_HELP_DEADLINE_S} s. Check its installation.") from None
