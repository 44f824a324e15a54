"""Started by `client.start`: python -m feedbench.engine.supervisor RUN_DIR SOCKETS_DIR ASKED_S."""

import sys
from pathlib import Path

from feedbench.engine.records.runs import Run
from feedbench.engine.supervisor.loop import Supervisor
from feedbench.engine.system import logs

logs.send_to_stderr()
Supervisor(Run(Path(sys.argv[1])), Path(sys.argv[2]), float(sys.argv[3])).run()
