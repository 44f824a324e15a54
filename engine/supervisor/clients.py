"""The supervisor's side of consoles and batch printers."""

from collections.abc import Callable
from pathlib import Path

import zmq

from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.protocol import FromClient, Poll, Start, TakeStacks, Update
from feedbench.engine.telemetry.snapshot import Detail, Snapshot


class Clients:
    def __init__(self, sockets_dir: Path, detail_of: Callable[[int], Detail]) -> None:
        self.socket = protocol.new_socket(zmq.ROUTER)
        self.socket.bind(protocol.address(sockets_dir, "clients"))
        self.snapshot: Snapshot | None = None
        self._detail_of = detail_of
        self._tick = self._output_bytes = 0
        self._waiting: dict[bytes, Poll] = {}

    def receive(self) -> TakeStacks | Start | None:
        """Serve a client's request, or return it if it is for the probes."""
        client, *frames = self.socket.recv_multipart()
        message: FromClient | None = protocol.decode(frames[0], FromClient)
        if not isinstance(message, Poll):
            return message
        self._waiting[client] = message
        self._answer()
        return None

    def publish(self, latest: Snapshot, output_bytes: int) -> None:
        self.snapshot, self._output_bytes = latest, output_bytes
        self._tick += 1
        self._answer()

    def _answer(self) -> None:
        for client, poll in list(self._waiting.items()):
            if self.snapshot and poll.tick < self._tick:
                detail = None if poll.rank is None else self._detail_of(poll.rank)
                update = Update(self._tick, self.snapshot, self._output_bytes, detail)
                self.socket.send_multipart([client, protocol.encode(update)])
                del self._waiting[client]
