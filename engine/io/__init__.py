"""The one layer through which every load reads, writes, syncs and removes the files that are measured.

A load opens a `Session` on a folder, and gets readers, writers and queues from it. They time and count each request
once, keep reads cold as the target says, and note which engine made them.
"""

from importlib.util import find_spec

# It is built only where the installation found a C compiler.
HAS_C_ENGINE = find_spec(f"{__name__}.c_engine") is not None
