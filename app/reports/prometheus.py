"""Start the process that serves a run's metrics. It has the port before the run starts, and may outlive the command."""

import errno
import socket
import subprocess
import sys
import time

from feedbench.engine.records.runs import Run
from feedbench.workloads.errors import Refusal

# The server of the run before ends a moment after that run, and a script starts the next one sooner.
_HANDOVER_S = 5


def listen(address: tuple[str, int]) -> socket.socket:
    deadline = time.monotonic() + _HANDOVER_S
    while True:
        try:
            return socket.create_server(address, family=socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                why = (error.strerror or "").partition(" (")[0]
                raise Refusal(
                    f"Cannot serve metrics on {address[0]}, port {address[1]}: {why}. Give --prometheus another."
                ) from None
        time.sleep(0.05)


def serve(listener: socket.socket, run: Run, outlives: bool) -> subprocess.Popen[bytes]:
    """Start the metrics server. It ends with the runs, or with this process unless it `outlives` that."""
    fd, nowhere = listener.fileno(), subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", "feedbench.app.reports.prometheus_server", str(run.path), str(fd)]
    with listener:
        return subprocess.Popen(
            [*command, "outlives" * outlives],
            stdin=nowhere,
            stdout=nowhere,
            stderr=nowhere,
            pass_fds=[fd],
            cwd="/",
            start_new_session=True,
        )
