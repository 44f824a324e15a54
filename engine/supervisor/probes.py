"""The supervisor's side of its probes, one a host: starting them, their link, and gathering their samples."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import zmq
from msgspec.structs import replace

from feedbench.engine.launch import launcher
from feedbench.engine.records.runs import Run
from feedbench.engine.supervisor.children import Children
from feedbench.engine.system import linux, secrets
from feedbench.engine.system.logs import log
from feedbench.engine.system.time_scale import TICK_S
from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.protocol import FromProbe, Keys, Orders, ProbeReady, Sampled, ToProbe
from feedbench.engine.telemetry.samples import HostSample, RankSample
from feedbench.engine.telemetry.system import HostFacts
from feedbench.workloads import hosts
from feedbench.workloads.errors import Refusal

# A late sample is first repeated as it was. After this long, the host's ranks are unknown.
_UNKNOWN_S = 2.5 * TICK_S
_MAX_PROBE_BYTES = 8 << 20


class ProbeLink:
    def __init__(self, name: str) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.sample = HostSample(name, 0, [])
        self.ready = self.answered = self.done = False
        self.facts: HostFacts | None = None
        self.silent_s = 0.0
        self.gone: str | None = None
        # It has given up on a supervisor that was paused, which is no fault of its host's.
        self.excused = False


class Probes:
    def __init__(self, run: Run, sockets_dir: Path, children: Children, always_here: bool) -> None:
        self._run, self._sockets_dir, self._children = run, sockets_dir, children
        names = [host.name for host in run.subject.placement.hosts]
        if not names or always_here:
            names.insert(0, os.uname().nodename)
        self.by_host = {name: ProbeLink(name) for name in names}
        self._local = protocol.new_socket(zmq.ROUTER)
        self._local.bind(protocol.address(sockets_dir, "probes"))
        self._remote: zmq.Socket[bytes] | None = None
        self._keys: Keys | None = None
        self._gathered_at = time.monotonic()

    @property
    def sockets(self) -> list[zmq.Socket[bytes]]:
        return [self._local, *([self._remote] if self._remote else [])]

    @property
    def pids(self) -> list[int]:
        return [probe.process.pid for probe in self.by_host.values() if probe.process]

    @property
    def all_done(self) -> bool:
        return all(probe.done for probe in self.by_host.values())

    def start(self) -> None:
        for name, probe in self.by_host.items():
            command = launcher.on_host(self._run.subject.placement.launching, name, linux.python_module("probe"))
            log.info("Starting the probe on %s: %s", name, shlex.join(secrets.redact_own_command(command)))
            # What ssh says is kept apart, to explain that host's loss.
            errors = None if hosts.is_this_one(name) else subprocess.PIPE
            probe.process = self._children.start(
                command, stdin=subprocess.PIPE, stderr=errors, env=launcher.environment(), bufsize=0
            )
            assert probe.process.stdin
            with contextlib.suppress(BrokenPipeError):
                probe.process.stdin.write(msgspec.json.encode(self._orders(name)) + b"\n")

    def _orders(self, name: str) -> Orders:
        if hosts.is_this_one(name):
            return Orders(
                name, protocol.address(self._sockets_dir, "probes"), str(self._sockets_dir), str(self._run.path)
            )
        self._remote = self._remote or self._listen()
        return Orders(name, self._remote.getsockopt_string(zmq.LAST_ENDPOINT), str(self._sockets_dir), keys=self._keys)

    def _listen(self) -> zmq.Socket[bytes]:
        """Listen for other hosts' probes. CURVE alone admits anyone who knows the public key, so theirs is checked."""
        from zmq.auth.thread import ThreadAuthenticator

        (server, server_secret), (public, secret) = zmq.curve_keypair(), zmq.curve_keypair()
        self._keys = Keys(server.decode(), public.decode(), secret.decode())
        self._guard = ThreadAuthenticator()
        self._guard.start()
        self._guard.configure_curve_callback(credentials_provider=_OnlyKey(public))
        socket = protocol.new_socket(zmq.ROUTER)
        socket.curve_secretkey, socket.curve_server, socket.router_handover = server_secret, True, True
        socket.maxmsgsize, socket.handshake_ivl, socket.backlog = _MAX_PROBE_BYTES, 10_000, 4096
        address = self._run.subject.placement.launching.address or ""
        socket.ipv6 = ":" in address
        try:
            socket.bind(f"tcp://{hosts.entry(address)}:*")
        except zmq.ZMQError as error:
            raise Refusal(f"Cannot listen on {address}: {error}. Check --interface.") from None
        return socket

    def tell(self, message: ToProbe) -> None:
        data = protocol.encode(message)
        for name, probe in self.by_host.items():
            if probe.ready and not probe.gone:
                socket = self._local if not self._remote or hosts.is_this_one(name) else self._remote
                socket.send_multipart([name.encode(), data])

    def receive(self) -> Iterator[tuple[str, FromProbe]]:
        """Yield the messages that have come, by host. Samples are also kept for `gather`."""
        for socket in self.sockets:
            # Bounded, so that a flood cannot hold up a tick.
            for _ in range(4096):
                try:
                    sender, *frames = socket.recv_multipart(zmq.NOBLOCK)
                except zmq.Again:
                    break
                probe = self.by_host.get(name := sender.decode(errors="replace"))
                if not probe or not (message := protocol.decode(frames[0], FromProbe)):
                    continue
                if isinstance(message, ProbeReady):
                    probe.ready, probe.facts = True, message.facts
                    log.info("Host %s has joined.", name)
                elif isinstance(message, Sampled):
                    if message.last:
                        log.info("Host %s has sent its last sample, and leaves.", name)
                    probe.sample, probe.answered, probe.done = message.sample, True, message.last
                yield name, message

    def all_answered(self, last: bool) -> bool:
        return all(
            (probe.done if last else probe.answered) or probe.gone or probe.excused for probe in self.by_host.values()
        )

    def excuse_other_hosts(self) -> bool:
        """Clear the other hosts of blame for their silence, and say whether there are any."""
        others = [probe for name, probe in self.by_host.items() if not hosts.is_this_one(name)]
        for probe in others:
            probe.excused = True
        return bool(others)

    def notice_exits(self) -> None:
        """Note the probes that have exited. Call this after `receive`, or last words would be taken for a loss."""
        for probe in self.by_host.values():
            process = probe.process
            if (
                process
                and process.returncode is not None
                and not probe.gone
                and not (probe.ready and not process.returncode)
            ):
                probe.gone = f"its probe {linux.how_it_ended(process.returncode)}"
                if process.stderr:
                    os.set_blocking(process.stderr.fileno(), False)
                    if said := (process.stderr.read() or b"").decode(errors="replace").strip():
                        probe.gone += f": {launcher.explain(said)}"
                if not probe.done:
                    log.error("Host %s is lost: %s.", probe.sample.host, probe.gone)

    def gather(self) -> list[HostSample]:
        now = time.monotonic()
        # At most a few ticks, so that a supervisor that was itself suspended finds no host silent.
        passed, self._gathered_at = min(now - self._gathered_at, 3 * TICK_S), now
        samples = []
        for probe in self.by_host.values():
            was_silent = probe.silent_s > _UNKNOWN_S
            probe.silent_s, probe.answered = 0 if probe.answered else probe.silent_s + passed, False
            if was_silent != (probe.silent_s > _UNKNOWN_S) and not probe.gone:
                log.warning("Host %s %s.", probe.sample.host, "answers again" if was_silent else "has gone silent")
            sample = replace(probe.sample, silent_s=probe.silent_s, gone=probe.gone)
            if probe.excused:
                sample.silent_s, sample.gone = 0, None
            if probe.gone or probe.excused or probe.silent_s > _UNKNOWN_S:
                sample.ranks = list(map(_unknown, sample.ranks))
            samples.append(sample)
        return samples

    def dismiss(self) -> None:
        """End the probes. Their going is what makes the keepers end our own ranks."""
        running = [probe.process for probe in self.by_host.values() if probe.process]
        deadline = time.monotonic() + (1 if any(probe.done for probe in self.by_host.values()) else 0)
        for process in running:
            self._children.wait(process, deadline - time.monotonic())
        for process in running:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                self._children.wait(process, 1)


class _OnlyKey:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self._key


def _unknown(rank: RankSample) -> RankSample:
    """Mark a rank as unknown. Its counters stay, so that no total goes back."""
    if rank.state in ("done", "dead"):
        return rank
    return replace(rank, state="unknown", rss_bytes=None, oldest_request=None, spinning=False, flushing=False)
