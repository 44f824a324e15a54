"""Object stores as sites have them: throttling, many endpoints, proxies, profiles and self-signed certificates."""

import itertools
import os
import signal
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.cli import Cli
from support.datasets import SMALL
from support.gateway import Gateway
from support.objects import BUCKET, KEY, SECRET
from support.ports import free_ports

URL = f"s3://{BUCKET}/trouble"
RUN = f"training run -m retinanet -dd {URL} -p reader.batch_size=4 reader.read_threads=1 train.epochs=1 metric.au=0"
QUICK = f"{RUN} train.computation_time=0"


@pytest.fixture(scope="module")
def dataset(s3_server, tmp_path_factory):
    if s3_server:
        cli = Cli(tmp_path_factory.mktemp("objects"))
        cli.env |= s3_server.env
        cli.datagen(URL, "retinanet", 96, *SMALL["retinanet"])


@pytest.fixture
def gateways(cli, s3, dataset):
    made = [Gateway(s3.endpoint) for _ in range(2)]
    cli.env["AWS_ENDPOINT_URL"] = made[0].url
    yield made
    for gateway in made:
        gateway.close()


@pytest.fixture
def gateway(gateways):
    return gateways[0]


def reads_a_file(request):
    return request.method == "GET" and "img_" in request.path


def caveats(job):
    return {caveat["kind"]: caveat["text"] for caveat in job.result["caveats"]}


def test_a_minute_of_throttling_is_ridden_out_shown_and_counted(cli, gateway):
    began = []

    def throttle(request):
        began.extend([time.monotonic()] * reads_a_file(request))
        return 503 if began[40:] and reads_a_file(request) and time.monotonic() < began[40] + 60 else None

    gateway.fault = throttle
    job = cli.run(QUICK)
    assert (job.code, job.metrics["read_bytes"], job.metrics["retries"]) == (0, 96 * 10_000, gateway.faults)
    assert "retries" in caveats(job)
    assert any(0 < (event["totals"]["retries"] or 0) < gateway.faults for event in job.all("progress"))
    (alarm,) = job.alarms()
    assert ("sent again" in alarm["summary"], "prefetch_window" in alarm["advice"]) == (True, True)


def test_each_passing_fault_costs_one_retry(cli, gateway):
    faults = iter(["silence", "hang up", "cut short", 500, 502, 504, 429])
    gateway.fault = lambda request: next(faults, None) if reads_a_file(request) else None
    job = cli.run(QUICK)
    assert (job.code, job.metrics["read_bytes"], job.metrics["retries"]) == (0, 96 * 10_000, 7), job.result


def test_a_throttling_server_does_not_get_the_advice_to_add_readers(cli, gateway):
    turns = itertools.cycle([503, 503, None])
    gateway.fault = lambda request: next(turns) if reads_a_file(request) else None
    job = cli.run(f"{RUN} metric.au=0.9 train.computation_time=0.01 train.total_training_steps=8")
    # It may clear and be raised again.
    advice = [found["advice"] for found in job.result["findings"] if found["kind"] == "storage-bound"]
    assert {("read_threads" in text, "prefetch_window" in text) for text in advice} == {(False, True)}


def test_a_rank_that_is_stopped_with_requests_out_is_not_blamed_on_the_server(cli, gateway):
    cli.hurry()
    gateway.fault = lambda request: "slow" if reads_a_file(request) else None
    job = cli.start(f"{QUICK} train.epochs=1000")
    os.kill(job.stepping(1)["ranks"][0]["pid"], signal.SIGSTOP)
    finding = job.until("finding", lambda event: event["severity"] == "critical")
    assert (finding["kind"], "kill -CONT" in finding["advice"]) == ("straggler", True)


def test_checkpoints_go_up_in_dlios_parts_and_survive_throttling(cli, gateway):
    faults = iter([503, 503])
    gateway.fault = lambda request: next(faults, "slow") if "partNumber" in request.path else None
    model = "model.num_layers=1 model.transformer.hidden_size=512 checkpoint.time_between_checkpoints=0"
    job = cli.run(f"checkpointing run -m llama3-8b -np 1 -ncw 1 -ncr 0 -cf {URL}-parts -p {model}")
    parts = gateway.requests("PUT", "partNumber")
    assert (job.code, max(part.size for part in parts)) == (0, 32 << 20), job.result
    assert 4 < max(part.at_once for part in parts) <= 16
    # obstore does not tell of the parts that it sent again, so a count of 0 would be a guess.
    assert job.metrics["retries"] is None


def test_ranks_are_spread_over_the_endpoints(cli, gateways):
    cli.env["S3_ENDPOINT_URIS"] = ", ".join(gateway.url for gateway in gateways)
    cli.env["AWS_ENDPOINT_URL_S3"] = gateways[0].url
    job = cli.run(f"{QUICK} -na 3")
    assert (job.code, job.metrics["retries"], "retries" in caveats(job)) == (0, 0, False)
    assert [len(gateway.requests("GET")) for gateway in gateways] == [64, 32]
    cli.env["S3_ENDPOINT_URIS"] += f",{(dead := f'http://127.0.0.1:{free_ports(1)[0]}')}"
    assert f"{dead} cannot be reached" in cli.run(f"{QUICK} -na 3").result["message"]


