"""Read how many bytes each TCP connection has moved, through the kernel's sock_diag interface. It needs no rights."""

import socket
import struct
from collections.abc import Iterator

_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _INFO, _ESTABLISHED = 4, 20, 0x301, 2, 1 << 1
# nlmsghdr, and then inet_diag_req_v2.
_HEADER, _REQUEST = struct.Struct("=IHHII"), struct.Struct("=BBBxI48x")
# The inode at the end of inet_diag_msg, an attribute's head, and tcp_info's bytes_acked and bytes_received.
_INODE, _ATTRIBUTE, _COUNTS = struct.Struct("=68xI"), struct.Struct("=HH"), struct.Struct("=120xQQ")


def bytes_moved() -> dict[int, int]:
    """Return the bytes in both directions by the socket's inode. Some sandboxes have no sock_diag, and give none."""
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as link:
            return dict(pair for family in (socket.AF_INET, socket.AF_INET6) for pair in _dump(link, family))
    except OSError:
        return {}


def _dump(link: socket.socket, family: int) -> Iterator[tuple[int, int]]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _INFO - 1, _ESTABLISHED)
    link.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP_REQUEST, 0, 0) + request)
    while True:
        data, at = link.recv(1 << 16), 0
        while at < len(data):
            length, kind, *_ = _HEADER.unpack_from(data, at)
            if kind != _BY_FAMILY:
                return
            (inode,) = _INODE.unpack_from(data, at + _HEADER.size)
            field = at + _HEADER.size + _INODE.size
            while field < at + length:
                size, name = _ATTRIBUTE.unpack_from(data, field)
                if name == _INFO and size >= _ATTRIBUTE.size + _COUNTS.size:
                    yield inode, sum(_COUNTS.unpack_from(data, field + _ATTRIBUTE.size))
                field += size + 3 & ~3
            at += length + 3 & ~3
