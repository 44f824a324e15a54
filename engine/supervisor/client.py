"""The engine as a front end sees it: start a run, and follow one. Any number may follow, and leave at will."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import zmq

from feedbench.engine.plan import Plan
from feedbench.engine.records import runs
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Owner, Run
from feedbench.engine.system import linux, procfs
from feedbench.engine.system.logs import log
from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.protocol import Launch, LauncherParams, Poll, Start, TakeStacks, Update
from feedbench.workloads.errors import Refusal
from feedbench.workloads.stored import TooNew

# A socket's path holds 107 bytes.
_LONGEST_TEMP_DIR = 60
_WAIT_MS = 50


def start(plan: Plan, results_dir: Path | None, asked_s: float, launch: Launch | None = None) -> Run:
    """Start a run's supervisor. The time to the first step counts from the uptime `asked_s`."""
    run = runs.create(results_dir, plan)
    temp_dir = tempfile.gettempdir()
    short = len(os.fsencode(temp_dir)) <= _LONGEST_TEMP_DIR
    sockets_dir = tempfile.mkdtemp(prefix="feedbench-", dir=temp_dir if short else "/tmp")
    # The supervisor inherits the mask, so a stop that comes while it is still loading waits for it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        with (
            open(run.supervisor_log, "wb", opener=runs.private) as output,
            open(linux.memfd("feedbench-launch"), "w+b") as orders,
        ):
            command = linux.python_module("supervisor", str(run.path), sockets_dir, str(asked_s))
            orders.write(protocol.encode(launch or LauncherParams(plan.subject.placement.launching.params)))
            orders.seek(0)
            supervisor = subprocess.Popen(
                command,
                stdin=orders,
                pass_fds=launch.inherited_fds if launch else (),
                stdout=output,
                stderr=output,
                cwd="/",
                start_new_session=True,
            )
        owner = Owner(
            host=os.uname().nodename,
            pid=supervisor.pid,
            started_s=procfs.started_s(supervisor.pid),
            sockets_dir=sockets_dir,
            created_unix_s=time.time(),
            protocol=protocol.VERSION,
            zero_unix_s=time.time() - (procfs.uptime_s() - asked_s),
        )
        runs.write_json(run.owner_file, owner)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    log.info("Started the supervisor as pid %d. Its log is %s.", supervisor.pid, run.supervisor_log)
    return run


class Connection:
    """Belongs to the thread that made it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._socket = protocol.new_socket(zmq.DEALER)
        self._poll = Poll()
        self._asked = False
        self._owner = run.local_owner() if run.is_live() else None
        if self._owner:
            if self._owner.protocol > protocol.VERSION:
                raise _too_new(run)
            sockets_dir = Path(self._owner.sockets_dir)
            if sockets_dir.exists() and not os.access(sockets_dir, os.X_OK):
                raise Refusal(f"Run {run.id} belongs to another user. Attach as that user.")
            self._socket.connect(protocol.address(sockets_dir, "clients"))

    def receive(self, rank: int | None = None) -> Update | Result | None:
        """Return the next update with `rank`'s detail, the result once it has ended, or None after a short wait."""
        if self._owner is None:
            return self._run.final_result()
        if rank != self._poll.rank:
            # Answered at once, and in place of the request that is out.
            self._poll, self._asked = Poll(0, rank), False
        if not self._asked:
            self._socket.send(protocol.encode(self._poll))
            self._asked = True
        if self._socket.poll(_WAIT_MS):
            update: Update | None = protocol.decode(self._socket.recv(), Update)
            if not update:
                raise _too_new(self._run)
            self._poll, self._asked = Poll(update.tick, rank), False
            return update
        return None if procfs.is_alive(self._owner.pid, self._owner.started_s) else self._run.final_result()

    def ask_for_stack(self, rank: int) -> None:
        """Ask for a rank's stack. It comes in that rank's detail, a tick or two later."""
        if self._owner:
            self._socket.send(protocol.encode(TakeStacks([rank])))

    def signal_start(self) -> None:
        """Let a group of a mix start."""
        self._socket.send(protocol.encode(Start()))

    def close(self) -> None:
        self._socket.close()


def wait(run: Run, stop_wanted: Callable[[], bool] = bool) -> Result:
    """Wait for a run's result. This needs no word from its supervisor, which may be another release's."""
    while run.is_live():
        if stop_wanted():
            run.request_stop()
        time.sleep(_WAIT_MS / 1000)
    return run.final_result()


def _too_new(run: Run) -> TooNew:
    return TooNew(
        f"Run {run.id} was started by a newer feedbench. Upgrade to follow it; `feedbench stop` works as it is."
    )
