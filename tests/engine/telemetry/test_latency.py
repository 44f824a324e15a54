import pytest

from feedbench.engine.telemetry import latency


def test_percentiles():
    found = latency.percentiles({8 * 10: 98, 8 * 20: 2})
    assert (found["p90"], found["p99"]) == (pytest.approx(1024e-9, rel=0.05), pytest.approx(2**20 / 1e9, rel=0.05))
    assert latency.percentiles({}) is None


def test_merged_buckets_of_an_old_journal_are_read_at_their_middle():
    assert latency.percentiles({80: 1}, width=4)["p99"] == pytest.approx(2 ** (82 / 8) / 1e9)
