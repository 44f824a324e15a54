"""The `feedbench` command."""

import gc
import importlib
import io
import shlex
import signal
import sys
from itertools import takewhile
from typing import NoReturn

from feedbench import __version__
from feedbench.app.cli import parser
from feedbench.app.output import Output, fill_closed_streams
from feedbench.engine.system import limits
from feedbench.workloads.errors import Refusal


def main() -> NoReturn:
    fill_closed_streams()
    words = sys.argv[1:]
    # Known before parsing, so that a usage error ends in a result too.
    out = Output(json="--json" in takewhile(lambda word: word != "--", words))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", encoding="utf-8" if out.json else None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        args, notices = parser.parse(words)
        if args.verbose:
            _log_to(out, words)
        for notice in notices:
            out.notice(notice)
        args.listener = None
        if getattr(args, "prometheus", None):
            from feedbench.app.reports import prometheus

            # Before anything is started, so that a port that is taken costs no run.
            args.listener = prometheus.listen(args.prometheus)
        module, function = args.handler.split(".")
        code = getattr(importlib.import_module(f"feedbench.app.cli.{module}"), function)(args, out)
    except Refusal as refusal:
        code = out.not_run("refused", str(refusal))
    except KeyboardInterrupt:
        code = out.not_run("stopped", "Stopped on request.")
    except OSError as error:
        message = f"{error.filename or 'A system call failed'}: {error.strerror}."
        code = out.not_run("failed", message + limits.explain(message))
    except SystemExit:
        # After --help or --version.
        code = 0
    # Spares the interpreter a last collection through all that was imported, which is a fifth of a short command.
    gc.freeze()
    sys.exit(out.exit_code(code))


def _log_to(out: Output, words: list[str]) -> None:
    from feedbench.engine.system import logs, secrets

    logs.send_to(lambda entry: out.log(entry.splitlines()))
    logs.log.info("feedbench %s was given: %s", __version__, shlex.join(secrets.shown_command(words)))
