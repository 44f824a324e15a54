"""`qualify`."""

from argparse import Namespace

from feedbench.app.cli import flags, session
from feedbench.app.output import Output
from feedbench.app.reports import export, output_files
from feedbench.engine import api
from feedbench.engine.records import ours, sequence
from feedbench.workloads.errors import Refusal


def qualify(args: Namespace, out: Output) -> int:
    if args.html and args.detach:
        raise Refusal(
            "With --detach nothing waits to write the page. Leave --html out, and use `feedbench report` later."
        )
    if args.html:
        output_files.refuse_unless_writable(args.html)
    planned = api.plan_qualification(flags.options_from(args), out.notice)
    if args.discard:
        message = api.discard_qualification(planned, args.dry_run)
        return out.answer(message, [message])
    if args.dry_run:
        return out.answer("Nothing was run.", [*planned.lines(), "Nothing was run."], steps=planned.lines())
    # Under --json they go to standard error.
    out.passed_on(planned.lines())
    run = api.start_qualification(planned)

    def write_page() -> None:
        if args.html and (record := sequence.of(run)):
            export.export(ours.load_group(record.runs(run.path.parent)[-1]), args.html)
            out.notice(f"Wrote {args.html}")

    return session.stay_with(run, args, out, session.Interrupts(), before_result=write_page)
