import signal
import time

import pytest

from feedbench.engine.diagnosis.deaths import describe
from feedbench.engine.telemetry.samples import Death
from feedbench.engine.watch.death_causes import DeathCauses
from feedbench.engine.watch.job_log import JobLog

REPORT = """-- Process 0 terminated with the following error:
Traceback (most recent call last):
  File "train.py", line 20, in train
RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [{}]:24463.
"""


@pytest.mark.parametrize("ending", [{"signal": signal.SIGABRT}, {"exit_code": 1}])
@pytest.mark.parametrize(
    ("address", "ranks", "said"),
    [
        ("127.0.0.1", 2, "Rank 1 on n1 failed: it closed its connection to rank 0"),
        ("127.0.0.1", 3, "Rank 0 on n1 lost another rank"),
        ("10.0.0.2", 2, "Rank 0 on n1 lost another rank"),
    ],
)
def test_a_rank_that_lost_its_peer_is_not_the_culprit_though_it_ends_first(ending, address, ranks, said):
    causes = DeathCauses(log := JobLog())
    causes.hear(Death(rank=0, host="n1", pid=100, **ending))
    for rank in range(1, ranks):
        causes.hear(Death(rank=rank, host="n1", pid=100 + rank, signal=signal.SIGTERM))
    for line in REPORT.format(address).splitlines():
        log.add(line, time.monotonic())
    causes.settle(at_once=True)
    (death,) = causes.found
    assert describe(death).startswith(said)
