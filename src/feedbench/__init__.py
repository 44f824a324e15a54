"""A terminal console and MPI engine for ML storage benchmarks. From Python, only `track` is public."""

from feedbench.engine.watch.tracking import track

__all__ = ["track"]
__version__ = "0.1.0"
