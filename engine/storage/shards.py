"""How many samples somebody's own file holds: Parquet, TFRecord, WebDataset, and litdata's and MDS's shards."""

import os
import re
import tarfile
from itertools import groupby
from typing import BinaryIO

import msgspec
from msgspec import Struct

from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats import tfrecord
from feedbench.workloads.formats.parquet_footer import RowGroup, read_groups
from feedbench.workloads.formats.parquet_writer import MAGIC

# Where litdata and MosaicML's streaming list the shards of a folder.
LISTING = b"index.json"
_TAR_MAGIC_AT = 257


class _Named(Struct):
    basename: str


class _MdsShard(Struct):
    samples: int
    raw_data: _Named
    zip_data: _Named | None = None


class _LitdataChunk(Struct):
    filename: str
    chunk_size: int


class _Listing(Struct):
    shards: list[_MdsShard] = []
    chunks: list[_LitdataChunk] = []


def listed(folder: bytes) -> dict[bytes, int]:
    """Return the samples by name, if the folder has a listing. A shard that is there twice counts once."""
    try:
        with open(os.path.join(folder, LISTING), "rb") as file:
            listing = msgspec.json.decode(file.read(), type=_Listing)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        # There is none, or it is some other program's file of that name.
        return {}
    found = {os.fsencode(chunk.filename): chunk.chunk_size for chunk in listing.chunks}
    for shard in listing.shards:
        raw = os.fsencode(os.path.basename(shard.raw_data.basename))
        found[raw] = shard.samples
        if shard.zip_data:
            packed = os.fsencode(os.path.basename(shard.zip_data.basename))
            found[packed] = 0 if os.path.exists(os.path.join(folder, raw)) else shard.samples
    return found


def parts(path: bytes, size: int) -> list[RowGroup] | None:
    """Count a file's samples by its content, whatever its name. Return None if it is of no kind that we know."""
    with open(path, "rb", buffering=0) as file:

        def read(offset: int, count: int) -> bytes:
            return os.pread(file.fileno(), count, offset)

        head, kind = read(0, 512), "Parquet"
        try:
            if head.startswith(MAGIC) or path.lower().endswith(b".parquet"):
                return [group for group in read_groups(size, read) if group[0]]
            kind = "TFRecord"
            if records := tfrecord.count_records(size, read):
                return [(records, 0, size)]
            kind = "tar"
            if head.startswith(b"ustar", _TAR_MAGIC_AT):
                return [(samples, 0, size)] if (samples := _samples_in_tar(file)) else []
        except (Damaged, tarfile.TarError):
            raise Damaged(f"not valid {kind}") from None
    return None


def _samples_in_tar(file: BinaryIO) -> int:
    """Count a tar's samples. In WebDataset, neighbours whose names agree up to the first dot are one."""
    with tarfile.open(fileobj=file, mode="r:") as archive:
        names = (member.name for member in archive if member.isfile() and not re.match(r"__[^/]*__($|/)", member.name))
        keys = (match[0] for name in names if (match := re.match(r"(?:.*/)?[^./]+(?=\.[^/]*$)", name)))
        return sum(1 for _ in groupby(keys))
