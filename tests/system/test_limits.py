"""The conclusion names the limit that the storage was built to have."""

import pytest
from support import cluster as clusters
from support.cli import Cli

pytestmark = pytest.mark.alone

FLAT_OUT = "-m retinanet --flat-out --duration 3 -p reader.batch_size=1 reader.prefetch_size=32"


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("limits")
    Cli(scratch).datagen(scratch / "data", "retinanet", 96)
    return scratch / "data"


@pytest.mark.parametrize(
    ("built", "limit"), [({"bandwidth": 20e6}, "storage-bandwidth"), ({"read_latency": 0.05}, "requests-in-flight")]
)
def test_a_sweep_tells_bandwidth_from_too_few_requests_and_one_run_does_not(cli, whole_files, mount, built, limit):
    job = cli.run(f"training sweep {FLAT_OUT} --vary reader.read_threads=4,12 -dd", mount(whole_files, **built).path)
    assert job.result["conclusion"]["limit"] == limit
    alone = job.result["runs"][0]["conclusion"]
    assert (alone["limit"], "cannot tell" in alone["text"]) == ("storage", True)


def test_slow_opens(cli, whole_files, mount):
    job = cli.run(f"training run {FLAT_OUT} -dd", mount(whole_files, latency=0.1).path)
    assert job.result["conclusion"]["limit"] == "slow-opens"


def test_reads_from_memory_decide_nothing(cli, whole_files):
    conclusion = cli.run(f"training run {FLAT_OUT} -dd", whole_files).result["conclusion"]
    assert (conclusion["limit"], "memory" in conclusion["text"]) == (None, True)


def test_a_shaped_link(cli, s3, needs):
    needs(clusters.available(), "root, sshd and iproute2")
    cli.datagen(folder := s3.new_prefix(), "retinanet", 96)
    hosts = clusters.Cluster()
    try:
        hosts.forward("n1", int(s3.env["AWS_ENDPOINT_URL"].rpartition(":")[2]))
        # The queue holds all that is in flight. A shorter one drops packets, and then TCP's time-outs are the limit.
        hosts.run("n1", "ip link set lo mtu 9000; tc qdisc add dev lo root tbf rate 80mbit burst 256kb limit 32mb")
        cli.wrapper = hosts.inside("n1")
        job = cli.run(f"training run {FLAT_OUT} --duration 10 -dd", folder)
    finally:
        hosts.close()
    assert job.result["conclusion"]["limit"] == "network", job.result
    assert [(link["name"], link["speed_bytes_per_s"]) for link in job.metrics["hosts"][0]["links"]] == [("lo", 1e7)]
