"""`mix`."""

from argparse import Namespace

from msgspec.structs import replace

from feedbench.app.cli import final_page, flags, session
from feedbench.app.output import Output
from feedbench.engine import api


def mix(args: Namespace, out: Output) -> int:
    final_page.refuse_if_impossible(args)
    planned = api.plan_mix(flags.options_from(args), out.notice, args.dry_run)
    if session.is_attended(args) and planned.options.stall_timeout is None:
        planned = planned._replace(plan=replace(planned.plan, stall_timeout_s=0))
    if args.dry_run:
        groups = {group.group_name: group for group in planned.plan.redacted().groups}
        return out.answer("Nothing was run.", [*planned.lines(), "Nothing was run."], groups=groups)
    # Under --json they go to standard error.
    out.passed_on(planned.lines())
    return final_page.stay_and_write(api.start_mix(planned), args, out)
