"""Saved plans as files, and the saved plan that would repeat a stored run."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feedbench.engine import jobs
from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.options.saved_plan import MEMORY, SavedPlan
from feedbench.engine.plan import Plan
from feedbench.workloads import params, text_file, yaml_file
from feedbench.workloads.errors import Refusal, nearest

VERSION_KEY = "feedbench-plan"
_SAVED = {
    option.name: option for each in jobs.all_loads() for option in each.options_type.declared().values() if option.saved
}
_ALIASES = {"num-accelerators": "ranks", "num-processes": "ranks", "param": "params"}


def of_run(plan: Plan) -> SavedPlan:
    """Start from the options that were given, and pin what the run settled for itself."""
    if not plan.groups:
        raise Refusal("A watched job's environment is not kept. Start it again with `feedbench watch`.")
    group = plan.groups[0]
    if not (known := group.facts()) or not known.stock or group.choices().get("index"):
        raise Refusal(f"{group.title} is not one of the built-in workloads. Give its command again.")
    # A generation leads to the benchmark that reads what it wrote.
    load = jobs.load_named(jobs.load_named(group.job).start_command.family)
    changes = {key: value for key, value in known.changes.items() if not isinstance(value, tuple)}
    changes.pop("reader.odirect", None)
    settled = {
        "model": group.model,
        "accelerator-type": group.accelerator or "",
        "edition": group.submission.edition,
        "ranks": str(group.ranks),
        "hosts": " ".join(f"{host.name}:{host.ranks}" for host in group.placement.hosts),
        MEMORY: values.show_gib(group.placement.declared_host_bytes) if group.placement.declared_host_bytes else "",
        load.folder_option: group.given_folder,
        "results-dir": group.submission.results_dir or "",
        "division": group.submission.mode or "" if group.follows_rules else "",
        "loader": "torch" * group.uses_torch,
        "cache-dir": group.cache_dir or "",
        "cache-size": str(group.cache_bytes or ""),
        "interface": group.placement.launching.interface or "",
        "mpi-bin": group.placement.launching.program or "",
        "mpi-params": shlex.join(group.placement.launching.params),
        "o-direct": "yes" * group.target.direct,
        # Left empty, a division would turn it on. Outside the divisions, "no" would turn eviction off.
        "drop-caches": "yes"
        if group.target.drop_caches
        else "no"
        if group.follows_rules
        else group.options.get("drop-caches", ""),
        "drop-caches-timeout-seconds": params.text(group.target.drop_caches_timeout_s) * group.target.drop_caches,
        "launcher": group.placement.launching.kind,
        "instance-credentials": "yes" * group.target.instance_credentials,
        "skip-check": " ".join(group.skipped_checks),
        "allow-invalid-params": "yes" * group.submission.allows_invalid,
        "systemname": group.submission.system_name or "",
        "label": plan.label or "",
    }
    settled |= benchmark.pinned_settings(group) if (benchmark := jobs.benchmark_of(group.job)) else {}
    return SavedPlan(load.name, group.options | settled, {key: params.text(value) for key, value in changes.items()})


def load(path: Path) -> SavedPlan:
    """Read a plan that was saved from the console, or a run's own plan.json."""
    if re.match(r'\s*\{.*"version"\s*:', text := text_file.read(path), re.DOTALL):
        return of_run(jobs.decode_plan(text.encode(), path))
    given = by_key(yaml_file.load(path))
    if (version := given.pop(VERSION_KEY, "1")) != "1":
        raise Refusal(f"{path} is a plan in format {version}, from a newer feedbench. Upgrade to open it.")
    benchmarks = dict.fromkeys(each.start_command.family for each in jobs.all_loads())
    if (job := str(given.pop("job", "")).lower()) not in benchmarks:
        lines = " or ".join(f"`job: {name}`" for name in benchmarks)
        raise Refusal(f"{path} is not a plan: it needs the line {lines}.")
    pairs = pairs_of(given.pop("params", None), path)
    try:
        return SavedPlan(job, {name: text_of(name, value, _SAVED) for name, value in given.items()}, pairs)
    except Refusal as refusal:
        raise Refusal(f"In {path}: {refusal}") from None


def by_key(tree: dict[str, Any]) -> dict[str, Any]:
    """Put what a person has written under the options' own names."""
    names = (written.lower().replace("_", "-") for written in tree)
    return {_ALIASES.get(name, name): value for name, value in zip(names, tree.values(), strict=True)}


def pairs_of(listed: Any, path: Path) -> dict[str, str]:
    """Read the value of `params`, which is a tree, a list of KEY=VALUE, or one line of those."""
    if isinstance(listed, dict):
        return {key: str(value) for key, value in yaml_file.flatten(listed, path).items()}
    return params.split(listed.split() if isinstance(listed, str) else map(str, listed or ()))


def save(plan: SavedPlan, path: Path) -> None:
    import yaml

    names = {"ranks": jobs.load_named(plan.job).start_command.rank_flags[0][2:]}
    tree: dict[str, Any] = {VERSION_KEY: "1", "job": plan.job}
    tree |= {names.get(name, name): text for name, text in plan.settings.items() if text}
    tree["params"] = {key: text for key, text in plan.params.items() if text}
    # With no resolvers, nothing is quoted for looking like a number. Every value is read back as text.
    dumper = type("Plain", (yaml.SafeDumper,), {"yaml_implicit_resolvers": {}})
    try:
        if path.exists() and not _is_plan(path):
            raise Refusal(f"{path} exists, and is not a plan of ours. Choose another name.")
        path.write_text(yaml.dump(tree, Dumper=dumper, sort_keys=False, allow_unicode=True), "utf-8")
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _is_plan(path: Path) -> bool:
    try:
        return path.is_file() and VERSION_KEY in yaml_file.load(path)
    except Refusal:
        return False


def text_of(name: str, value: Any, options: Mapping[str, Option]) -> str:
    """Return a setting as `Option.from_text` takes it, or "" if it has no value."""
    if not (option := options.get(name)):
        known = nearest(name, (*options, *_ALIASES))
        raise Refusal(f"unknown setting {name!r}. The nearest known one is {known}.")
    if option.is_list and isinstance(value, list):
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        raise Refusal(f"{name} takes one value.")
    if value in yaml_file.EMPTY:
        return ""
    if option.is_yes_or_no:
        if value.lower() not in params.BOOLEANS:
            raise Refusal(f"{name} is yes or no, not {value!r}.")
        return "yes" if params.BOOLEANS[value.lower()] else "no"
    if option.shape == "exclusive" and value.lower() not in option.choices:
        raise Refusal(f"{name} is {' or '.join(option.choices)}, not {value!r}.")
    return value.lower() if option.shape == "exclusive" or option.parse is str.lower else value
