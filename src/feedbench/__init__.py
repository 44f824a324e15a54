"""A terminal console and MPI engine for ML storage benchmarks. The names in `__all__` are the Python API."""

from typing import TYPE_CHECKING

from feedbench.engine.watch.tracking import track
from feedbench.workloads.errors import Refusal

if TYPE_CHECKING:
    from feedbench.app.python import load, run, start

__all__ = ["Refusal", "load", "run", "start", "track"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    # Training jobs import feedbench for `track` alone, so the engine is loaded only when it is asked for.
    if name in __all__:
        from feedbench.app import python

        return getattr(python, name)
    raise AttributeError(f"module 'feedbench' has no attribute {name!r}")
