"""The loads that feedbench's own ranks put on storage. Each is a folder here, and one name in `NAMES`.

A load's modules are found by their names, so that each process imports only the part that it needs:

    load        LOAD: its commands, and how its options become a group
    group       GROUP: its settings, and what follows from them
    loop        main: what a rank does
    collector   COLLECTOR: its phases, and its figures from the ranks' reports
    metrics     METRICS: those figures' type

It may also have `preflight` (PREFLIGHT), `benchmark` (BENCHMARK), `size` (answer) and `form` (FORM).
"""

import importlib
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import asdict, replace

from feedbench.engine.plan import VERSION, Plan, migration
from feedbench.engine.plan.group import Group
from feedbench.engine.plan.subject import Subject
from feedbench.engine.plan.watched import WatchedJob
from feedbench.engine.telemetry.rank_messages import Assignment
from feedbench.workloads import stored
from feedbench.workloads.errors import Refusal

if TYPE_CHECKING:
    from feedbench.engine.jobs.benchmark import Benchmark
    from feedbench.engine.jobs.form import Form
    from feedbench.engine.jobs.load import Load
    from feedbench.engine.jobs.preflight import Preflight
    from feedbench.engine.options.run_options import RunOptions

NAMES = (
    "datagen",
    "verify",
    "training",
    "checkpointing",
    "kvcache",
    "kvreplay",
    "modelgen",
    "modelload",
    "datasheet",
)


class _JobField(msgspec.Struct):
    job: str


def module(name: str, part: str) -> Any:
    if name not in NAMES:
        raise stored.TooNew(f"A job of the kind {name!r} is from a newer feedbench. Upgrade to open it.")
    return importlib.import_module(f"{__name__}.{name}.{part}")


def _optional(name: str, part: str) -> Any:
    return getattr(module(name, part), part.upper()) if find_spec(f"{__name__}.{name}.{part}") else None


def load_named(name: str) -> "Load[Any, Any]":
    found: Load[Any, Any] = module(name, "load").LOAD
    return found


def all_loads() -> "list[Load[Any, Any]]":
    return list(map(load_named, NAMES))


def preflight_of(name: str) -> "Preflight[Any]":
    from feedbench.engine.jobs.preflight import Preflight

    found: Preflight[Any] = (_optional(name, "preflight") or Preflight)()
    return found


def benchmark_of(name: str) -> "Benchmark[Any] | None":
    found: Benchmark[Any] | None = _optional(name, "benchmark")
    return found


def form_of(name: str) -> "Form[Any] | None":
    form = _optional(name, "form")
    return form(load_named(name)) if form else None


def options_for(name: str, shared: "RunOptions", **own: Any) -> "RunOptions":
    """Return a load's options, with those that it has in common with another job's."""
    found: RunOptions = load_named(name).options_type.among(asdict(shared) | {"job": name})
    return replace(found, **own)


def subject_type(job: str) -> type[Subject]:
    return WatchedJob if job == "watch" else module(job, "group").GROUP


def decode_group(text: bytes, source: Path | str = "The plan") -> Group:
    """Read a group's JSON as the type that its load has."""
    group: Group = stored.decode(text, module(stored.decode(text, _JobField, source).job, "group").GROUP, source)
    return group


def decode_plan(text: bytes, source: Path | str = "The plan") -> Plan:
    """Read a plan's JSON, of any version."""
    tree = stored.decode(text, dict[str, Any], source, VERSION)
    tree = tree if tree.pop("version", 1) == VERSION else migration.from_version_1(tree)
    listed = tree.pop("groups", None)
    plan: Plan = stored.decode(msgspec.json.encode(tree), Plan, source)
    groups = [decode_group(msgspec.json.encode(each), source) for each in listed] if isinstance(listed, list) else []
    if not groups and not plan.watched:
        raise Refusal(f"{source} is damaged (it has no job). Restore it from a copy.")
    return replace(plan, groups=tuple(groups))


def assigned_group(assignment: Assignment) -> Group:
    group: Group = msgspec.msgpack.decode(assignment.group, type=module(assignment.job, "group").GROUP)
    return group
