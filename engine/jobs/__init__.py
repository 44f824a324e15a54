"""The kinds of work that feedbench runs itself. Each is a folder here, and one name in `NAMES`.

A kind's folder has three modules that are found by their names: `plan` defines `PLAN`, its plan type; `kind`
defines `KIND`, a `JobKind`; and `loop` defines `main`, which only a rank imports.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from feedbench.engine.telemetry.rank_messages import Assignment
from feedbench.workloads import stored
from feedbench.workloads.plan import OwnPlan, Plan, WatchPlan

if TYPE_CHECKING:
    from feedbench.engine.jobs.kind import JobKind

NAMES = (
    "datagen",
    "verify",
    "training",
    "checkpointing",
    "kvcache",
    "kvreplay",
)


class _JobField(msgspec.Struct):
    job: str


def module(name: str, part: str) -> Any:
    if name not in NAMES:
        raise stored.TooNew(f"A job of the kind {name!r} is from a newer feedbench. Upgrade to open it.")
    return importlib.import_module(f"{__name__}.{name}.{part}")


def kind_named(name: str) -> "JobKind[Any]":
    found: JobKind[Any] = module(name, "kind").KIND
    return found


def all_kinds() -> "list[JobKind[Any]]":
    return list(map(kind_named, NAMES))


def plan_type(name: str) -> type[Plan]:
    return WatchPlan if name == "watch" else module(name, "plan").PLAN


def decode_plan(text: bytes, source: Path | str = "The plan") -> Plan:
    """Read a plan's JSON as the type that its job has."""
    plan: Plan = stored.decode(text, plan_type(stored.decode(text, _JobField, source).job), source)
    return plan


def assigned_plan(assignment: Assignment) -> OwnPlan:
    plan: OwnPlan = msgspec.msgpack.decode(assignment.plan, type=module(assignment.job, "plan").PLAN)
    return plan
