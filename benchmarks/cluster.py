"""What a large cluster costs the supervisor, and S3 beside a bare obstore loop. Exits with 1 if a target is missed."""

import argparse
import multiprocessing
import os
import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import obstore
import psutil
import zmq
from harness import Table, workspace
from support import objects
from support.recordings import group_for, ticks

from feedbench.engine.launch.placement import Launching
from feedbench.engine.plan import Plan
from feedbench.engine.supervisor import client
from feedbench.engine.system import procfs
from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.protocol import End, Orders, ProbeReady, Sample, Sampled, ToProbe, Update

HOSTS, RANKS, CULPRIT = 256, 10_240, 7777
# Long enough for the diagnosis to hold all the samples that it ever does.
HEALTHY_S = 280
# Stand in for ssh and mpiexec. No process is started on any host: the orders are left for the simulated probes.
SSH = '#!/bin/sh\nhead -n 1 > "$ORDERS/$$.new"; mv "$ORDERS/$$.new" "$ORDERS/$$.json"; exec cat > /dev/null\n'
LAUNCHER = "#!/bin/sh\nexec sleep 1000\n"


def probes(plan, folder, stalled_at):
    """All of them, over TCP with CURVE on loopback."""
    while len(files := list(folder.glob("*.json"))) < HOSTS:
        time.sleep(0.1)
    poller, names = zmq.Poller(), {}
    for orders in (msgspec.json.decode(file.read_bytes(), type=Orders) for file in files):
        socket = protocol.new_socket(zmq.DEALER)
        socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = map(
            str.encode, msgspec.structs.astuple(orders.keys)
        )
        socket.routing_id = orders.host.encode()
        socket.connect(orders.endpoint)
        socket.send(protocol.encode(ProbeReady()))
        poller.register(socket, zmq.POLLIN)
        names[socket] = orders.host
    histogram = dict.fromkeys(range(120, 180, 4), 1000)
    for second, tick in enumerate(ticks(plan, 1000, range(HEALTHY_S, 1000), CULPRIT), 1):
        due = {host.host: host for host in tick.hosts}
        while due:
            for socket, _ in poller.poll():
                message = msgspec.msgpack.decode(socket.recv(), type=ToProbe)
                if isinstance(message, Sample | End) and (host := due.pop(names[socket], None)):
                    some = {rank.rank: histogram for rank in host.ranks[second % 4 :: 4]}
                    socket.send(protocol.encode(Sampled(host, isinstance(message, End), some)))
        if second == HEALTHY_S - 1:
            stalled_at.value = time.monotonic()


def supervisor(table):
    with workspace(None) as (cli, scratch):
        for name, text in (("ssh", SSH), ("mpiexec", LAUNCHER)):
            (scratch / name).write_text(text)
            (scratch / name).chmod(0o755)
        os.environ.update(cli.env | {"PATH": f"{scratch}:{os.environ['PATH']}", "ORDERS": str(scratch)})
        how = Launching(program=str(scratch / "mpiexec"), address="127.0.0.1")
        plan = Plan(groups=(group_for(RANKS, 1000, HOSTS).with_placement(launching=how),))
        stalled_at = multiprocessing.Value("d", 0)
        simulator = multiprocessing.Process(target=probes, args=(plan, scratch, stalled_at), daemon=True)
        simulator.start()
        run = client.start(plan, None, procfs.uptime_s())
        process, connection, marks, found = psutil.Process(run.owner().pid), client.Connection(run), [], []
        while not found:
            if isinstance(update := connection.receive(), Update):
                marks.append((time.monotonic(), sum(process.cpu_times()[:2]), process.memory_info().rss))
                found = [finding for finding in update.snapshot.findings if finding.severity == "critical"]
            else:
                assert update is None, update
        took = time.monotonic() - stalled_at.value
        simulator.kill()
        for what, (start, end) in (("healthy", (marks[-40], marks[-20])), ("in the stall", (marks[-5], marks[-1]))):
            cpu = 100 * (end[1] - start[1]) / (end[0] - start[0])
            table.row(
                f"Supervisor, {RANKS:,} ranks on {HOSTS} hosts, {what}", f"{cpu:.0f}% of a core", "under 50%", cpu < 50
            )
        rss = max(mark[2] for mark in marks) / 1e6
        table.row("  memory", f"{rss:.0f} MB", "under 250 MB", rss < 250)
        right = found[0].culprits == [CULPRIT]
        table.row(
            "  one stopped rank", f"{took:.1f} s, {'right' if right else 'wrong'} culprit", "15 s", right and took < 15
        )


def bare_rate(server, prefix, threads, request_bytes):
    listed = [entry for page in obstore.list(server.store, prefix) for entry in page]
    ranges = [
        [
            (entry["path"], start, min(entry["size"], start + request_bytes))
            for start in range(0, entry["size"], request_bytes)
        ]
        for entry in listed
    ]

    def read(requests):
        return sum(len(obstore.get_range(server.store, path, start=start, end=end)) for path, start, end in requests)

    started = time.monotonic()
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(read, ranges)) / (time.monotonic() - started)


def s3(table):
    if not shutil.which("weed"):
        sys.exit("The S3 benchmark needs SeaweedFS's `weed` on PATH.")
    with workspace("/dev/shm") as (cli, scratch):
        (scratch / "s3").mkdir()
        server = objects.Server(scratch / "s3")
        try:
            cli.env |= server.env
            for model, files, threads, params in (
                ("retinanet", 4800, 8, "storage.storage_options.prefetch_window=1"),
                ("retinanet", 4800, 192, ""),
                ("unet3d", 28, 4, "storage.storage_options.prefetch_window=1 reader.batch_size=1"),
            ):
                cli.datagen(url := f"s3://{objects.BUCKET}/d", model, files, ranks=2)
                line = f"training run -m {model} -dd {url} -p train.epochs=1 train.computation_time=0 {params}"
                pairs = [
                    (cli.run(line).metrics["read_bytes_per_s"], bare_rate(server, f"d/{model}/train", threads, 4 << 20))
                    for _ in range(5)
                ]
                ours, bare = (statistics.median(column) for column in zip(*pairs, strict=True))
                measured = f"{ours / bare:.0%} of bare ({ours / 1e6:.0f} of {bare / 1e6:.0f} MB/s)"
                table.row(f"S3, {model}, {threads} requests in flight", measured, "90% of bare", ours >= 0.9 * bare)
        finally:
            server.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", default=["s3", "supervisor"], choices=["s3", "supervisor"])
    table = Table()
    for part in parser.parse_args().parts:
        {"s3": s3, "supervisor": supervisor}[part](table)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
