"""A rank is found even if it is first seen before it has its variables, as during an exec from slow storage."""

import os
import shutil
import subprocess

import pytest
from support.waiting import wait_for

from feedbench.engine.system import procfs
from feedbench.engine.watch.process_tree import RemoteRanks, Tree
from feedbench.engine.watch.tracking import FOLDER_VARIABLE


@pytest.mark.parametrize("remote", [False, True])
def test_a_rank_that_first_shows_no_environment(tmp_path, remote):
    tree = RemoteRanks("mark", since_s=procfs.uptime_s() - 1) if remote else Tree(0, None, [os.getpid()], "/track")
    variables = f"SLURM_PROCID=0 SLURM_STEP_ID=0 {FOLDER_VARIABLE}=/track"
    task = f"echo $$; read go; {variables} exec /bin/cat"
    daemon = [shutil.copy("/bin/sh", tmp_path / "slurmstepd"), "-c", 'env -i /bin/sh -c "$0"; true', task]
    with subprocess.Popen(daemon, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as started:
        pid = int(started.stdout.readline())
        tree.discover()
        assert pid not in tree.processes
        started.stdin.write(b"\n")
        wait_for(lambda: pid in [process.pid for process in tree.discover()], "the rank")
        assert pid not in [process.pid for process in tree.discover()]
    for process in list(tree.processes.values()):
        tree.remove(process)
