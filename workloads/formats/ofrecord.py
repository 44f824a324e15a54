"""OneFlow's OFRecord, with Wide & Deep's features: each record is a length of 8 bytes and a protobuf message."""

from functools import cache

from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats.base import Extents, Follower, Format, Out, Read, noise
from feedbench.workloads.units import MIB
from feedbench.workloads.varint import delimited

_FLOATS, _INTEGERS = 2, 4
# A value is noise under two masks: the bits that are kept, and the bits that are set.
_LABEL = (b"\x01", b"\x00")
# From 0.5 to 1.
_DENSE = (b"\xff\xff\x7f\x00", b"\x00\x00\x00\x3f")
# Always a varint of three bytes, so that all records have one size. They stay below the vocabulary's 2,322,444.
_SPARSE = (b"\x7f\x7f\x7f", b"\x80\x80\x01")
_FEATURES = (
    (b"labels", _INTEGERS, _LABEL, 1),
    (b"dense_fields", _FLOATS, _DENSE, 13),
    (b"wide_sparse_fields", _INTEGERS, _SPARSE, 2),
    (b"deep_sparse_fields", _INTEGERS, _SPARSE, 26),
)
# The length, and the tag of the first feature.
_HEAD_BYTES, _FIRST_TAG = 9, 0x0A
_MAX_RECORD_BYTES = 1 << 30
_MOST_WALKED = 64 * MIB


class OfRecord(Format):
    counts_samples = True

    def size(self, index: int) -> int:
        return len(_masks()[0]) * self.dataset.num_samples_per_file

    def write(self, index: int, out: Out) -> None:
        import numpy as np

        masks, offset = [np.frombuffer(mask, np.uint8) for mask in _masks()], 0
        for piece in noise(out, self.size(index)):
            data = np.frombuffer(piece, np.uint8)
            kept, given = (np.tile(np.roll(mask, -offset), len(data) // len(mask) + 1)[: len(data)] for mask in masks)
            data &= kept
            data |= given
            offset += len(data)

    def samples_per_range(self, transfer_size: int) -> int:
        return max(1, int(transfer_size // self.dataset.record_length_bytes))

    def follower(self, size: int) -> Follower:
        return _Walk(size).follow

    def discover(self, size: int, read: Read) -> Extents:
        """Count a part's records. A large part's count is estimated from its start."""
        walk, walked = _Walk(size), min(size, _MOST_WALKED)
        for start in range(0, walked, 4 * MIB):
            walk.follow(memoryview(read(start, min(4 * MIB, walked - start))))
        return Extents([0, walk.count * size // max(1, walked)], [0, size])


class _Walk:
    """There is no checksum. All that can be checked is that each length leads to the next record."""

    def __init__(self, size: int) -> None:
        self._size, self._offset, self._next, self.count = size, 0, 0, 0
        # A head that the last piece ended in the middle of.
        self._begun = b""

    def follow(self, piece: memoryview) -> None:
        base, self._offset, tried = self._offset, self._offset + len(piece), False
        while (at := self._next + len(self._begun) - base) < len(piece):
            whole, head = not self._begun, self._begun + bytes(piece[at : at + _HEAD_BYTES - len(self._begun)])
            self._begun = head if len(head) < _HEAD_BYTES else b""
            if self._begun:
                break
            stride = self._step(head)
            if whole and not tried:
                # Where all records are alike, they are checked at once.
                tried, more = True, min(len(piece) - at - _HEAD_BYTES, self._size - self._next) // stride
                columns = (piece[at + n : at + n + more * stride + 1 : stride].tobytes() for n in range(_HEAD_BYTES))
                if all(column == head[n : n + 1] * (more + 1) for n, column in enumerate(columns)):
                    self._next, self.count = self._next + more * stride, self.count + more
        if self._offset == self._size and self._begun:
            raise Damaged(f"is short: it ends at byte {self._size:,}, inside a record's length")

    def _step(self, head: bytes) -> int:
        length = int.from_bytes(head[:8], "little")
        if not 0 < length <= _MAX_RECORD_BYTES or head[8] != _FIRST_TAG:
            raise Damaged(f"is damaged: there is no record at byte {self._next:,}")
        if (end := self._next + 8 + length) > self._size:
            raise Damaged(f"is short: it has {self._size:,} bytes, and a record runs to {end:,}")
        self._next, self.count = end, self.count + 1
        return 8 + length


@cache
def _masks() -> tuple[bytes, bytes]:
    """Return the masks of one record."""
    kept = given = b""
    for name, kind, (keeps, sets), count in _FEATURES:
        entry = delimited(1, delimited(1, name) + delimited(2, delimited(kind, delimited(1, sets * count))))
        kept += (keeps * count).rjust(len(entry), b"\0")
        given += entry
    return bytes(8) + kept, len(given).to_bytes(8, "little") + given
