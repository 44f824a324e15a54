"""Tell a job's connections to servers from those between its own processes, and count what the servers send."""

import time
from collections import Counter
from collections.abc import Mapping

from feedbench.engine.system import tcp
from feedbench.engine.system.tcp import Connection, End
from feedbench.engine.watch.process import Process
from feedbench.workloads.units import KIB

# The connections are read again when they are this old.
_FRESH_S = 0.03
# Collectives listen on ports that the kernel picks, from the second up. Rendezvous are mostly between the two.
_FIRST_CHOSEN_PORT, _FIRST_PICKED_PORT = 10000, 32768
# A server of data has sent at least so much, and so many times what it was sent.
_LEAST_DATA_BYTES, _DATA_TIMES = 16 * KIB, 4


class Servers:
    def __init__(self, processes: Mapping[int, Process], from_now: bool) -> None:
        self._processes = processes
        self._all: dict[int, Connection] = {}
        self._inodes: dict[tuple[End, End], int] = {}
        self._read_at = 0.0
        # Each connection as it was last counted. Forked workers share their parent's.
        self._counted = tcp.connections() if from_now else {}
        # The ends that the job's own processes have been seen to have, which stay theirs when a look is out of date.
        self._own_ends: set[End] = set()
        self.with_data: set[End] = set()
        self.has_several_ranks = False

    def connection(self, inode: int) -> Connection | None:
        if time.monotonic() - self._read_at > _FRESH_S:
            self._all, self._read_at = tcp.connections(), time.monotonic()
            self._inodes = {(each.own, each.peer): number for number, each in self._all.items()}
            self._counted = {number: each for number, each in self._counted.items() if number in self._all}
        return self._all.get(inode)

    def is_server(self, process: Process, connection: Connection) -> bool:
        """Say whether the other end is outside the job."""
        if connection.peer in self._own_ends or connection.peer.port == process.rendezvous_port:
            return False
        if (other := self._inodes.get((connection.peer, connection.own))) is None:
            is_known = connection.peer in self.with_data or _brings_data(connection)
            below = _FIRST_PICKED_PORT if is_known else _FIRST_CHOSEN_PORT
            return connection.peer.port < below or not (self.has_several_ranks or process.ranks)
        inside = any(each.descriptors and other in each.descriptors.sockets for each in self._processes.values())
        self._own_ends |= {connection.peer} if inside else set()
        return not inside

    def count(self, process: Process) -> Counter[End]:
        """Add up a process's traffic since the last call, and return what each server of data has sent it."""
        inodes = process.descriptors.sockets if process.descriptors else ()
        now = {inode: each for inode in inodes if (each := self.connection(inode))}
        delivered: Counter[End] = Counter()
        for inode, each in now.items():
            old = self._counted.get(inode) or each._replace(sent_bytes=0, received_bytes=0)
            self._counted[inode] = each
            process.sent_bytes += each.sent_bytes - old.sent_bytes
            process.received_bytes += (received := each.received_bytes - old.received_bytes)
            if received and (_brings_data(each) or each.peer in self.with_data) and self.is_server(process, each):
                self.with_data.add(each.peer)
                delivered[each.peer] += received
        process.delivered_bytes += delivered.total()
        return delivered


def _brings_data(connection: Connection) -> bool:
    return connection.received_bytes > max(_LEAST_DATA_BYTES, _DATA_TIMES * connection.sent_bytes)
