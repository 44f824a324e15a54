"""`kvcache maketrace`."""

import shlex
from argparse import Namespace

from feedbench.app.output import Output
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.kvcache import trace


def maketrace(args: Namespace, out: Output) -> int:
    if not args.rate:
        raise Refusal("--rate has to be above zero.")
    try:
        with args.trace.open("xb") as file:
            file.writelines(trace.generate(args.requests, args.rate, args.seed))
    except OSError as error:
        raise Refusal(f"Cannot write {args.trace}: {error.strerror}. Choose another name.") from None
    message = f"Wrote {units.counted(args.requests, 'request')} to {args.trace}."
    replay = f"feedbench kvcache replay {shlex.quote(str(args.trace))} --model llama3.1-8b --cache-dir DIR"
    return out.answer(message, [message, f"Replay it with: {replay}"], trace=str(args.trace), requests=args.requests)
