"""Started by `driver.start`: python -m feedbench.engine.sequences RECORD_FILE, with its orders on standard input."""

import sys
from pathlib import Path

import msgspec

from feedbench.engine import jobs
from feedbench.engine.planning.planner import runs_of
from feedbench.engine.sequences import repeats, search
from feedbench.engine.sequences.driver import Driver, SequenceOrders
from feedbench.engine.system import logs
from feedbench.engine.system.logs import log
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan


def main() -> None:
    logs.send_to_stderr()
    file, orders = Path(sys.argv[1]), msgspec.msgpack.decode(sys.stdin.buffer.read(), type=SequenceOrders)
    plan = jobs.decode_plan(orders.plan)
    assert isinstance(plan, OwnPlan)
    steps = None if orders.kind == "search" else runs_of(plan, orders.kind == "series", orders.count)
    driver = Driver(file, orders.kind, len(steps) if steps else None)
    try:
        if steps:
            repeats.run_all(driver, steps)
        else:
            search.run_all(driver, plan, orders.count, orders.bound)
    except (Refusal, OSError) as problem:
        driver.record_end("failed", str(problem))
    except Exception as error:
        log.exception("The %s failed.", orders.kind)
        driver.record_end("failed", f"feedbench itself failed: {error!r}. See {file.with_suffix('.log')}.")


main()
