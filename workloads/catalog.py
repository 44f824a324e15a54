"""The models and the rules' editions, loaded from the data files beside this module."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from feedbench.workloads.checkpoint import Checkpointing
from feedbench.workloads.errors import Refusal
from feedbench.workloads.workload import Workload

_HERE = Path(__file__).parent


class Edition(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    round_files: Literal["up", "down"]
    # Whether this edition's `datasize` counts the measured memory where that is more than was declared.
    datasize_measures: bool
    uncounted_steps: int
    closed_keys: frozenset[str]
    open_keys: frozenset[str]
    open_checkpoint_keys: frozenset[str]
    direct_io_models: frozenset[str]
    odirect_parameter_models: frozenset[str]
    subset_models: frozenset[str]
    # The jobs for which this edition's engine or rules drop the page cache.
    drops_caches: frozenset[str]
    always_clears_checkpoints: bool
    handover_s: float | None = None
    accelerator_memory_gib: dict[str, int] = {}
    rules: dict[str, dict[str, tuple[str, str]]]
    submittable: dict[str, list[str]]

    def admits(self, model: str, accelerator: str) -> bool:
        return accelerator in self.submittable.get(model, ())


def models() -> list[str]:
    return _names("models")


def checkpoint_models() -> list[str]:
    return _names("checkpoints")


def checkpointing(model: str) -> Checkpointing:
    return msgspec.convert(_load("checkpoints", model), Checkpointing)


def editions() -> list[str]:
    return _names("editions")


def accelerators(model: str) -> list[str]:
    """Return the accelerators that `model` is defined on, its default first."""
    return list(_load("models", model)["accelerators"])


def workload(model: str, accelerator: str) -> Workload:
    tree = _load("models", model)
    if (own := tree["accelerators"].get(accelerator, tree["accelerators"].get("any"))) is None:
        known = ", ".join(accelerators(model))
        raise Refusal(f"{model} is not defined on the accelerator {accelerator!r}. Choose one of {known}.")
    return msgspec.convert(
        {name: keys | own.get(name, {}) for name, keys in tree.items() if name not in ("assumed", "former")}, Workload
    )


def assumptions(model: str) -> str | None:
    """Say what of a model is our guess, if anything."""
    return _load("models", model).get("assumed") if model in models() else None


def former_values(model: str) -> dict[str, int]:
    """Return what earlier releases had for a model, by dotted key. What holds these is still that model."""
    return _load("models", model).get("former", {}) if model in models() else {}


def edition(name: str) -> Edition:
    return msgspec.convert(_load("editions", name) | {"name": name}, Edition)


def default_edition(model: str, accelerator: str) -> str:
    """Return the newest edition in which the pair can be submitted, else the newest of all."""
    admitting = [name for name in editions() if edition(name).admits(model, accelerator)]
    return (admitting or editions())[-1]


def _names(folder: str) -> list[str]:
    return sorted(path.stem for path in (_HERE / folder).glob("*.toml"))


@cache
def _load(folder: str, name: str) -> dict[str, Any]:
    if name not in _names(folder):
        what = "edition" if folder == "editions" else "model"
        raise Refusal(f"Unknown {what} {name!r}. Choose one of {', '.join(_names(folder))}.")
    return tomllib.loads((_HERE / folder / f"{name}.toml").read_text())
