"""Qualifications on storage whose faults are known: one slow host of four, and a server that freezes in a soak."""

import contextlib
import time

from support import cluster as clusters
from support.storage import Storage

FAST, SLOW, FROZEN_S = 100e6, 50e6, 5


@contextlib.contextmanager
def four_hosts(scratch, slow=None):
    """Yield the hosts, and a folder that each reaches through a pipe of its own. The slow one has another option."""
    for name in ("source", "shared"):
        (scratch / name).mkdir()
    with contextlib.ExitStack() as cleanup:
        mounts = {}
        for name in clusters.NAMES:
            mounts[name] = Storage(
                scratch / "source", scratch / name, writable=True, bandwidth=SLOW if name == slow else FAST
            )
            cleanup.callback(mounts[name].close)
        cleanup.callback((hosts := clusters.Cluster()).close)
        for name, mount in mounts.items():
            hosts.run(name, f"mount --bind {'-o noatime' * (name == slow)} {mount.path} {scratch}/shared")
        yield hosts, scratch / "shared"


def up_to_the_hosts(cli, hosts, folder):
    """Return the result of a qualification that is stopped once it has tried the hosts."""
    cli.wrapper = hosts.inside("head")
    line = f"qualify --hosts {','.join(clusters.NAMES)} --require read-per-host=75MB/s --time-budget 90 --max-size 200M"
    job = cli.start(line, "-dd", folder)
    job.until("run-result", lambda event: event["job"] == "datasheet")
    cli.run("stop", job.until("started")["sequence_id"])
    job.finish()
    assert cli.run(line, "-dd", folder, "--discard").code == 0
    return job.result


def freeze_in_the_soak(job, storage):
    """Return when the server was frozen."""
    job.until("progress", lambda event: event["totals"]["epoch"] and job.all("started")[-1]["title"].startswith("soak"))
    time.sleep(2)
    with storage.frozen():
        frozen_unix_s = time.time()
        time.sleep(FROZEN_S)
    return frozen_unix_s
