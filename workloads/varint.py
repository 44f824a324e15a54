"""The base-128 integers that protobuf, Thrift and Parquet's run lengths share."""


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def read_varint(encoded: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(encoded))


def delimited(number: int, body: bytes, following: int = 0) -> bytes:
    """Encode a protobuf field with a length, of which `following` bytes are still to come."""
    return bytes([number << 3 | 2]) + varint(len(body) + following) + body
