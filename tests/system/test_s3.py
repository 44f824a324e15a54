"""Object storage, against a real server."""

import contextlib
import io
import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import obstore
import pytest
from support import cluster as clusters
from support.datasets import SMALL, foreign
from support.objects import BUCKET, KEY, SECRET
from support.ports import free_ports
from support.waiting import wait_for

RUN = "training run -p train.epochs=1 train.computation_time=0 metric.au=0 reader.batch_size=2"


@pytest.fixture
def url():
    return f"s3://{BUCKET}/{os.urandom(4).hex()} é"


def key_of(url):
    return url.split("/", 3)[3]


@pytest.mark.parametrize("model", ["retinanet", "unet3d", "resnet50", "dlrm"])
def test_each_format_is_generated_verified_and_read(cli, s3, url, tmp_path, model):
    written = cli.datagen(url, model, 8, *SMALL[model], ranks=2).metrics["written_bytes"]
    assert cli.run(f"training verify -m {model} -dd", url).metrics["read_bytes"] == written
    cli.datagen(tmp_path / "d", model, 8, *SMALL[model])
    jobs = [cli.run(f"{RUN} -m {model} -na 2 -dd", place) for place in (url, tmp_path / "d")]
    assert (jobs[0].code, jobs[0].metrics["read_bytes"]) == (0, jobs[1].metrics["read_bytes"])
    stored = b"".join(path.read_bytes() for path in cli.results.rglob("*") if path.is_file())
    assert (SECRET.encode() in stored, KEY.encode() in stored) == (False, False)


def test_a_multipart_object_opens_and_damage_is_named_and_mended(cli, s3, url):
    size = ["dataset.record_length_bytes=20e6", "dataset.record_length_bytes_stdev=0"]
    cli.datagen(url, "unet3d", 4, *size)
    name = f"{key_of(url)}/unet3d/train/img_%d_of_4.npz"
    whole = bytes(obstore.get(s3.store, name % 1).bytes())
    assert np.load(io.BytesIO(whole))["x"].size > 19e6
    obstore.put(s3.store, name % 1, whole[: 8 << 20])
    assert "img_1_of_4.npz is short" in cli.run(f"{RUN} -m unet3d -dd", url).result["message"]
    obstore.delete(s3.store, name % 2)
    obstore.put(s3.store, name % 3, b"")
    problems = cli.run("training verify -m unet3d -dd", url).metrics["problems"]
    assert [problem.split(" is ")[1][:5] for problem in problems] == ["short", "missi", "empty"]
    assert cli.datagen(url, "unet3d", 4, *size).metrics["files"] == 3


def test_another_tools_dataset_is_read_and_never_overwritten(cli, s3, url, tmp_path):
    paths = foreign(tmp_path, "jpeg", 12, subfolders=3)
    for path in paths:
        obstore.put(s3.store, f"{key_of(url)}/retinanet/{path.relative_to(tmp_path)}", path)
    assert cli.run(f"{RUN} -m retinanet -dd", url).metrics["read_bytes"] == sum(path.stat().st_size for path in paths)
    assert "did not write" in cli.run("training datagen -m retinanet -dd", url).result["message"]


def test_checkpoints_over_tls_with_a_private_ca(cli, s3, url):
    line = "checkpointing run -m llama3-8b -np 2 -ncw 2 -ncr 2 -p model.num_layers=1 model.transformer.hidden_size=64"
    line += " checkpoint.time_between_checkpoints=0 -cf"
    cli.env["AWS_ENDPOINT_URL"] = s3.secure_endpoint
    assert "is not trusted" in cli.run(line, url).result["message"]
    cli.env["AWS_CA_BUNDLE"] = str(s3.ca)
    for _ in range(2):
        metrics = cli.run(line, url).metrics
        assert metrics["written_bytes"] == metrics["read_bytes"] == 2 * metrics["checkpoint_bytes"]


def test_a_stopped_upload_is_aborted(cli, s3, url):
    job = cli.start("training datagen -m dlrm -np 2 -p dataset.num_files_train=2 -dd", url)
    wait_for(lambda: len(s3.unfinished_uploads()) == 2, "both uploads to begin")
    job.process.send_signal(signal.SIGINT)
    assert (job.finish().code, s3.unfinished_uploads()) == (130, [])
    assert "unfinished" in cli.run(f"{RUN} -m dlrm -dd", url).result["message"]


class Throttling(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(503, "Service Unavailable", "SlowDown")

    def log_message(self, *_):
        pass


class SlowPuts(BaseHTTPRequestHandler):
    """An empty bucket that takes 300 ms over each PUT, and keeps nothing."""

    def answer(self, code, body=b""):
        self.send_response(code)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.answer(*((200, b"<ListBucketResult/>") if "list-type" in self.path else (404,)))

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(0.3)
        self.answer(200)

    def do_DELETE(self):
        self.answer(204)

    def log_message(self, *_):
        pass


def test_write_latency_holds_the_put(cli):
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowPuts) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        cli.env |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": endpoint}
        metrics = cli.datagen("s3://slow/d", "retinanet", 4).metrics
        server.shutdown()
    assert (metrics["write_requests"], metrics["write_latency_s"]["p50"] > 0.28) == (4, True)


def test_each_trouble_has_its_own_message(cli, s3, url):
    def message(place=url, **variables):
        before, cli.env = cli.env, cli.env | variables
        job, cli.env = cli.run(f"{RUN} -m retinanet -dd", place), before
        assert (job.code, SECRET in job.stderr) == (2, False)
        return job.result["message"]

    assert "There is no dataset" in message()
    assert "bucket does not exist" in message("s3://absent/x")
    assert "rejects the key" in message(AWS_SECRET_ACCESS_KEY="wrong")
    assert "needs AWS_ACCESS_KEY_ID" in message(AWS_ACCESS_KEY_ID="")
    assert "must look like" in message(AWS_ENDPOINT_URL=f"http://{KEY}:{SECRET}@127.0.0.1")
    assert "cannot be reached" in message(AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_ports(1)[0]}")
    with ThreadingHTTPServer(("127.0.0.1", 0), Throttling) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert "is throttling" in message(AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


def test_keys_reach_other_hosts_but_no_command_line_or_launcher(cli, s3, url, needs):
    needs(clusters.available(), "root, iproute2 and an OpenSSH server, for hosts made of namespaces")
    cli.datagen(url, "retinanet", 40, *SMALL["retinanet"])
    with contextlib.closing(clusters.Cluster()) as cluster:
        for name in ("n1", "n2"):
            cluster.forward(name, int(s3.endpoint.rpartition(":")[2]))
        cli.wrapper = cluster.inside("head")
        job = cli.start(f"{RUN} train.epochs=10000 -m retinanet -s n1 n2 -dd", url)
        job.stepping()
        started = [*cli.processes("mpiexec"), *cluster.processes("n2", "feedbench.")]
        assert len(started) >= 4
        assert not [process for process in started if SECRET in f"{process.cmdline()} {process.environ()}"]
        cli.run("stop")
