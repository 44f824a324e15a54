"""`kvcache maketrace`."""

import os
import shlex
from argparse import Namespace

from feedbench.app.output import Output
from feedbench.app.reports import output_files
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.kvcache import trace


def maketrace(args: Namespace, out: Output) -> int:
    if not args.rate:
        raise Refusal("--rate has to be above zero.")
    if os.path.lexists(args.trace):
        raise Refusal(f"{args.trace} exists. Choose another name.")
    output_files.write_all([(args.trace, map(bytes.decode, trace.generate(args.requests, args.rate, args.seed)))])
    message = f"Wrote {units.counted(args.requests, 'request')} to {args.trace}."
    replay = f"feedbench kvcache replay {shlex.quote(str(args.trace))} --model llama3.1-8b --cache-dir DIR"
    return out.answer(message, [message, f"Replay it with: {replay}"], trace=str(args.trace), requests=args.requests)
