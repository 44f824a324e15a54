"""One emulated accelerator: the loops that read or write the storage under test."""

from importlib.util import find_spec

# Built only where the installation found a C compiler.
HAS_C_READS, HAS_C_WAITS = (find_spec(f"{__name__}.{name}") is not None for name in ("c_reads", "c_waits"))
