"""--html, for a command that writes its report when its last run has ended."""

from argparse import Namespace

from feedbench.app.cli import session
from feedbench.app.output import Output
from feedbench.app.reports import export, output_files
from feedbench.engine.records import ours, sequence
from feedbench.engine.records.runs import Run
from feedbench.workloads.errors import Refusal


def refuse_if_impossible(args: Namespace) -> None:
    if args.html and args.detach:
        raise Refusal(
            "With --detach nothing waits to write the page. Leave --html out, and use `feedbench report` later."
        )
    if args.html:
        output_files.refuse_unless_writable(args.html)


def stay_and_write(first: Run, args: Namespace, out: Output) -> int:
    def write_page() -> None:
        if args.html and (record := sequence.of(first)):
            export.export(ours.load_group(record.runs(first.path.parent)[-1]), args.html)
            out.notice(f"Wrote {args.html}")

    return session.stay_with(first, args, out, session.Interrupts(), before_result=write_page)
