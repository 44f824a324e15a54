"""Hosts and file systems as sites have them: confined CPUs, sudo, large sectors, CephFS, Lustre, old NFS and RDMA."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.datasets import SMALL

from feedbench.engine.system import cgroup
from feedbench.engine.system.threads import Sleeps
from feedbench.engine.watch import sleeps

SHORT = "training run -m retinanet -p train.epochs=1 train.total_training_steps=4 metric.au=0"
# Reading only, because the interpreter may lie in root's home.
NOBODY = (
    "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
)


@pytest.fixture
def root(needs):
    needs(os.geteuid() == 0, "root, for mounts and cgroups")


def after(script):
    """Return a wrapper that first changes mounts, in a namespace of its own."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


def check_of(cli, name, *words):
    return next(check for check in cli.run("doctor", *words).result["checks"] if check["name"] == name)


# A disk that another test keeps busy would indeed be the limit.
@pytest.mark.alone
def test_ranks_that_are_confined_to_one_cpu_are_warned_and_do_not_blame_the_storage(cli, data, needs):
    needs(len(os.sched_getaffinity(0)) > 1, "two CPUs")
    cli.wrapper = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    job = cli.run(
        "training run -m retinanet -na 8 --o-direct -p reader.batch_size=8 train.computation_time=0.001 -dd", data
    )
    assert "8 ranks may use 1 of" in job.stderr
    assert (job.result["status"], job.metrics["limited_by"]) == ("below-threshold", "client-cpu")
    assert job.result["conclusion"]["limit"] == "client-cpu"


def test_doctor_names_a_cpu_quota(cli, root):
    own = cgroup.locate(cgroup.memberships(os.getpid()), controller="cpu")
    folder = Path(tempfile.mkdtemp(dir=own.folder if own.version == 1 else own.top))
    try:
        (folder / ("cpu.cfs_quota_us" if own.version == 1 else "cpu.max")).write_text("90000")
        cli.wrapper = ["sh", "-c", f'echo $$ > {folder}/cgroup.procs; exec "$@"', "sh"]
        check = check_of(cli, "cpus")
    finally:
        folder.rmdir()
    assert (check["outcome"], "use 0.9 of" in check["detail"], "quota" in check["detail"]) == ("warning", True, True)


def test_an_ordinary_user_sizes_generates_runs_and_watches_with_the_usual_line_in_sudoers(cli, root, needs, tmp_path):
    needs(shutil.which("sudo") and shutil.which("setpriv"), "sudo and setpriv")
    (rules := tmp_path / "sudoers").write_text(
        "nobody ALL=NOPASSWD: /usr/bin/sh -c echo 3 > /proc/sys/vm/drop_caches\n"
    )
    rules.chmod(0o440)
    cli.wrapper = [*after(f"mount --bind {rules} /etc/sudoers"), *NOBODY.split()]
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chown(home, 65534, 65534)
        cli.env |= {"PATH": "/usr/bin", "HOME": home, "FEEDBENCH_RESULTS_DIR": f"{home}/r", "XDG_STATE_HOME": home}
        assert cli.run("training datasize -m retinanet").code == 0
        cli.datagen(f"{home}/d", "retinanet", 96, *SMALL["retinanet"])
        job = cli.run(f"{SHORT} --drop-caches -dd {home}/d")
        assert (job.code, job.metrics["cache_drops"][0]["dropped"]) == (0, 1), job.metrics["cache_drops"]
        read = f"[open(name, 'rb').read() for name in glob.glob('{home}/d/*/train/*')]"
        job = cli.run("watch -- env", sys.executable, "-c", f"import glob, time; time.sleep(2); {read}; time.sleep(2)")
        assert (job.code, job.metrics["read_bytes"] >= 960_000) == (0, True)


def test_dropping_caches_is_tried_again_after_a_time_out(cli, data, root, tmp_path):
    (tmp_path / "sync").write_text(f"#!/bin/sh\nmkdir {tmp_path}/once && sleep 8; true\n")
    (tmp_path / "sync").chmod(0o755)
    cli.env["PATH"] = f"{tmp_path}:{cli.env['PATH']}"
    job = cli.run(f"{SHORT} train.epochs=2 --drop-caches --drop-caches-timeout-seconds 5 -dd", data)
    assert [(host["dropped"], host["error"]) for host in job.metrics["cache_drops"]] == [(1, "it took more than 5 s")]


