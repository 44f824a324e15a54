"""Storage that was built to have one limit. Each function runs feedbench on it, and returns the finished job."""

import contextlib
import os
import time

from support.beds import reading_jobs, using
from support.datasets import SMALL
from support.gateway import Gateway
from support.storage import Storage

from feedbench.engine.telemetry.conclusion import STORAGE_SIDE

IOPS, BYTES_PER_S, FROZEN_S = 100, 40 << 20, 6
_QUALIFY = "qualify -m retinanet --time-budget 90 --max-size 200M -dd"
_SIDES = {
    "nothing": ("none", "compute"),
    "client": ("client-cpu", "client-bound", "client", "network", "slow-host", "slow-rank"),
    "storage": (*STORAGE_SIDE, "storage-bound"),
}


def capped_disk(cli, **cap):
    with using.started("disk") as disk:
        disk.cap(**cap)
        return using.on(disk, cli).run(_QUALIFY, disk.folder)


def full_cpu(cli, scratch):
    """The file system's client works hard for each byte, as one that decrypts does, on the CPU that the ranks have."""
    cli.datagen(scratch / "source", "retinanet", 96)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with contextlib.closing(Storage(scratch / "source", scratch, hashes=8)) as storage:
            return cli.run("training run -m retinanet --duration 8 -dd", storage.path)
    finally:
        os.sched_setaffinity(0, allowed)


def slow_endpoint(cli, server):
    """Also return the endpoint that is slow, which is the third of four."""
    cli.env |= server.env
    cli.datagen(folder := server.new_prefix(), "retinanet", 320, *SMALL["retinanet"])
    with contextlib.ExitStack() as cleanup:
        gateways = [cleanup.enter_context(contextlib.closing(Gateway(server.endpoint))) for _ in range(4)]
        gateways[2].fault = lambda request: "slow" if "img_" in request.path else None
        gateways[2].slow_s = 0.3
        cli.env["S3_ENDPOINT_URIS"] = ",".join(gateway.url for gateway in gateways)
        settings = "train.computation_time=0.1 reader.batch_size=2 reader.read_threads=1"
        return cli.run(f"training run -m retinanet -na 4 --duration 8 -p {settings} -dd", folder), gateways[2].url


def frozen_server(cli, name):
    """Also return when the server was frozen. Each run has a new bed, because Ceph may not survive several."""
    with using.started(name) as bed:
        data = reading_jobs.data_on(bed, using.on(bed, cli))
        job = cli.start(
            "training run -m retinanet --duration 16 -p reader.batch_size=2 train.computation_time=0.1 -dd", data
        )
        job.stepping(20)
        with bed.frozen():
            frozen_unix_s = time.time()
            time.sleep(FROZEN_S)
        return job.finish(), frozen_unix_s


def sides(result):
    """Return where a result's answers put the limit. More than one place is a contradiction."""
    standing = (finding["kind"] for finding in result["findings"] if finding["state"] != "cleared")
    answers = {result["conclusion"]["limit"], result["metrics"].get("limited_by"), *standing}
    return {side for side, names in _SIDES.items() if answers.intersection(names)}
