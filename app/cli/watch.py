"""`watch`."""

from argparse import Namespace

from feedbench.app.cli import flags, session
from feedbench.app.output import Output
from feedbench.engine import api


def watch(args: Namespace, out: Output) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    planned = api.plan_watch(flags.options_from(args), command, out.notice, args.pid, args.keep_env)
    return session.start(planned, args, out)
