"""A plan as a person states it: the flags and parameters that were set. The planner's form and --plan are this."""

import shlex
from pathlib import Path
from typing import Any, Literal, NamedTuple

from feedbench.workloads import params, stored, text_file, yaml_file
from feedbench.workloads.errors import Refusal, nearest
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan, OwnPlan, Plan, WatchPlan
from feedbench.workloads.rules import facts
from feedbench.workloads.units import GIB

Job = Literal["training", "checkpointing"]
VERSION_KEY = "feedbench-plan"
MEMORY = "client-host-memory-in-gb"
_VALUED = (
    *("model", "accelerator-type", "edition", MEMORY, "data-dir", "checkpoint-folder", "results-dir", "systemname"),
    *("loader", "cache-dir", "cache-size", "launcher", "interface", "mpi-bin", "mpi-params"),
    "drop-caches-timeout-seconds",
)
_SWITCHES = ("o-direct", "instance-credentials", "allow-invalid-params")
# Each is several words.
_LISTS = ("hosts", "skip-check")
_NAMES = (*_VALUED, *_SWITCHES, *_LISTS, "ranks", "division", "drop-caches")
# They say how a dataset is read, so `datagen` does not take them.
_OF_READING = ("loader", "cache-dir", "cache-size")
_ALIASES = {"num-accelerators": "ranks", "num-processes": "ranks", "param": "params"}


class SavedPlan(NamedTuple):
    job: Job
    # Under flags' names. What is empty is left to its default.
    settings: dict[str, str]
    params: dict[str, str]

    @property
    def rank_flag(self) -> str:
        return "--num-accelerators" if self.job == "training" else "--num-processes"

    def flags(self, rank_flag: str | None) -> list[list[str]]:
        """Each flag with its values."""
        given = {name: text for name, text in self.settings.items() if text}
        valued = {f"--{name}": given.get(name) for name in _VALUED} | {rank_flag: given.get("ranks")}
        groups = [
            [f"{flag}={text}"] if text[0] == "-" else [flag, text] for flag, text in valued.items() if flag and text
        ]
        if any(host.startswith("-") for host in given.get("hosts", "").split()):
            raise Refusal("A host's name cannot begin with a dash.")
        groups += [["--hosts", *given["hosts"].split()]] if "hosts" in given else []
        groups += [[f"--{given['division']}"]] if "division" in given else []
        groups += [[f"--{name}"] for name in _SWITCHES if given.get(name) == "yes"]
        groups += [[f"--skip-check={name}"] for name in given.get("skip-check", "").replace(",", " ").split()]
        if "drop-caches" in given:
            groups.append(["--drop-caches" if given["drop-caches"] == "yes" else "--no-drop-caches"])
        pairs = [f"{key}={text}" for key, text in self.params.items() if text]
        return [*groups, ["--params", *pairs]] if pairs else groups

    def command(self, verb: str = "run") -> list[str]:
        """The words after `feedbench`."""
        rank_flag = {"datagen": "--num-processes", "search": None}.get(verb, self.rank_flag)
        plan = self._replace(settings=self.settings | dict.fromkeys(_OF_READING if verb == "datagen" else (), ""))
        return [self.job, verb, *(word for group in plan.flags(rank_flag) for word in group)]


