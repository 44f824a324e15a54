"""`qualify`."""

from argparse import Namespace

from feedbench.app.cli import final_page, flags
from feedbench.app.output import Output
from feedbench.engine import api


def qualify(args: Namespace, out: Output) -> int:
    final_page.refuse_if_impossible(args)
    planned = api.plan_qualification(flags.options_from(args), out.notice)
    if args.discard:
        message = api.discard_qualification(planned, args.dry_run)
        return out.answer(message, [message])
    if args.dry_run:
        return out.answer("Nothing was run.", [*planned.lines(), "Nothing was run."], steps=planned.lines())
    # Under --json they go to standard error.
    out.passed_on(planned.lines())
    return final_page.stay_and_write(api.start_qualification(planned), args, out)
