"""`completion`."""

from argparse import Namespace

import shtab

from feedbench.app.cli import commands
from feedbench.app.output import Output


def completion(args: Namespace, out: Output) -> int:
    (top := commands.build()).complete()
    script = shtab.complete(top, args.shell)
    return out.answer(f"Completion for {args.shell}.", script.expandtabs().splitlines(), script=script)