def of_run(plan: Plan) -> SavedPlan:
    if isinstance(plan, WatchPlan):
        raise Refusal("A watched job's environment is not kept. Start it again with `feedbench watch`.")
    if not (known := facts.of_plan(plan)).stock or (isinstance(plan, DatasetPlan) and plan.index):
        raise Refusal(f"{plan.title} is no workload of the catalogue. Give its command again.")
    checkpoints = isinstance(plan, CheckpointPlan)
    changes = {key: value for key, value in known.changes.items() if not isinstance(value, tuple)}
    changes.pop("reader.odirect", None)
    settings = {
        "model": plan.model,
        "accelerator-type": plan.accelerator or "",
        "edition": plan.edition,
        "ranks": str(plan.ranks),
        "hosts": " ".join(f"{host.name}:{host.ranks}" for host in plan.hosts),
        MEMORY: _declared_memory(plan),
        "checkpoint-folder" if checkpoints else "data-dir": plan.given_folder,
        "results-dir": plan.results_dir or "",
        "division": plan.mode if plan.mode in ("closed", "open") else "",
        "loader": "torch" * plan.uses_torch,
        "cache-dir": plan.cache_dir or "",
        "cache-size": str(plan.cache_bytes or ""),
        "interface": plan.launching.interface or "",
        "mpi-bin": plan.launching.program or "",
        "mpi-params": shlex.join(plan.launching.params),
        "o-direct": "yes" * plan.direct,
        # Left empty, a division or a series would turn it on.
        "drop-caches": "yes" if plan.drop_caches else "no" * bool(plan.mode or plan.series),
        "drop-caches-timeout-seconds": params.text(plan.drop_caches_timeout_s) * plan.drop_caches,
        "launcher": plan.launching.kind,
        "instance-credentials": "yes" * plan.instance_credentials,
        "skip-check": " ".join(plan.skipped_checks),
        "allow-invalid-params": "yes" * plan.allows_invalid,
        "systemname": plan.system_name or "",
    }
    texts = {key: params.text(value) for key, value in changes.items()}
    return SavedPlan("checkpointing" if checkpoints else "training", settings, texts)


def load(path: Path) -> SavedPlan:
    """One saved from the console, or a run's own plan.json."""
    tree = yaml_file.load(path)
    if "kind" in tree and "version" in tree:
        return of_run(stored.decode(text_file.read(path).encode(), Plan, path))
    given: dict[str, Any] = {}
    for written, value in tree.items():
        name = written.lower().replace("_", "-")
        given[_ALIASES.get(name, name)] = value
    if (version := given.pop(VERSION_KEY, "1")) != "1":
        raise Refusal(f"{path} is a plan in format {version}, from a newer feedbench. Upgrade to open it.")
    job = str(given.pop("job", "")).lower()
    if job not in ("training", "checkpointing"):
        raise Refusal(f"{path} is not a plan: it needs the line `job: training` or `job: checkpointing`.")
    listed = given.pop("params", None) or {}
    if isinstance(listed, dict):
        pairs = {key: str(value) for key, value in yaml_file.flatten(listed, path).items()}
    else:
        pairs = params.split(listed.split() if isinstance(listed, str) else map(str, listed))
    settings = {name: _setting(name, value, path) for name, value in given.items()}
    return SavedPlan("training" if job == "training" else "checkpointing", settings, pairs)


def save(plan: SavedPlan, path: Path) -> None:
    import yaml

    names = {"ranks": plan.rank_flag[2:]}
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


def _declared_memory(plan: OwnPlan) -> str:
    # Never three decimals, which could be read as thousands.
    return f"{plan.declared_host_bytes / GIB:.6f}".removesuffix(".000000") if plan.declared_host_bytes else ""


def _setting(name: str, value: Any, path: Path) -> str:
    if name not in _NAMES:
        raise Refusal(
            f"In {path}: unknown setting {name!r}. The nearest known one is {nearest(name, (*_NAMES, *_ALIASES))}."
        )
    if name in _LISTS and isinstance(value, list):
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        raise Refusal(f"In {path}: {name} takes one value.")
    if value in yaml_file.EMPTY:
        return ""
    if name in (*_SWITCHES, "drop-caches"):
        if value.lower() not in params.BOOLEANS:
            raise Refusal(f"In {path}: {name} is yes or no, not {value!r}.")
        return "yes" if params.BOOLEANS[value.lower()] else "no"
    if name == "division" and value.lower() not in ("closed", "open"):
        raise Refusal(f"In {path}: division is closed or open, not {value!r}.")
    return value.lower() if name in ("division", "model", "accelerator-type") else value
