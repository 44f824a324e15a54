"""`checkpointing datasize`: the bytes that checkpoints take, by arithmetic alone."""

from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.jobs.benchmark import SizeAnswer
from feedbench.engine.jobs.checkpointing.group import CheckpointGroup
from feedbench.engine.jobs.load import Draft
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.workloads import units
from feedbench.workloads.rules.verdict import judge


class CheckpointSize(Struct):
    checkpoint_bytes: int
    total_disk_bytes: int
    files: int
    rank_bytes: list[int]
    subset: bool


def answer(drafted: Draft, options: RunOptions, notify: Notify) -> SizeAnswer:
    group = drafted.group
    assert isinstance(group, CheckpointGroup)
    verdict = judge(replace(group.facts(), ranks_per_host=None, host_count=drafted.host_count, caches_cleared=None))
    sharding, writes = group.sharding, group.workload.checkpoint.num_checkpoints_write
    by_rank = [sharding.rank_bytes(rank) for rank in range(group.ranks)]
    size, files = sum(by_rank), sum(len(sharding.files(rank)) for rank in range(group.ranks))
    message = f"{group.title}: each is {units.size(size)} ({size:,} bytes) in {units.counted(files, 'file')}."
    rows: list[tuple[str, ...]] = [
        ("per rank", f"{units.size(min(by_rank))} to {units.size(max(by_rank))}"),
        (f"all {writes}", units.size(writes * size)),
    ]
    return SizeAnswer(verdict, message, rows, [], CheckpointSize(size, writes * size, files, by_rank, sharding.subset))
