"""Start a bed by its name, and run feedbench on it as a user who is not root."""

import contextlib
import os

from support.beds import capped_disk, ceph, nfs
from support.beds.sandbox import NOBODY, Sandbox

# The module that says whether each can be had, and what it needs.
BEDS = {"cephfs": ceph, "radosgw": ceph, "nfs": nfs, "disk": capped_disk}


@contextlib.contextmanager
def started(name, **options):
    with contextlib.ExitStack() as after, contextlib.closing(Sandbox()) as sandbox:
        if name == "disk":
            yield after.enter_context(contextlib.closing(capped_disk.CappedDisk(sandbox, **options)))
        elif name == "nfs":
            yield nfs.Nfs(sandbox)
        else:
            yield (ceph.CephFs if name == "cephfs" else ceph.Radosgw)(ceph.Ceph(sandbox))


def on(bed, cli):
    """Make `cli` run its commands on the bed, and return it."""
    home = cli.results.parent
    os.chown(home, NOBODY, NOBODY)
    cli.wrapper = bed.wrapper
    cli.env = {name: value for name, value in cli.env.items() if not name.lower().endswith("_proxy")}
    cli.env |= bed.env | {"HOME": str(home)}
    return cli
