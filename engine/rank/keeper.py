"""A small parent for each rank, forked before MPI or any thread exists.

Only a parent learns how a process ended, and launchers blur that: they kill the survivors and
report all alike. The keeper tells the probe, then stays, so that the launcher leaves the other
ranks as they were. It also ends its rank once the probe is gone, whatever state the rank is in.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import time

import msgspec

from feedbench.engine.system import linux, procfs
from feedbench.engine.telemetry.rank_messages import Exited, Hello


def fork_rank(sockets_dir: str, rank: int, grace_s: float) -> socket.socket:
    """Fork the rank, and return in it with its socket to the probe. The keeper never returns."""
    # With its proxy killed, mpiexec would wait for ranks that it can no longer hear.
    linux.die_with_parent()
    probe = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        probe.connect(linux.ranks_address(sockets_dir))
    except OSError as error:
        sys.exit(f"This rank's probe is gone ({error.strerror}), so it will not start.")
    if not linux.is_same_user(probe):
        sys.exit("Another user has taken the name of this rank's probe, so it will not start.")
    pid = os.fork()
    if not pid:
        linux.die_with_parent()
        return probe
    watcher = threading.Thread(target=_end_with_probe, args=(probe, pid, grace_s), daemon=True)
    watcher.start()
    with contextlib.suppress(OSError):
        probe.send(msgspec.msgpack.encode(Hello(rank, pid)))
        # WNOWAIT keeps the pid reserved, so that a later kill cannot hit a stranger.
        ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert ended
        code = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
        probe.send(msgspec.msgpack.encode(Exited(code)))
        if not code:
            os._exit(0)
    watcher.join()
    os._exit(1)


def unlink_mpi_memory(pid: int) -> None:
    """Remove MPICH's files in /dev/shm, which it does only on a clean exit. A mapping outlives its name."""
    for line in (procfs.read(f"/proc/{pid}/maps") or b"").splitlines():
        if (path := line.split()[-1]).startswith(b"/dev/shm/mpich_"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def _end_with_probe(probe: socket.socket, pid: int, grace_s: float) -> None:
    hangup = select.poll()
    hangup.register(probe, select.POLLRDHUP)
    hangup.poll()
    unlink_mpi_memory(pid)
    if grace_s:
        os.kill(pid, signal.SIGTERM)
        # All of it: were this keeper to go early, the launcher would kill the other ranks.
        time.sleep(grace_s)
    os.kill(pid, signal.SIGKILL)
    os._exit(1)
