"""`training scan`."""

import os
import shlex
import time
from argparse import Namespace
from pathlib import Path

from feedbench.app.output import Output
from feedbench.engine.storage.scan import Scan
from feedbench.engine.telemetry.snapshot import Totals
from feedbench.workloads import index, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.index_writer import IndexWriter


def scan(args: Namespace, out: Output) -> int:
    root: Path = args.folder
    path: Path = args.index or Path(f"{root.name or 'root'}.index").absolute()
    if not root.is_dir():
        raise Refusal(f"{root} is not a folder.")
    if path.resolve().is_relative_to(root.resolve()):
        raise Refusal(f"{path} would be inside the dataset. Name a file elsewhere with --index.")
    if os.path.lexists(path) and not _is_index(path):
        raise Refusal(f"{path} exists, and is not an index of ours. Choose another --index.")
    try:
        writer = IndexWriter(path, str(root))
    except OSError as error:
        raise Refusal(f"Cannot write in {path.parent}: {error.strerror}. Choose another --index.") from None
    found, started, told = writer.header, time.monotonic(), 0
    walker = Scan(writer, os.fsencode(root), args.only, args.count_copies)
    for _ in walker.walk(os.fsencode(root)):
        if (elapsed_s := time.monotonic() - started) >= told + 1:
            told = int(elapsed_s)
            totals = dict.fromkeys(Totals.__struct_fields__) | {"step": found.files}
            out.event("progress", elapsed_s=elapsed_s, phase="running", totals=totals, rank_count=0, ranks=[])
            if told < 10 or not told % 10:
                out.lines([f"{units.clock(elapsed_s):>7}  {found.files:,} files, {units.size(found.total_bytes)}"])
    for reason, count in walker.left_out.items():
        out.notice(f"Left out {count:,} ({reason}), such as {walker.examples[reason]}")
    if walker.counted and (plain := found.files - walker.counted):
        out.notice(
            f"{walker.counted:,} files are shards of counted samples, and {plain:,} count as one sample each. A run "
            "credits every entry with the mean, so scan only the shards' folder if the others are no training data."
        )
    if walker.uncounted:
        out.notice(
            f"The samples in {units.counted(walker.uncounted, 'file')}, such as {walker.first_uncounted}, cannot be "
            "counted, so each counts as one. If they hold more, give the run dataset.num_samples_per_file."
        )
    if not found.entries:
        raise Refusal(f"{root} holds no file with anything in it.")
    writer.finish()
    message = f"Indexed {units.counted(found.files, 'file')} with {units.counted(found.samples, 'sample')}, "
    message += f"{units.size(found.total_bytes)}, in {path}."
    run = f"feedbench training run --index {shlex.quote(str(path))} -p reader.batch_size=1 train.computation_time=0.1"
    fields = {
        "files": found.files,
        "entries": found.entries,
        "samples": found.samples,
        "total_bytes": found.total_bytes,
    }
    kinds = {os.fsdecode(ending) or "no ending": count for ending, count in walker.kinds.most_common(8)}
    counted = f"The files that count are: {', '.join(f'{count:,} {ending}' for ending, count in kinds.items())}."
    lines = [message, counted, f"Read it, with your own batch size and step time, by: {run}"]
    return out.answer(message, lines, index=str(path), kinds=kinds, left_out=dict(walker.left_out), **fields)


def _is_index(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(index.MAGIC)) == index.MAGIC
