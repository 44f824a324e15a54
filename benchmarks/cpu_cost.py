"""CPU-seconds per GB, beside fio for direct I/O and beside wrk for S3. It takes root, for a cgroup.

A cost is a cgroup's CPU time for a long run less that for a short one, over the bytes between them.
So start-up cancels, and feedbench's probe and supervisor count too.
"""

import contextlib
import re
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import fio
from harness import workspace
from support.ports import free_ports
from support.waiting import wait_for

from feedbench.engine.system import mounts

FILES, IN_FLIGHT, ROUNDS = 9600, 192, 3
FIO_ENGINES = {
    "io_uring": "ioengine=io_uring",
    "with fixed buffers": "ioengine=io_uring fixedbufs",
    "libaio": "ioengine=libaio",
}
TARGETS = {"threads": 1.2, "io_uring": 0.7}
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


def ours(cli, data, flags=""):
    def work(epochs, wrapper):
        job = cli.start(f"{UNPACED} train.epochs={epochs} {flags} -dd", data, wrapper=wrapper).finish()
        assert not job.code, job.result
        return job.metrics["read_bytes"]

    return work


def medians(works):
    rounds = [{name: cost(work) for name, work in works.items()} for _ in range(ROUNDS)]
    return {name: median(each[name] for each in rounds) for name in works}


def direct_io(table, cli, data):
    def by_fio(engine):
        options = f"{engine} direct=1 iodepth={IN_FLIGHT} openfiles={2 * IN_FLIGHT}"
        train = data / "retinanet/train"
        return lambda loops, wrapper: fio.read(train, 1, f"{options} loops={loops}", 4096, wrapper)["io_bytes"]

    works = {f"fio {name}": by_fio(engine) for name, engine in FIO_ENGINES.items()}
    costs = medians(works | {engine: ours(cli, data, f"--o-direct --io-engine {engine}") for engine in TARGETS})
    table.row("direct I/O, CPU-s per GB, fio", ", ".join(f"{name[4:]} {costs[name]:.3f}" for name in works))
    best = min(costs[name] for name in works)
    for engine, most in TARGETS.items():
        measured = f"{costs[engine]:.3f}, {costs[engine] / best:.2f} times fio's best"
        table.row(f"  feedbench, {engine}", measured, f"{most} times", costs[engine] <= most * best)


@contextlib.contextmanager
def nginx(root):
    """It serves `root` as an object store would, to a reader that lists nothing."""
    (port,) = free_ports(1)
    temporary = " ".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (config := root / "nginx.conf").write_text(
        "daemon off; user root; pid nginx.pid; events { worker_connections 1024; } "
        f"http {{ access_log off; log_not_found off; sendfile on; keepalive_requests 1000000; {temporary} "
        f"server {{ listen 127.0.0.1:{port}; root {root}; }} }}"
    )
    with subprocess.Popen(["nginx", "-p", root, "-c", config, "-e", "stderr"]) as server:
        wait_for((root / "nginx.pid").exists, "nginx")
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def s3(table, cli, data):
    (script := data / "files.lua").write_text(
        f'n = 0\nfunction request() n = n + 1; return wrk.format("GET", string.format('
        f'"/{data.name}/retinanet/train/img_%04d_of_{FILES}.jpeg", n % {FILES})) end'
    )
    size = next((data / "retinanet/train").iterdir()).stat().st_size
    with nginx(data.parent) as url:

        def wrk(seconds, wrapper):
            command = [*wrapper, "wrk", "-t1", f"-c{IN_FLIGHT}", f"-d{seconds}", "-s", script, url]
            return size * int(re.search(r"(\d+) requests in", subprocess.check_output(command, text=True))[1])

        cli.env |= {"AWS_ACCESS_KEY_ID": "unchecked", "AWS_SECRET_ACCESS_KEY": "unchecked", "AWS_ENDPOINT_URL": url}
        costs = medians({"wrk": wrk, "ours": ours(cli, f"s3://{data.name}")})
    measured = f"{costs['ours']:.2f}, {costs['ours'] / costs['wrk']:.1f} times wrk's {costs['wrk']:.2f}"
    table.row("S3 from nginx, CPU-s per GB", measured, "1.5 times", costs["ours"] <= 1.5 * costs["wrk"])


def run(table, disk, parts):
    with workspace(disk) as (cli, scratch):
        cli.datagen(data := scratch / "bench", "retinanet", FILES, ranks=fio.CORES)
        if "direct" in parts:
            direct_io(table, cli, data)
        if "s3" in parts:
            s3(table, cli, data)
