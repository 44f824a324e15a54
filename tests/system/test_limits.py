"""The conclusion names the limit that the storage was built to have."""

import pytest
from support import cluster as clusters
from support.beds import capped_disk, ceph, known_limits, reading_jobs, using
from support.cli import Cli
from support.storage import fuse_available

pytestmark = pytest.mark.beds

FLAT_OUT = "-m retinanet --flat-out --duration 3 -p reader.batch_size=1 reader.prefetch_size=32"


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("limits")
    Cli(scratch).datagen(scratch / "data", "retinanet", 96)
    return scratch / "data"


@pytest.mark.parametrize(
    ("built", "sizes", "limit"),
    [
        ({"bandwidth": 20e6}, "32K,4M", "storage-bandwidth"),
        ({"bandwidth": 20e6}, "4M", "storage"),
        ({"read_latency": 0.05}, "4M", "requests-in-flight"),
    ],
)
def test_a_sweep_names_what_its_runs_tell_apart_and_one_run_does_not(cli, whole_files, mount, built, sizes, limit):
    vary = f"--vary reader.read_threads=4,12 --vary reader.transfer_size={sizes}"
    job = cli.run(f"training sweep {FLAT_OUT} {vary} -dd", mount(whole_files, **built).path)
    assert job.result["conclusion"]["limit"] == limit, job.result["conclusion"]
    alone = job.result["runs"][0]["conclusion"]
    assert (alone["limit"], "cannot tell" in alone["text"]) == ("storage", True)


def test_a_disk_that_is_capped_by_requests(cli, needs):
    needs(capped_disk.available(), capped_disk.NEEDS)
    result = known_limits.capped_disk(cli, iops=known_limits.IOPS).result
    assert (result["conclusion"]["limit"], known_limits.sides(result)) == ("storage-iops", {"storage"}), result[
        "message"
    ]
    rates = [rate for name, rate in result["metrics"].items() if name.endswith("read_bytes_per_s")]
    assert result["metrics"]["read_bytes_per_s"] == max(filter(None, rates))


def test_a_file_system_whose_client_fills_the_cpu(cli, tmp_path, needs):
    needs(fuse_available(), "FUSE")
    result = known_limits.full_cpu(cli, tmp_path).result
    assert (result["conclusion"]["limit"], known_limits.sides(result)) == ("client-cpu", {"client"}), result[
        "conclusion"
    ]


def test_a_slow_endpoint_is_named(cli, s3):
    job, slow = known_limits.slow_endpoint(cli, s3)
    assert (job.result["conclusion"]["limit"], known_limits.sides(job.result)) == ("slow-endpoint", {"storage"})
    assert slow in job.result["conclusion"]["text"]


def test_a_frozen_server_is_an_outage_with_its_time_and_length(cli, needs):
    needs(ceph.available(), ceph.NEEDS)
    job, frozen_unix_s = known_limits.frozen_server(cli, "cephfs")
    assert (job.code in (3, 5), job.result["conclusion"]["limit"]) == (True, "outage")
    outage = max(job.metrics["outages"], key=lambda each: each["duration_s"])
    assert outage["start_unix_s"] == pytest.approx(frozen_unix_s, abs=1.5)
    assert outage["duration_s"] == pytest.approx(known_limits.FROZEN_S, abs=2)


def test_direct_io_that_is_cached_all_the_same_is_not_taken_on_trust(cli, needs):
    needs(capped_disk.available(), capped_disk.NEEDS)
    with using.started("disk", mount_options="data=journal") as disk:
        data = reading_jobs.data_on(disk, using.on(disk, cli))
        line = "training run -m retinanet --o-direct --duration 3 -p metric.au=0.1 reader.batch_size=2 -dd"
        cached, before = cli.run(line, data, "--no-drop-caches"), disk.served_bytes()
        cold = cli.run(line, data)
        assert disk.served_bytes() - before >= 0.9 * cold.metrics["read_bytes"]
    assert (cached.code, cached.metrics["page_cache_percent"] > 80) == (5, True)
    assert (cold.code, cold.metrics["cold_by"]) == (0, "evict")


def test_slow_opens(cli, whole_files, mount):
    job = cli.run(f"training run {FLAT_OUT} -dd", mount(whole_files, latency=0.1).path)
    assert job.result["conclusion"]["limit"] == "slow-opens"


def test_reads_from_memory_decide_nothing(cli, whole_files):
    job = cli.run(f"training run --no-drop-caches {FLAT_OUT} -dd", whole_files)
    assert (job.code, job.result["conclusion"]["limit"], "memory" in job.result["message"]) == (5, None, True)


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
