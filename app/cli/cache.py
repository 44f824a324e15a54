"""`cache status` and `cache clear`."""

from argparse import Namespace
from pathlib import Path

import msgspec

from feedbench.app.output import Output, table
from feedbench.engine.storage.cache import cache_folder, shared_cache
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal


def status(args: Namespace, out: Output) -> int:
    root = _root(args.folder)
    scan, limit = cache_folder.scan(root), cache_folder.limit_of(root)
    message = f"The cache in {args.folder} holds {units.size(scan.used_bytes)} of {units.size(limit)}."
    rows = [
        ("held", units.counted(scan.shards, "file"), units.size(scan.used_bytes)),
        ("pinned by live readers", units.counted(scan.pinned_shards, "file"), units.size(scan.pinned_bytes)),
        (
            "half fetched, for the next run to reclaim",
            units.counted(scan.orphaned_shards, "file"),
            units.size(scan.orphaned_bytes),
        ),
    ]
    fields = msgspec.structs.asdict(scan)
    del fields["clock_s"]
    return out.answer(message, [message, *table(rows, "  ")], limit_bytes=limit, **fields)


def clear(args: Namespace, out: Output) -> int:
    _root(args.folder)
    removed, held = shared_cache.clear(str(args.folder))
    message = f"Removed {units.size(removed)} from {args.folder}."
    message += f" Left {units.counted(held, 'file')} in use." if held else ""
    return out.answer(message, [message], removed_bytes=removed, pinned_shards=held)


def _root(folder: Path) -> Path:
    if not (root := folder / cache_folder.ROOT).is_dir():
        raise Refusal(f"{folder} holds no cache of feedbench's. Give the folder that --cache-dir was given.")
    return root
