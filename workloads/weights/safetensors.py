"""The safetensors format: a 64-bit length, a JSON header of that length, and the tensors' bytes."""

import math
from collections.abc import Mapping

import msgspec
from msgspec import Raw, Struct

from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats.base import Read

# The library refuses a longer one.
_MOST_HEADER_BYTES = 100_000_000
_LFS_POINTER = b"version "
# By this entry in a header, an index or a config, we know a file as ours.
MARK = {"producer": "feedbench"}


class Tensor(Struct, frozen=True, gc=False):
    dtype: str
    shape: tuple[int, ...]
    # From the end of the header.
    data_offsets: tuple[int, int]

    @property
    def size(self) -> int:
        return self.data_offsets[1] - self.data_offsets[0]


class Header(Struct):
    data_start: int
    tensors: dict[str, Tensor]


def read_header(size: int, read: Read) -> Header:
    """Read the header of a file of this size, and check that its tensors fill the rest. Raise Damaged if not."""
    start = bytes(read(0, min(8, size)))
    if start == _LFS_POINTER:
        raise Damaged("is a Git LFS pointer, and not the weights. Run `git lfs pull` in its folder")
    length = int.from_bytes(start, "little")
    if size < 8 or length > min(size - 8, _MOST_HEADER_BYTES):
        raise Damaged("does not begin with a safetensors header. Download it again")
    try:
        entries = msgspec.json.decode(read(8, length), type=dict[str, Raw])
        entries.pop("__metadata__", None)
        tensors = {name: msgspec.json.decode(entry, type=Tensor) for name, entry in entries.items()}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"has a damaged header ({error}). Download it again") from None
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda each: each[1].data_offsets):
        if tensor.data_offsets[0] != end or tensor.size < 0 or min(tensor.shape, default=0) < 0:
            raise Damaged(f"has a damaged header (the offsets or the shape of {name[:80]!r}). Download it again")
        end = tensor.data_offsets[1]
    if size != (wanted := 8 + length + end):
        raise Damaged(f"has {size:,} bytes, and its header says {wanted:,}. Download it again")
    return Header(8 + length, tensors)


def header_bytes(shapes: Mapping[str, tuple[int, ...]]) -> bytes:
    """Return all that comes before the data of these bfloat16 tensors. As in the library, they lie in name order."""
    entries: dict[str, object] = {"__metadata__": {"format": "pt"} | MARK}
    end = 0
    for name in sorted(shapes):
        start, end = end, end + data_bytes(shapes[name])
        entries[name] = Tensor("BF16", shapes[name], (start, end))
    text = msgspec.json.encode(entries)
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def data_bytes(shape: tuple[int, ...]) -> int:
    return 2 * math.prod(shape)
