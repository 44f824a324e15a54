"""Uncompressed Parquet, laid over noise.

Any bytes are valid plain values, so only page headers and the footer have to be written, and
those are the same in every file. pyarrow encodes these columns several times slower than storage
takes them, and its bytes change with its version. Field numbers are those of parquet.thrift.
"""

import struct

from feedbench.workloads.formats import thrift
from feedbench.workloads.formats.base import Out
from feedbench.workloads.formats.thrift import FieldValue, i32, i64, items, text
from feedbench.workloads.keys import key
from feedbench.workloads.units import MIB
from feedbench.workloads.varint import varint
from feedbench.workloads.workload import DTYPE_BYTES, Column, Dataset

MAGIC = b"PAR1"
_PHYSICAL = {"int8": 1, "uint8": 1, "int32": 1, "int64": 2, "float32": 4, "float64": 5, "float16": 7}
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2
_REQUIRED, _REPEATED = 0, 2
_PAGE_BYTES = MIB
# Stands for a number of the file's own, set in the footer often enough that no 4 KiB of it repeats in another file.
_SALT = "\x01feedbench-salt\x01"
_SALT_EVERY = 16

# Fixed bytes, and how much noise follows them.
Piece = tuple[bytes, int]


class _Chunk:
    """One column of one row group."""

    def __init__(self, column: Column, rows: int, salted: bool) -> None:
        width = DTYPE_BYTES[column.dtype]
        dictionary = _dictionary_page(column)
        page_rows = max(1, _PAGE_BYTES // (width * column.size))
        pages = [_data_page(column, min(page_rows, rows - start)) for start in range(0, rows, page_rows)]
        self.pieces = [dictionary, *pages]
        self.size = sum(len(fixed) + noise for fixed, noise in self.pieces)
        self._dictionary_size = len(dictionary[0]) + dictionary[1]
        path = [column.name, "list", "element"] if column.size > 1 else [column.name]
        encodings = [_PLAIN, _RLE, _RLE_DICTIONARY] if width == 1 else [_PLAIN, _RLE]
        metadata = {
            1: i32(_PHYSICAL[column.dtype]),
            2: items([i32(encoding) for encoding in encodings]),
            3: items([text(part) for part in path]),
            4: i32(0),
            5: i64(rows * column.size),
            6: i64(self.size),
            7: i64(self.size),
        }
        if salted:
            metadata[8] = items([_entry("file", _SALT)])
        # A footer can hold 150,000 chunks, so all but their two offsets is encoded once.
        unfinished = thrift.fields(metadata) + thrift.fields({9: FieldValue(6, b"")}, after=max(metadata))
        self._head = thrift.fields({2: i64(0), 3: FieldValue(thrift.STRUCT, unfinished)})

    def describe(self, offset: int) -> FieldValue:
        data, dictionary = varint((offset + self._dictionary_size) << 1), varint(offset << 1)
        return FieldValue(thrift.STRUCT, b"%b%b\x26%b\0\0" % (self._head, data, dictionary))


class ParquetWriter:
    def __init__(self, dataset: Dataset, arrow_schema: str) -> None:
        self._seed = dataset.seed
        total, per_group = dataset.num_samples_per_file, dataset.parquet.row_group_size
        group_rows = [min(per_group, total - start) for start in range(0, total, per_group)]
        chunks = {
            rows: [_Chunk(column, rows, n % _SALT_EVERY == 0) for n, column in enumerate(dataset.columns)]
            for rows in set(group_rows)
        }
        self._groups = [chunks[rows] for rows in group_rows]
        offset, described = len(MAGIC), []
        for rows, group in zip(group_rows, self._groups, strict=True):
            start, columns = offset, []
            for chunk in group:
                columns.append(chunk.describe(offset))
                offset += chunk.size
            length = i64(offset - start)
            described.append(thrift.struct({1: items(columns), 2: length, 3: i64(rows), 5: i64(start), 6: length}))
        footer = {1: i32(2), 2: _schema(dataset.columns), 3: i64(total), 4: items(described), 6: text("feedbench")}
        if arrow_schema:
            footer[5] = items([_entry("ARROW:schema", arrow_schema)])
        encoded = thrift.struct(footer).encoded
        self._footer = encoded + struct.pack("<I", len(encoded)) + MAGIC
        self.size = offset + len(self._footer)

    def write(self, index: int, out: Out) -> None:
        out.put(MAGIC)
        for group in self._groups:
            for chunk in group:
                for fixed, noise in chunk.pieces:
                    out.put(fixed)
                    out.skip(noise)
        out.put(self._footer.replace(_SALT.encode(), b"%016x" % key(self._seed, index)))


def arrow_schema(columns: tuple[Column, ...]) -> str:
    """Return the footer's entry for Arrow, which alone tells a reader that a list has a fixed size."""
    if all(column.size == 1 for column in columns):
        return ""
    import base64

    import pyarrow as pa

    fields = []
    for column in columns:
        kind = pa.type_for_alias(column.dtype)
        if column.size > 1:
            kind = pa.list_(pa.field("element", kind, nullable=False), column.size)
        fields.append(pa.field(column.name, kind, nullable=False))
    return base64.b64encode(pa.schema(fields).serialize()).decode()


def _entry(name: str, value: str) -> FieldValue:
    return thrift.struct({1: text(name), 2: text(value)})


def _page_header(kind: int, length: int, details: dict[int, FieldValue]) -> bytes:
    return thrift.struct({1: i32(kind), 2: i32(length), 3: i32(length), **details}).encoded


def _dictionary_page(column: Column) -> Piece:
    """Plain bytes would be stored four wide, so those columns index a dictionary of all 256 values.

    The others get one entry that nothing uses, because DLIO's reader fails on a chunk with no dictionary.
    """
    count, fixed, noise = 1, b"", DTYPE_BYTES[column.dtype]
    if noise == 1:
        lowest = -128 if column.dtype == "int8" else 0
        count, fixed, noise = 256, struct.pack("<256i", *range(lowest, lowest + 256)), 0
    details = {7: thrift.struct({1: i32(count), 2: i32(_PLAIN)})}
    return _page_header(_DICTIONARY_PAGE, len(fixed) + noise, details) + fixed, noise


def _data_page(column: Column, rows: int) -> Piece:
    values = rows * column.size
    fixed, noise, encoding = b"", values * DTYPE_BYTES[column.dtype], _PLAIN
    if column.size > 1:
        repetition = (_run(1, 0) + _run(column.size - 1, 1)) * rows
        fixed = b"".join(struct.pack("<I", len(levels)) + levels for levels in (repetition, _run(values, 1)))
    if DTYPE_BYTES[column.dtype] == 1:
        # One bit-packed run of 8-bit indices, in groups of eight.
        groups = -(-values // 8)
        fixed, noise, encoding = fixed + b"\x08" + varint(groups << 1 | 1), 8 * groups, _RLE_DICTIONARY
    details = {5: thrift.struct({1: i32(values), 2: i32(encoding), 3: i32(_RLE), 4: i32(_RLE)})}
    return _page_header(_DATA_PAGE, len(fixed) + noise, details) + fixed, noise


def _run(count: int, level: int) -> bytes:
    return varint(count << 1) + bytes([level])


def _schema(columns: tuple[Column, ...]) -> FieldValue:
    elements = [{4: text("schema"), 5: i32(len(columns))}]
    for column in columns:
        leaf = {1: i32(_PHYSICAL[column.dtype]), 3: i32(_REQUIRED), 4: text(column.name)}
        if column.dtype == "float16":
            leaf |= {2: i32(2), 10: thrift.struct({15: thrift.struct({})})}
        elif column.dtype in ("int8", "uint8"):
            signed = column.dtype == "int8"
            integer = thrift.struct({1: thrift.i8(8), 2: thrift.boolean(signed)})
            leaf |= {6: i32(15 if signed else 11), 10: thrift.struct({10: integer})}
        if column.size > 1:
            as_list = {6: i32(3), 10: thrift.struct({3: thrift.struct({})})}
            elements.append({3: i32(_REQUIRED), 4: text(column.name), 5: i32(1), **as_list})
            elements.append({3: i32(_REPEATED), 4: text("list"), 5: i32(1)})
            leaf[4] = text("element")
        elements.append(leaf)
    return items([thrift.struct(element) for element in elements])
