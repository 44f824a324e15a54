"""What object storage costs the client: plain GETs beside wrk, and TLS and PUT beside s3dlio, which upstream uses."""

import contextlib
import re
import subprocess
import sys

from cpu_cost import against, medians, training
from support import objects
from support.ports import free_ports
from support.waiting import wait_for

FILES, IN_FLIGHT = 9600, 192
# By the objects' size: how many times wrk's CPU is the most, and how many epochs the long run has.
PLAIN_GETS = {"315 KiB": (322_624, 0.6, 9), "4 KiB": (4096, 2.5, 17)}
# It takes the count of rounds, the files in each, their size or 0 to read them, and their name.
# It makes new bytes for each PUT, as both tools do when they generate a dataset.
S3DLIO = f"""
import sys, s3dlio
rounds, files, size = map(int, sys.argv[1:4])
names, moved = [sys.argv[4] % number for number in range(files)], 0
for _ in range(rounds):
    for name in names if size else ():
        s3dlio.put_bytes(name, s3dlio.generate_data(size))
        moved += size
    for start in () if size else range(0, files, {IN_FLIGHT}):
        moved += sum(len(got) for _, got in s3dlio.get_many(names[start : start + {IN_FLIGHT}], {IN_FLIGHT}))
print(moved)
"""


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


def plain_gets(table, cli, scratch):
    with nginx(scratch) as url:
        for title, (size, most, epochs) in PLAIN_GETS.items():
            data = scratch / f"bucket{size}"
            cli.datagen(data, "retinanet", FILES, f"dataset.record_length_bytes={size}", ranks=2)
            (script := data / "files.lua").write_text(
                f'n = 0\nfunction request() n = n + 1; return wrk.format("GET", string.format('
                f'"/{data.name}/retinanet/train/img_%04d_of_{FILES}.jpeg", n % {FILES})) end'
            )

            def wrk(length, wrapper, script=script, size=size):
                command = [*wrapper, "wrk", "-t1", f"-c{IN_FLIGHT}", f"-d{min(length, 4)}", "-s", script, url]
                return size * int(re.search(r"(\d+) requests in", subprocess.check_output(command, text=True))[1])

            cli.env |= {"AWS_ACCESS_KEY_ID": "any", "AWS_SECRET_ACCESS_KEY": "unchecked", "AWS_ENDPOINT_URL": url}
            ways = {f"S3 GET of {title}, CPU-s per GB": "", "  with --no-scatter": "--no-scatter"}
            works = {what: training(cli, f"s3://{data.name}", flag) for what, flag in ways.items()}
            costs = medians(works | {"wrk": wrk}, epochs)
            for what, flag in ways.items():
                against(table, what, costs[what], costs["wrk"], "wrk's", None if flag else most)


def beside_s3dlio(table, cli, scratch, installed):
    def s3dlio(files, size, name):
        def work(rounds, wrapper):
            command = [*wrapper, sys.executable, "-c", S3DLIO, *map(str, (rounds, files, size)), name]
            return int(subprocess.check_output(command, env=cli.env | {"PYTHONPATH": str(installed)}).split()[-1])

        return work

    def generating(model, files):
        def work(rounds, wrapper):
            line = f"training datagen -m {model} -p dataset.num_files_train={rounds * files} -dd {server.new_prefix()}"
            return cli.start(line, wrapper=wrapper).finish().metrics["written_bytes"]

        return work

    def row(what, ours, theirs, long):
        costs = medians({"ours": ours, "s3dlio": theirs}, long)
        against(table, f"S3 {what}, CPU-s per GB", costs["ours"], costs["s3dlio"], "s3dlio's", 1)

    (scratch / "s3").mkdir()
    with contextlib.closing(objects.Server(scratch / "s3")) as server:
        cli.env |= server.env | {"AWS_REGION": "us-east-1", "AWS_CA_BUNDLE": str(server.ca)}
        cli.datagen(url := server.new_prefix(), "retinanet", 960, ranks=2)
        cli.env["AWS_ENDPOINT_URL"] = server.secure_endpoint
        row(
            "GET of 315 KiB, TLS", training(cli, url), s3dlio(960, 0, f"{url}/retinanet/train/img_%03d_of_960.jpeg"), 12
        )
        for title, endpoint in (("plain", server.endpoint), ("TLS", server.secure_endpoint)):
            cli.env["AWS_ENDPOINT_URL"] = endpoint
            row(f"PUT of 315 KiB, {title}", generating("retinanet", 100), s3dlio(100, 322_624, f"{url}/%d"), 16)
        row("PUT of 140 MiB, TLS", generating("unet3d", 1), s3dlio(1, 146_600_628, f"{url}/%d"), 6)
