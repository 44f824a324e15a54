"""`doctor`: run the preflight checks on their own, and show each one's numbers."""

from argparse import Namespace

from feedbench.app.output import Output, table
from feedbench.engine import api
from feedbench.engine.records.result import EXIT_CODES


def doctor(args: Namespace, out: Output) -> int:
    checks, with_storage = api.doctor(vars(args), out.notice)
    lines = table([(check.name, check.outcome, check.detail) for check in checks])
    if not with_storage:
        lines.append("Give --data-dir or --checkpoint-folder, and --model, to check the storage too.")
    if failed := [check.name for check in checks if check.outcome == "failed"]:
        out.lines(lines)
        out.event("result", status="refused", message=f"Failed: {', '.join(failed)}.", checks=checks)
        return EXIT_CODES["refused"]
    return out.answer("No check failed.", lines, checks=checks)
