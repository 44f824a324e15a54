"""`watch`."""

import os
from argparse import Namespace

from feedbench.app.cli import flags, session
from feedbench.app.output import Output
from feedbench.engine import api


def watch(args: Namespace, out: Output) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    planned = api.plan_watch(flags.options_from(args), command, out.notice, args.pid, args.keep_env)
    # The job gets a terminal if its output will be shown on one, so that it draws what it would draw unwatched.
    if planned.launch and os.isatty(fd := 2 if out.json else 1):
        size = os.get_terminal_size(fd)
        planned.launch.terminal = size.columns or 80, size.lines or 24
    return session.start(planned, args, out)
