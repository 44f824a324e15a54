"""The supervisor's ZeroMQ messages: with probes, and with consoles and batch printers."""

from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import zmq
from msgspec import Struct

from feedbench.engine.system.time_scale import SECOND
from feedbench.engine.telemetry.operations import Operations
from feedbench.engine.telemetry.rank_messages import Assignment, Progress
from feedbench.engine.telemetry.samples import Death, HostSample, Stack
from feedbench.engine.telemetry.snapshot import Detail, Snapshot
from feedbench.engine.telemetry.system import HostFacts

# Of what passes between a supervisor and its consoles, which may be of different releases. New fields with a default
# need no new version.
VERSION = 1
# How long a probe may take over its last look at a cache.
LAST_SCAN_S = 30
# After this long without a word, each side of a link between hosts gives the other up.
GIVE_UP_S = 30 * SECOND
_MAX_MESSAGE_BYTES = 64 << 20


class Launch(Struct, tag=True):
    """How to start a watched job. It goes to the supervisor's standard input, as it may hold secrets."""

    command: list[bytes]
    environment: dict[bytes, bytes]
    cwd: bytes
    # Descriptors that the user's shell gave us, open in the supervisor under the same numbers, and which is the input.
    inherited_fds: list[int] = []
    stdin_fd: int | None = None
    # The columns and rows of the user's terminal, if the job's output is shown on one.
    terminal: tuple[int, int] | None = None


class LauncherParams(Struct, tag=True):
    """What one of our own runs gets in place of `Launch`: the stored plan has these with their secrets blanked."""

    words: tuple[str, ...]


class Keys(Struct):
    """CURVE keys in Z85, made for one run."""

    server: str
    public: str
    secret: str


class Orders(Struct):
    """A probe's first line of input. It stays off the command line, because of the keys."""

    host: str
    endpoint: str
    # The supervisor's. Its last part names the run on every host.
    sockets_dir: str
    # These two are for a probe on the supervisor's host, and the keys for one on another.
    run_dir: str | None = None
    keys: Keys | None = None
    give_up_s: float = GIVE_UP_S


class ProbeReady(Struct, tag=True):
    facts: HostFacts | None = None


class Unable(Struct, tag=True):
    """The probe cannot do as it was told."""

    message: str


class Sampled(Struct, tag=True):
    sample: HostSample
    last: bool = False
    # Now and then.
    latencies: dict[int, dict[int, int]] = {}
    # Since the last sample.
    operations: Operations | None = None


class Reported(Struct, tag=True):
    rank: int
    report: Progress


class Watch(Struct, tag=True):
    """Follow the tree under `pid`, and any orphan that `adopter` takes in from it. Other hosts look for ranks."""

    pid: int
    adopter: int | None
    # The supervisor's own children, which are no part of the job.
    others: list[int]
    # It was running before we came.
    is_older: bool
    has_other_hosts: bool
    cache_dir: str | None
    cache_bytes: int | None


class TakeStacks(Struct, tag=True):
    ranks: list[int]


class Start(Struct, tag=True):
    """A mix's signal, which it gives all its groups at once when their ranks are waiting."""


class Gone(Struct, tag=True):
    """The process named in `Watch` has ended. Its code is negative for a signal, and None if unknown."""

    code: int | None


class Sample(Struct, tag=True):
    """Asked once a tick. It also tells a probe that its supervisor lives."""

    # The diagnosis has a suspicion, and wants a watched job's stacks sampled more often.
    closely: bool = False


class End(Struct, tag=True):
    """Send a last sample, let go of the ranks, and exit."""

    # A watched job was stopped on request, so what is left of it is to be ended.
    stopped: bool = False
    # How long our own ranks get to abort their uploads and remove their files.
    grace_s: float = 0


FromProbe = ProbeReady | Unable | Sampled | Reported | Death | Stack | Gone
ToProbe = Assignment | Watch | TakeStacks | Start | Sample | End


class Poll(Struct, tag=True):
    """Answered once there is a tick after `tick`. A client asks when it is ready, so no backlog forms."""

    tick: int = 0
    # The rank whose detail is wanted too.
    rank: int | None = None


class Update(Struct, tag=True):
    tick: int
    snapshot: Snapshot
    output_bytes: int
    detail: Detail | None = None


FromClient = Poll | TakeStacks | Start

encode = msgspec.msgpack.encode
# Without one, msgspec works out a union anew for each message, which takes 30 times as long as decoding it.
decoder = cache(msgspec.msgpack.Decoder)


def decode(data: bytes, kind: Any) -> Any:
    """Decode a message, or return None if it is malformed."""
    try:
        return decoder(kind).decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def address(sockets_dir: Path, name: str) -> str:
    return f"ipc://{sockets_dir}/{name}"


def new_socket(kind: int) -> zmq.Socket[Any]:
    socket: zmq.Socket[Any] = zmq.Context.instance().socket(kind)
    socket.linger = 0
    socket.maxmsgsize = _MAX_MESSAGE_BYTES
    # A peer may be a moment from binding; the default retry would add 100 ms to each start.
    socket.reconnect_ivl = 10
    socket.reconnect_ivl_max = 100
    return socket
