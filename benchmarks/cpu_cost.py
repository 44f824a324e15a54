"""How CPU-seconds per GB are measured. It takes root, for a cgroup.

A cost is a cgroup's CPU time for a long run less that for a short one, over the bytes between them.
So start-up cancels, and feedbench's probe and supervisor count too.
"""

import tempfile
from pathlib import Path
from statistics import median

from support.waiting import wait_for

from feedbench.engine.system import mounts

ROUNDS = 3
UNPACED = "training run -m retinanet -na 1 -p train.computation_time=0 metric.au=0"


def cost(work, short=1, long=4):
    """`work` takes a length and what to run its command through, and returns the bytes that it moved."""
    top = next(mount.point for mount in mounts.table() if mount.type == "cgroup2")
    seen = []
    for length in (short, long):
        group = Path(tempfile.mkdtemp(prefix="feedbench-bench-", dir=top))
        moved = work(length, ["sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh"])
        wait_for(lambda group=group: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
        seen.append((int((group / "cpu.stat").read_text().split()[1]) / 1e6, moved))
        group.rmdir()
    return (seen[1][0] - seen[0][0]) / (seen[1][1] - seen[0][1]) * 1e9


def training(cli, data, flags="", rates=None):
    def work(epochs, wrapper):
        job = cli.start(f"{UNPACED} train.epochs={epochs} {flags} -dd", data, wrapper=wrapper).finish()
        assert not job.code, job.result
        if rates is not None:
            rates.append(job.metrics["read_bytes_per_s"])
        return job.metrics["read_bytes"]

    return work


def medians(works, long=4):
    rounds = [{name: cost(work, long=long) for name, work in works.items()} for _ in range(ROUNDS)]
    return {name: median(each[name] for each in rounds) for name in works}


def against(table, what, ours, theirs, peer, most=None):
    measured = f"{ours:.3f}, {ours / theirs:.2f} times {peer} {theirs:.3f}"
    table.row(what, measured, *((f"{most} times", ours <= most * theirs) if most else ()))
