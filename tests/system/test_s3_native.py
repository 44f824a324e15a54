"""Native GETs on a real S3 server: it sees obstore's requests, and obstore makes those that are not plain."""

import itertools
from urllib.parse import parse_qs, urlsplit

import obstore
import pytest
from support.datasets import SMALL
from support.gateway import Gateway
from support.objects import KEY

from feedbench.engine.io import HAS_C_ENGINE

FAST = "-p train.epochs=1 train.computation_time=0 metric.au=0 reader.batch_size=2 reader.transfer_size=32K"


@pytest.fixture
def gateway(cli, s3, needs):
    needs(HAS_C_ENGINE, "an installation that had a C compiler")
    made = Gateway(s3.endpoint)
    cli.env["AWS_ENDPOINT_URL"] = made.url
    yield made
    made.close()


def is_signed(request):
    return "X-Amz-Signature" in request.path


def asked(gateway):
    """Return each request for a data file so far, and forget them."""
    seen, gateway.seen = [each for each in gateway.seen if "img_" in each.path], []
    return sorted((each.method, urlsplit(each.path).path, each.headers.get("range", "")) for each in seen)


@pytest.mark.parametrize(("model", "engine"), [("unet3d", "http"), ("resnet50", "http"), ("dlrm", "http+obstore")])
def test_the_server_sees_the_same_requests(cli, s3, gateway, model, engine):
    cli.datagen(url := s3.new_prefix(), model, 4, *SMALL[model])
    seen = {}
    for flag in ("", "--io-engine python"):
        gateway.seen = []
        metrics = cli.run(f"training run -m {model} {flag} {FAST} reader.read_threads=1 -dd", url).metrics
        assert any(map(is_signed, gateway.seen)) == (not flag)
        seen[metrics["io_engine"]] = metrics["read_bytes"], metrics["read_requests"], metrics["retries"], asked(gateway)
    assert seen[engine] == seen["obstore"]


def test_discarded_bytes_are_disclosed_and_no_signed_url_is_kept(cli, s3, gateway):
    cli.datagen(url := s3.new_prefix(), "retinanet", 4)
    for flag in ("--no-scatter", ""):
        job = cli.run(f"training run -m retinanet {flag} {FAST} -dd", url)
        assert (job.metrics["io_engine"], job.metrics["scattered_reads"]) == ("http", not flag)
    assert "bytes discarded in the kernel" in cli.text(f"--batch training run -m retinanet {FAST} -dd", url).stdout
    queries = [parse_qs(urlsplit(each.path).query) for each in filter(is_signed, gateway.seen)]
    assert {query["X-Amz-Expires"][0] for query in queries} == {"900"}
    kept = b"".join(path.read_bytes() for path in cli.results.parent.rglob("*") if path.is_file())
    assert not any(word.encode() in kept for word in (KEY, *(query["X-Amz-Signature"][0] for query in queries)))


def test_a_store_that_refuses_signed_urls_is_read_by_obstore_without_a_retry(cli, s3, gateway):
    cli.datagen(url := s3.new_prefix(), "retinanet", 96, *SMALL["retinanet"])
    gateway.fault = lambda request: 403 if is_signed(request) else None
    job = cli.run(f"training run -m retinanet {FAST} reader.read_threads=1 -dd", url)
    figures = [job.metrics[name] for name in ("io_engine", "retries", "read_bytes", "scattered_reads")]
    assert (job.code, figures, 0 < gateway.faults < 10) == (0, ["obstore", 0, 96 * 10_000, False], True)


def test_a_url_that_has_expired_is_one_retry_and_the_native_path_goes_on(cli, s3, gateway):
    cli.datagen(url := s3.new_prefix(), "retinanet", 96, *SMALL["retinanet"])
    count = itertools.count()
    gateway.fault = lambda request: 403 if is_signed(request) and next(count) == 50 else None
    metrics = cli.run(f"training run -m retinanet {FAST} reader.read_threads=1 -dd", url).metrics
    assert (metrics["io_engine"], metrics["retries"], next(count)) == ("http+obstore", 1, 96)


def test_throttling_at_the_start_does_not_turn_the_native_path_off(cli, s3, gateway):
    cli.datagen(url := s3.new_prefix(), "retinanet", 8, *SMALL["retinanet"])
    faults = iter([503, "hang up"])
    gateway.fault = lambda request: next(faults, None) if is_signed(request) else None
    metrics = cli.run(f"training run -m retinanet {FAST} reader.read_threads=0 reader.batch_size=1 -dd", url).metrics
    assert (metrics["io_engine"], metrics["retries"], sum(map(is_signed, gateway.seen))) == ("http+obstore", 2, 8)


def test_tls_stays_with_obstore(cli, s3):
    cli.datagen(url := s3.new_prefix(), "retinanet", 4)
    cli.env |= {"AWS_ENDPOINT_URL": s3.secure_endpoint, "AWS_CA_BUNDLE": str(s3.ca)}
    metrics = cli.run(f"training run -m retinanet {FAST} -dd", url).metrics
    assert (metrics["io_engine"], metrics["scattered_reads"], metrics["retries"]) == ("obstore", False, 0)


@pytest.mark.parametrize(("kept", "words"), [(None, "is missing"), (4000, "is short: it has 4,000 of 10,000 bytes")])
def test_a_bad_object_is_named(cli, s3, kept, words):
    cli.datagen(url := s3.new_prefix(), "retinanet", 96, *SMALL["retinanet"])
    key = next(key for key in s3.keys(url) if "img_50_" in key)
    obstore.put(s3.store, key, bytes(kept)) if kept else obstore.delete(s3.store, key)
    job = cli.run(f"training run -m retinanet {FAST} -dd", url)
    assert (job.code, f"{key} {words}" in job.result["message"]) == (1, True), job.result["message"]
