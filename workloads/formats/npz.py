"""NumPy's uncompressed archive: samples in x.npy, zero labels in y.npy.

The zip records are written here because zipfile's bytes differ between Python versions, and a
dataset must verify under all of them. Checksums follow their member, so a file streams in one pass.
"""

import math
import struct

from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats.base import Format, Out, Read, noise

# Zip64 throughout, so that files above 4 GiB need no second path.
_LOCAL = struct.Struct("<4s5H3I2H5s2H2Q")
_DESCRIPTOR = struct.Struct("<4sI2Q")
_CENTRAL = struct.Struct("<4s6H3I5H2I5s2H3Q")
_END64 = struct.Struct("<4sQ2H2I4Q")
_LOCATOR = struct.Struct("<4sIQI")
_END = struct.Struct("<4s4H2IH")
_VERSION, _HAS_DESCRIPTOR, _FIRST_DATE, _SEE_ZIP64 = 45, 8, 0x21, 0xFFFFFFFF
_COMMON = (_VERSION, _HAS_DESCRIPTOR, 0, 0, _FIRST_DATE)
_FRAMING = 2 * (_LOCAL.size + _DESCRIPTOR.size + _CENTRAL.size) + _END64.size + _LOCATOR.size + _END.size


class Npz(Format):
    def size(self, index: int) -> int:
        return _FRAMING + sum(len(fixed) + count for _, fixed, count in self._members(index))

    def write(self, index: int, out: Out) -> None:
        # Its CRC is four times as fast as the standard library's, which would take half of the time.
        from zlib_ng import zlib_ng

        directory, offset = b"", 0
        for name, fixed, count in self._members(index):
            out.put(_LOCAL.pack(b"PK\3\4", *_COMMON, 0, _SEE_ZIP64, _SEE_ZIP64, 5, 20, name, 1, 16, 0, 0))
            out.put(fixed)
            crc = zlib_ng.crc32(fixed)
            for piece in noise(out, count):
                crc = zlib_ng.crc32(piece, crc)
            length = len(fixed) + count
            out.put(_DESCRIPTOR.pack(b"PK\7\x08", crc, length, length))
            entry = (b"PK\1\2", _VERSION, *_COMMON, crc, _SEE_ZIP64, _SEE_ZIP64, 5, 28, 0, 0, 0, 0, _SEE_ZIP64)
            directory += _CENTRAL.pack(*entry, name, 1, 24, length, length, offset)
            offset += _LOCAL.size + length + _DESCRIPTOR.size
        out.put(directory)
        out.put(_END64.pack(b"PK\6\6", _END64.size - 12, _VERSION, _VERSION, 0, 0, 2, 2, len(directory), offset))
        out.put(_LOCATOR.pack(b"PK\6\7", 0, offset + len(directory), 1))
        out.put(_END.pack(b"PK\5\6", 0, 0, 2, 2, len(directory), min(offset, _SEE_ZIP64), 0))

    def check(self, size: int, read: Read) -> None:
        end = read(size - _END.size, _END.size) if size >= _END.size else b""
        if not end.startswith(b"PK\5\6"):
            raise Damaged(f"is short: its {size:,} bytes do not end in a zip directory")
        *_, length, offset, _ = _END.unpack(end)
        if offset != _SEE_ZIP64 and offset + length + _END.size > size:
            raise Damaged(f"is short: it has {size:,} bytes, and its zip directory starts at {offset:,}")

    def _members(self, index: int) -> list[tuple[bytes, bytes, int]]:
        """Return each member's name, its fixed bytes, and how much noise follows them."""
        samples = self.dataset.num_samples_per_file
        shape = (*self.shape(index), samples)
        return [
            (b"x.npy", _array_header("|u1", shape), math.prod(shape)),
            (b"y.npy", _array_header("<i8", (samples,)) + bytes(8 * samples), 0),
        ]


def _array_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    text = repr({"descr": dtype, "fortran_order": False, "shape": shape}).ljust(117) + "\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode()
