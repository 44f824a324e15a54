"""`name_limit` on the figures that storage of known build would give."""

import pytest

from feedbench.engine.diagnosis.limit import name_limit
from feedbench.engine.telemetry.evidence import Evidence, FullLink, HostCpu, Laggard, Outage
from feedbench.workloads.units import KIB, MIB

# Requests in flight and their size, as a qualification tries them.
DEPTHS = [(depth, 315 * KIB) for depth in (2, 8, 32)]
SIZES = [(32, 32 * KIB), (8, 4 * MIB)]


def run(depth, size, iops=1e9, bandwidth=1e12, latency_s=1e-4, cut_to=1 << 30, **more):
    per_s = min(iops / -(-size // cut_to), bandwidth / size, depth / latency_s)
    usual = {"seconds": 5, "in_flight": depth, "passed_on": "split", "median_request_s": depth / per_s}
    return Evidence(bytes_per_s=per_s * size, read_bytes_per_s=per_s * size, requests_per_s=per_s, **usual | more)


@pytest.mark.parametrize(
    ("built", "tried", "limit"),
    [
        ({"iops": 100}, DEPTHS + SIZES, "storage-iops"),
        ({"iops": 100, "cut_to": 256 * KIB}, DEPTHS + SIZES, "storage-iops"),
        ({"bandwidth": 40e6}, DEPTHS + SIZES, "storage-bandwidth"),
        ({"latency_s": 0.05}, DEPTHS + SIZES, "requests-in-flight"),
        # One request size cannot tell the first two apart.
        ({"iops": 100}, DEPTHS, "storage"),
        ({"bandwidth": 40e6}, DEPTHS, "storage"),
        ({"bandwidth": 40e6}, DEPTHS[:1], "storage"),
        # Nor can several, if the page cache merged the requests.
        ({"bandwidth": 40e6, "passed_on": "merged"}, DEPTHS + SIZES, "storage"),
        ({"bandwidth": 40e6, "doubtful": True}, DEPTHS + SIZES, None),
        ({"bandwidth": 40e6, "cpu": HostCpu(host="a", cpus=2, ranks_share=0.9)}, DEPTHS + SIZES, "client-cpu"),
    ],
)
def test_a_limit_is_named_only_by_the_experiments_that_tell_it_apart(built, tried, limit):
    assert name_limit([run(*each, **built) for each in tried]).limit == limit


@pytest.mark.parametrize(
    ("seen", "limit", "words"),
    [
        ({"target_share": 1.1}, "none", "kept up"),
        ({"target_share": 1.1, "doubtful": True}, None, "inconclusive"),
        ({"target_share": 1.1, "outages": [Outage(start_s=65, start_unix_s=0.5, duration_s=6)]}, "outage", "6 s"),
        ({"laggard": Laggard(ranks=[2], endpoints=["http://c"])}, "slow-endpoint", "http://c"),
        ({"laggard": Laggard(ranks=[2], hosts=["n2"])}, "slow-host", "n2"),
        ({"laggard": Laggard(ranks=[2], hosts=["n2"], endpoints=["http://c"])}, None, "Cannot tell"),
        ({"full_links": [FullLink("n1", "eth0", 1e9, 95, 90)]}, "network", "link"),
        ({"paces_itself": True, "request_cpu_share": 2}, None, "own pauses"),
        ({"target_share": 0.5, "doubtful": True, "through_node_cache": True}, None, "node-local"),
        ({"opens_share": 0.8, "median_open_s": 0.1}, "slow-opens", "metadata"),
        # A FUSE daemon fills the host that the ranks leave idle.
        ({"cpu": HostCpu(host="a", cpus=2, ranks_share=0.1, helpers_share=0.85, busy_share=1)}, "client-cpu", "CPU"),
        # Other programs fill it, and the requests wait for the storage and not for a CPU.
        ({"cpu": HostCpu(host="a", cpus=2, ranks_share=0.05, helpers_share=0, busy_share=1)}, "storage", "cannot"),
        ({"on_fuse": True, "cpu": HostCpu(host="a", cpus=64, ranks_share=0, helpers_share=1 / 64)}, None, "FUSE"),
    ],
)
def test_what_one_run_shows(seen, limit, words):
    found = name_limit([run(8, MIB, bandwidth=40e6, **seen)])
    assert (found.limit, words in found.text) == (limit, True)


@pytest.mark.parametrize(("later_bandwidth", "limit"), [(42e6, "storage-bandwidth"), (62e6, None)])
def test_a_bandwidth_that_a_later_load_beats_is_taken_back(later_bandwidth, limit):
    experiments = [run(*each, bandwidth=40e6) for each in DEPTHS + SIZES]
    assert name_limit(experiments, [run(4, 4 * MIB, bandwidth=later_bandwidth)]).limit == limit


@pytest.mark.parametrize(("other", "limit"), [({"target_share": 0.5}, "storage"), ({"doubtful": True}, None)])
def test_the_storage_has_kept_up_only_if_it_did_in_every_run(other, limit):
    runs = [run(8, MIB, bandwidth=1e9, target_share=1.1), run(16, MIB, bandwidth=0.95e9, **other)]
    assert name_limit(runs).limit == limit
