"""Row group boundaries from a Parquet footer.

pyarrow needs 140 MB to parse one of dlrm's footers, nearly all of it for column chunks that we do
not use. So we pick the row groups out of the bytes, check the outcome against the footer's own
totals, and parse in full only when they disagree.
"""

import re
import threading

from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats import thrift
from feedbench.workloads.formats.base import Extents, Read
from feedbench.workloads.formats.parquet_writer import MAGIC
from feedbench.workloads.varint import read_varint

_VARINT = rb"([\x80-\xff]{0,9}[\x00-\x7f])"
# What follows a row group's last chunk: total_byte_size, num_rows, file_offset, total_compressed_size.
_GROUP_TAIL = re.compile(rb"\x00\x16%b\x16%b\x26%b\x16%b[\x00\x14]" % ((_VARINT,) * 4))
_one_parse_at_a_time = threading.Lock()

# Rows, first byte and length.
RowGroup = tuple[int, int, int]


def read_extents(size: int, read: Read) -> Extents:
    extents = Extents([0], [0])
    for rows, start, span in read_groups(size, read):
        extents.samples.append(extents.samples[-1] + rows)
        extents.offsets.append(start + span)
    return extents


def read_groups(size: int, read: Read) -> list[RowGroup]:
    tail = read(size - 8, 8) if size >= 12 else b""
    length = int.from_bytes(tail[:4], "little")
    if tail[4:] != MAGIC or length + 12 > size:
        raise Damaged(f"is short: its {size:,} bytes do not end in a Parquet footer")
    data_end = size - 8 - length
    footer = read(data_end, length)
    groups = scan(footer) or parse(footer)
    if (end := max((start + span for _, start, span in groups), default=0)) > data_end:
        raise Damaged(f"is short: it has {data_end:,} bytes of rows, and its footer says {end:,}")
    return groups


def scan(footer: bytes | bytearray) -> list[RowGroup] | None:
    groups: list[RowGroup] = []
    position = first_end = previous_end = 0
    while match := _GROUP_TAIL.search(footer, position):
        _, rows, start, span = (read_varint(number) >> 1 for number in match.groups())
        # Writers disagree on what file_offset points to. It is believed only if the groups lie end to end.
        if start != (groups[-1][1] + groups[-1][2] if groups else len(MAGIC)):
            return None
        # Groups take nearly the same room each, so most of the next one need not be searched.
        position = match.end() + ((match.end() - previous_end) * 9 // 10 if groups else 0)
        first_end, previous_end = first_end or match.end(), match.end()
        groups.append((rows, start, span))
    totals = thrift.fields({3: thrift.i64(sum(group[0] for group in groups)), 4: thrift.FieldValue(9, b"")}, after=2)
    declared = thrift.STOP + totals + thrift.list_header(len(groups), thrift.STRUCT)
    return groups if footer.find(declared, 0, first_end) >= 0 else None


def parse(footer: bytes | bytearray) -> list[RowGroup]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with _one_parse_at_a_time:
        try:
            metadata = pq.read_metadata(pa.BufferReader(MAGIC + footer + len(footer).to_bytes(4, "little") + MAGIC))
        except (pa.ArrowException, OSError) as error:
            raise Damaged(f"is damaged: its Parquet footer cannot be read ({error})") from None
        groups = []
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            first, last = group.column(0), group.column(group.num_columns - 1)
            start, last_start = (chunk.dictionary_page_offset or chunk.data_page_offset for chunk in (first, last))
            groups.append((group.num_rows, start, last_start + last.total_compressed_size - start))
        return groups
