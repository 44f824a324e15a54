"""Just enough of Thrift's compact encoding to write Parquet's page headers and footer."""

from collections.abc import Sequence
from typing import NamedTuple

from feedbench.workloads.varint import varint

STOP = b"\0"
STRUCT = 12


class FieldValue(NamedTuple):
    type: int
    encoded: bytes


def boolean(value: bool) -> FieldValue:
    return FieldValue(1 if value else 2, b"")


def i8(value: int) -> FieldValue:
    return FieldValue(3, bytes([value]))


def i32(value: int) -> FieldValue:
    return FieldValue(5, varint(value << 1))


def i64(value: int) -> FieldValue:
    return FieldValue(6, varint(value << 1))


def text(value: str) -> FieldValue:
    return FieldValue(8, varint(len(value.encode())) + value.encode())


def list_header(count: int, type_: int) -> bytes:
    return bytes([count << 4 | type_]) if count < 15 else bytes([0xF0 | type_]) + varint(count)


def items(values: Sequence[FieldValue]) -> FieldValue:
    return FieldValue(9, list_header(len(values), values[0].type) + b"".join(value.encoded for value in values))


def fields(numbered: dict[int, FieldValue], after: int = 0) -> bytes:
    """Encode the fields that follow field `after` of an open struct. Numbers rise by at most 15."""
    encoded = []
    for number, value in sorted(numbered.items()):
        encoded += [bytes([(number - after) << 4 | value.type]), value.encoded]
        after = number
    return b"".join(encoded)


def struct(numbered: dict[int, FieldValue]) -> FieldValue:
    return FieldValue(STRUCT, fields(numbered) + STOP)