def test_direct_io_on_a_device_with_large_sectors(cli, root, needs, tmp_path):
    needs(shutil.which("mkfs.xfs"), "xfsprogs")
    (image := tmp_path / "image").touch()
    os.truncate(image, 1 << 30)
    made = subprocess.run(["losetup", "-f", "--show", "--sector-size=16384", image], capture_output=True, text=True)
    if made.returncode:
        pytest.skip("needs Linux 6.15 or later, for sectors larger than a page")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(subprocess.run, ["losetup", "-d", device := made.stdout.strip()])
        subprocess.run(["mkfs.xfs", "-q", "-b", "size=16384", "-s", "size=16384", device], check=True)
        (disk := tmp_path / "disk").mkdir()
        cli.wrapper = after(f"mount {device} {disk}")
        for model, files in (("retinanet", 96), ("resnet50", 4)):
            sizes = ["-p", f"dataset.num_files_train={files}", *SMALL[model]]
            assert cli.run(f"training datagen -m {model} --o-direct -dd", disk, *sizes).code == 0
            assert cli.run(f"training verify -m {model} --o-direct -dd", disk).code == 0
            job = cli.run(f"{SHORT} reader.batch_size=2 -m {model} --o-direct -dd", disk)
            assert job.code == 0, job.result
        assert "aligned to 16,384 bytes" in check_of(cli, "direct-io", "-dd", disk)["detail"]
        assert (
            "multiple of 16,384" in cli.run(f"{SHORT} reader.transfer_size=8192 --o-direct -dd", disk).result["message"]
        )


def test_minus_one_free_inodes_is_no_limit(cli, data, mount):
    storage = mount(data)
    assert os.statvfs(storage.path).f_favail in (-1, 2**64 - 1)
    assert check_of(cli, "inodes", "-dd", storage.path)["outcome"] == "ok"


def test_a_wait_in_state_i_is_a_wait_for_storage(root, tmp_path):
    """Only Lustre's client puts a process in that state, so its entries in /proc are stood in for."""
    with subprocess.Popen(["sleep", "60"]) as process, contextlib.ExitStack() as cleanup:
        cleanup.callback(process.kill)
        task = Path(f"/proc/{process.pid}/task/{process.pid}")
        head, _, rest = (task / "stat").read_text().rpartition(") ")
        for name, text in {"stat": f"{head}) I{rest[1:]}", "wchan": "ptlrpc_set_wait", "syscall": "-1"}.items():
            (tmp_path / name).write_text(text)
            subprocess.run(["mount", "--bind", tmp_path / name, task / name], check=True)
            cleanup.callback(subprocess.run, ["umount", task / name])
        assert Sleeps().in_kernel(process.pid, process.pid)
        assert sleeps.of_thread(process.pid, process.pid).on_storage


def test_an_old_kernels_nfs_does_not_tell_the_page_caches_share():
    code = "from feedbench.engine.system.mounts import COUNTS_IO; print('nfs4' in COUNTS_IO, 'xfs' in COUNTS_IO)"
    assert subprocess.check_output(["setarch", "--uname-2.6", sys.executable, "-c", code]) == b"False True\n"


def test_rdma_traffic_counts_as_the_hosts(cli, root):
    """There is no adapter here, so the job itself moves the counter, which is in words of 4 bytes."""
    port = "/sys/class/infiniband/mlx5_0/ports/1/counters"
    cli.wrapper = after(f"mount -t tmpfs tmpfs /sys/class; mkdir -p {port}; echo 0 > {port}/port_rcv_data")
    job = cli.run("watch -- sh -c", f"sleep 2; cd {port}; echo {10**12} > new; mv new port_rcv_data; sleep 2")
    rates = [event["hosts"][0]["net_received_bytes_per_s"] or 0 for event in job.all("progress")]
    assert max(rates) > 2e12
