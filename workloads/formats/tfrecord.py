"""TFRecord: framed tf.train.Example records with `image` and `size`, and DALI's text index."""

import math
import struct
from functools import cache

from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats.base import Extents, Format, Out, Read, noise
from feedbench.workloads.varint import delimited, varint

_FRAMING = 16
_LONGEST_PREFIX = 100


class TfRecord(Format):
    counts_samples = True

    def size(self, index: int) -> int:
        return self._record_size(index) * self.dataset.num_samples_per_file

    def write(self, index: int, out: Out) -> None:
        # Not at the top: it brings the C++ library, a megabyte, into ranks that read other formats.
        import google_crc32c

        image = math.prod(self.shape(index))
        prefix = _example_prefix(image)
        length = struct.pack("<Q", len(prefix) + image)
        head = length + _masked(google_crc32c.value(length)) + prefix
        prefix_crc = google_crc32c.value(prefix)
        for _ in range(self.dataset.num_samples_per_file):
            out.put(head)
            crc = prefix_crc
            for piece in noise(out, image):
                crc = google_crc32c.extend(crc, piece)
            out.put(_masked(crc))

    def index_text(self, index: int) -> bytes:
        record = self._record_size(index)
        return b"".join(b"%d %d\n" % (start, record) for start in range(0, self.size(index), record))

    def samples_per_range(self, transfer_size: int) -> int | None:
        if self.dataset.num_samples_per_file == 1:
            return None
        return max(1, int(transfer_size // self.dataset.record_length_bytes))

    def check(self, size: int, read: Read) -> None:
        found, wanted = self._count_records(size, read), self.dataset.num_samples_per_file
        if found < wanted:
            raise Damaged(f"is short: it has {found:,} of {wanted:,} records")

    def discover(self, size: int, read: Read) -> Extents:
        return Extents([0, self._count_records(size, read)], [0, size])

    def _count_records(self, size: int, read: Read) -> int:
        expected = self.dataset.num_samples_per_file
        count = offset = 0
        while offset < size:
            record = _record_at(offset, size, read)
            # DLIO's records are all one size, so in a whole file the first one accounts for the rest.
            if not offset and record * expected == size:
                return expected
            offset += record
            count += 1
        return count

    def _record_size(self, index: int) -> int:
        image = math.prod(self.shape(index))
        return _FRAMING + _prefix_bytes(image) + image


def count_records(size: int, read: Read) -> int | None:
    """Count the records of any TFRecord file, or return None if it does not begin as one."""
    if size < _FRAMING or not _is_header(bytes(read(0, 12))):
        return None
    count = offset = 0
    while offset < size:
        offset, count = offset + _record_at(offset, size, read), count + 1
    return count


def _is_header(head: bytes) -> bool:
    import google_crc32c

    return head[8:] == _masked(google_crc32c.value(head[:8]))


def _record_at(offset: int, size: int, read: Read) -> int:
    if offset + _FRAMING > size:
        raise Damaged(f"is short: it ends at byte {size:,}, inside a record's framing")
    head = bytes(read(offset, 12))
    if not _is_header(head):
        raise Damaged(f"is damaged: the record length at byte {offset:,} fails its checksum")
    record = int.from_bytes(head[:8], "little") + _FRAMING
    if offset + record > size:
        raise Damaged(f"is short: it has {size:,} bytes, and a record runs to {offset + record:,}")
    return record


def _masked(crc: int) -> bytes:
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _example_prefix(image: int) -> bytes:
    """Encode an Example up to its image's bytes, which come last so that they can be streamed."""
    size_entry = delimited(1, delimited(1, b"size") + delimited(2, delimited(3, delimited(1, varint(image)))))
    feature = delimited(1, delimited(1, b"", image), image)
    image_entry = delimited(1, delimited(1, b"image") + delimited(2, feature, image), image)
    return delimited(1, size_entry + image_entry, image)


def _prefix_bytes(image: int) -> int:
    """Encoding one costs a twentieth of reading a cosmoflow file, and it grows only where a length gains a byte."""
    bits = image.bit_length()
    steady = bits == (image + _LONGEST_PREFIX).bit_length()
    return _usual_prefix_bytes(bits) if steady else len(_example_prefix(image))


@cache
def _usual_prefix_bytes(bits: int) -> int:
    return len(_example_prefix(1 << bits - 1))