def test_a_proxy_is_a_caveat_unless_no_proxy_exempts_the_server(cli, gateways):
    _, proxy = gateways
    cli.env |= {"http_proxy": proxy.url.replace("//", "//user:hush-hush@"), "no_proxy": "", "NO_PROXY": ""}
    job = cli.run(QUICK)
    assert (proxy.url.removeprefix("http://") in caveats(job)["proxy"], len(proxy.requests("GET"))) == (True, 96)
    assert job.metrics["io_engine"] == "obstore"
    assert not any(b"hush-hush" in path.read_bytes() for path in job.run_dir.iterdir())
    cli.env["no_proxy"] = "example.org, 127.0.0.0/8"
    assert ("proxy" in caveats(cli.run(QUICK)), len(proxy.requests("GET"))) == (False, 96)


@pytest.mark.parametrize(("bucket", "host"), [("plain", "plain.s3"), ("with.dots", "s3")])
def test_a_bucket_with_dots_stays_out_of_the_host_name(cli, gateway, bucket, host):
    # The gateway, as a proxy, refuses to connect anywhere, so nothing leaves this host.
    cli.env |= {"AWS_ENDPOINT_URL": "", "https_proxy": gateway.url, "no_proxy": "", "NO_PROXY": ""}
    assert "proxy refuses" in cli.run(f"training run -m retinanet -dd s3://{bucket}/x").result["message"]
    assert {request.path for request in gateway.seen} == {f"{host}.us-east-1.amazonaws.com:443"}


def test_a_profile_and_every_aws_variable_reach_the_ranks(cli, gateway, tmp_path):
    (tmp_path / "config").write_text(f"[profile lab]\nregion = eu-north-1\nendpoint_url = {gateway.url}\n")
    (tmp_path / "keys").write_text(f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n")
    cli.env = {name: value for name, value in cli.env.items() if not name.startswith("AWS_")}
    cli.env |= {"AWS_PROFILE": "lab", "AWS_REQUEST_PAYER": "true", "AWS_CONFIG_FILE": str(tmp_path / "config")}
    cli.env["AWS_SHARED_CREDENTIALS_FILE"] = str(tmp_path / "keys")
    assert cli.run(f"{QUICK} --io-engine python").code == 0
    headers = gateway.requests("GET")[-1].headers
    assert ("/eu-north-1/" in headers["authorization"], headers["x-amz-request-payer"]) == (True, "requester")
    assert cli.run(QUICK).code == 0
    last = gateway.requests("GET")[-1]
    assert all(word in f"{last.path} {last.headers}" for word in ("eu-north-1", "x-amz-request-payer"))


def test_obstores_threads_are_bounded(cli, gateway):
    job = cli.start(f"{RUN} train.epochs=1000")
    rank = job.stepping()["ranks"][0]["pid"]
    names = subprocess.check_output(f"cat /proc/{rank}/task/*/comm", shell=True, text=True).split()
    assert 2 <= sum(name.startswith("tokio") for name in names) <= 8


def test_a_self_signed_certificate_is_named(cli, tmp_path):
    new = "openssl req -x509 -days 2 -nodes -newkey rsa:2048 -subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{new} -keyout key -out pem".split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem", tmp_path / "key")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cli.env |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_CA_BUNDLE": str(tmp_path / "pem")}
        cli.env["AWS_ENDPOINT_URL"] = f"https://127.0.0.1:{server.server_port}"
        message = cli.run(QUICK).result["message"]
        server.shutdown()
    assert ("CA:TRUE" in message, "--no-verify-ssl" in message) == (True, True), message


def test_no_verify_ssl_works_and_is_a_caveat(cli, s3, dataset):
    cli.env["AWS_ENDPOINT_URL"] = s3.secure_endpoint
    job = cli.run(f"{QUICK} --no-verify-ssl")
    assert (job.code, "unverified-tls" in caveats(job)) == (0, True)


def test_the_official_command_comes_with_its_settings(cli, gateway):
    result = cli.run(f"training configview -m retinanet -dd {URL}-official").result
    assert " object " in result["official_command"]
    assert "--data-dir trouble-official" in result["official_command"]
    assert result["official_settings"].items() >= {"BUCKET": BUCKET, "AWS_ENDPOINT_URL": gateway.url}.items()


def test_a_store_without_bulk_delete_and_no_rank_loads_botocore(cli, gateway, s3):
    gateway.fault = lambda request: 501 if request.method == "POST" else None
    cli.datagen(s3.new_prefix(), "retinanet", 2, *SMALL["retinanet"])
    assert len(gateway.requests("DELETE", "manifest")) == 1
    cli.env["PYTHONPROFILEIMPORTTIME"] = "1"
    printed = (cli.run(QUICK).run_dir / "output.log").read_text()
    assert ("obstore" in printed, "botocore" in printed) == (True, False)
