"""Read the state of each TCP connection, through the kernel's sock_diag interface. It needs no rights."""

import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _INFO = 4, 20, 0x301, 2
# Established, connecting, and closed by the peer.
_STATES = 1 << 1 | 1 << 2 | 1 << 8
# nlmsghdr, and then inet_diag_req_v2.
_HEADER, _REQUEST = struct.Struct("=IHHII"), struct.Struct("=BBBxI48x")
# Of inet_diag_msg: the two ports, the two addresses and the inode. Then an attribute's head.
_MESSAGE, _ATTRIBUTE = struct.Struct("=4x2s2s16s16s28xI"), struct.Struct("=HH")
# Of tcp_info: last_data_sent, last_data_recv, bytes_acked and bytes_received.
_COUNTS = struct.Struct("=44xI4xI64xQQ")
_V4_IN_V6 = bytes(10) + b"\xff\xff"


class End(NamedTuple):
    address: bytes
    port: int

    def __str__(self) -> str:
        if len(self.address) == 4:
            return f"{socket.inet_ntop(socket.AF_INET, self.address)}:{self.port}"
        return f"[{socket.inet_ntop(socket.AF_INET6, self.address)}]:{self.port}"


class Connection(NamedTuple):
    own: End
    peer: End
    since_sent_ms: int
    since_received_ms: int
    sent_bytes: int
    received_bytes: int

    @property
    def silent_s(self) -> float:
        return min(self.since_sent_ms, self.since_received_ms) / 1000

    @property
    def has_asked(self) -> bool:
        """Whether this end spoke last, so that an answer is due."""
        return self.since_sent_ms < self.since_received_ms or not self.received_bytes


def connections() -> dict[int, Connection]:
    """Return them by their sockets' inodes. Some sandboxes have no sock_diag, and give none."""
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as link:
            return dict(pair for family in (socket.AF_INET, socket.AF_INET6) for pair in _dump(link, family))
    except OSError:
        return {}


def _dump(link: socket.socket, family: int) -> Iterator[tuple[int, Connection]]:
    def end(address: bytes, port: bytes) -> End:
        return End(address[:4] if family == socket.AF_INET else address.removeprefix(_V4_IN_V6), int.from_bytes(port))

    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _INFO - 1, _STATES)
    link.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP_REQUEST, 0, 0) + request)
    while True:
        data, at = link.recv(1 << 16), 0
        while at < len(data):
            length, kind, *_ = _HEADER.unpack_from(data, at)
            if kind != _BY_FAMILY:
                return
            own_port, peer_port, own, peer, inode = _MESSAGE.unpack_from(data, at + _HEADER.size)
            field = at + _HEADER.size + _MESSAGE.size
            while field < at + length:
                size, name = _ATTRIBUTE.unpack_from(data, field)
                if name == _INFO and size >= _ATTRIBUTE.size + _COUNTS.size:
                    counts = _COUNTS.unpack_from(data, field + _ATTRIBUTE.size)
                    yield inode, Connection(end(own, own_port), end(peer, peer_port), *counts)
                field += size + 3 & ~3
            at += length + 3 & ~3
