"""Started by `driver.start`: python -m feedbench.engine.sequences RECORD_FILE, with its orders on standard input."""

import sys
from pathlib import Path

import msgspec

from feedbench.engine import jobs
from feedbench.engine.plan.group import Group
from feedbench.engine.planning.planner import runs_of
from feedbench.engine.sequences import mix, repeats, search, sweep
from feedbench.engine.sequences.driver import Driver, SequenceOrders
from feedbench.engine.sequences.qualify import stages
from feedbench.engine.system import logs
from feedbench.engine.system.logs import log
from feedbench.workloads.errors import Refusal


def main() -> None:
    logs.send_to_stderr()
    file, orders = Path(sys.argv[1]), msgspec.msgpack.decode(sys.stdin.buffer.read(), type=SequenceOrders)
    plan = jobs.decode_plan(orders.plan)
    driver = Driver(file, orders.kind, plan)
    try:
        _run_all(driver, list(plan.groups), orders)
    except (Refusal, OSError) as problem:
        driver.record_end("failed", str(problem))
    except Exception as error:
        log.exception("The %s failed.", orders.kind)
        driver.record_end("failed", f"feedbench itself failed: {error!r}. See {file.with_suffix('.log')}.")


def _run_all(driver: Driver, groups: list[Group], orders: SequenceOrders) -> None:
    match orders.kind:
        case "search":
            search.run_all(driver, groups[0], orders.count, orders.bound)
        case "sweep":
            sweep.run_all(driver, groups, orders.values)
        case "mix":
            mix.run_all(driver, groups, orders)
        case "qualification":
            stages.run_all(driver, groups[0], orders)
        case _:
            repeats.run_all(driver, runs_of(groups[0], orders.kind == "series", orders.count))


main()
