"""Ports for the servers that tests start."""

import contextlib
import itertools
import os
import socket

# Below the ports that the kernel hands out, one of which could be taken before a slow server binds it.
# Each process of a parallel test run has its own hundred.
_CANDIDATES = itertools.count(10_000 + os.getpid() % 200 * 100)


def free_ports(count):
    ports = []
    while len(ports) < count:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port := next(_CANDIDATES))):
            ports.append(port)
    return ports
