"""The record of what datagen wrote. Its size does not depend on the dataset's."""

import msgspec
from msgspec import Struct

from feedbench.workloads import stored
from feedbench.workloads.workload import Dataset

COMPLETE = "feedbench-manifest.json"
# The same text under this name claims the folder. Renaming it is datagen's last act.
UNFINISHED = "feedbench-manifest.unfinished"


class Manifest(Struct, frozen=True, kw_only=True):
    version: int = 1
    model: str = ""
    dataset: Dataset
    # The size of every file, or None where each has its own, drawn from the seed and its index.
    file_bytes: int | None = None
    # Parquet's ARROW:schema entry. It is kept so that the files' bytes do not depend on pyarrow's version.
    arrow_schema: str = ""

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def decode(text: bytes | None, path: str) -> Manifest | None:
    """Read a manifest. An empty file is a claim that was cut off before anything was generated."""
    return stored.decode(text, Manifest, path) if text else None
