"""`clean`."""

from argparse import Namespace

from feedbench.app.cli import flags
from feedbench.app.output import Output, table
from feedbench.engine import api
from feedbench.workloads import units


def clean(args: Namespace, out: Output) -> int:
    found = api.clean(args.data_dir, flags.options_from(args), args.remove)
    size = sum(each.size_bytes for each in found)
    total = f"{units.counted(sum(each.files for each in found), 'file')} of feedbench's, {units.size(size)},"
    if not found:
        message = f"Nothing in {args.data_dir} was made by feedbench."
    elif args.remove:
        message = f"Removed {total} from {args.data_dir}."
    else:
        message = f"{args.data_dir} holds {total} which --remove would remove."
    rows = [(each.what, units.counted(each.files, "file"), units.size(each.size_bytes), each.folder) for each in found]
    return out.answer(message, [*table(rows, "  "), message], found=found, removed_bytes=size * args.remove)
