"""By default, and without root, what feedbench says it read is what a real server says it sent."""

import pytest
from support.beds import reading_jobs, using
from support.cli import Cli

pytestmark = pytest.mark.beds

COLD_BY = {"cephfs": "direct", "radosgw": None, "nfs": "evict", "disk": "evict"}
# These are made of training runs and take long. `make bench-verdicts` has them on every bed.
SEQUENCES = ("search", "sweep", "qualify")


@pytest.fixture(scope="module", params=using.BEDS)
def bed(request, tmp_path_factory, needs):
    needs(using.BEDS[request.param].available(), using.BEDS[request.param].NEEDS)
    with using.started(request.param) as started:
        started.cold_by = COLD_BY[request.param]
        started.data = reading_jobs.data_on(started, using.on(started, Cli(tmp_path_factory.mktemp("bed"))))
        yield started


@pytest.mark.parametrize("name", [name for name in reading_jobs.JOBS if name not in SEQUENCES])
def test_the_server_sent_what_was_read(bed, cli, name):
    if not reading_jobs.can_run(bed, name):
        pytest.skip("this job does not read object storage")
    job, read, served = reading_jobs.run(bed, using.on(bed, cli), name, bed.data)
    if name == "modelload" and bed.cold_by == "direct":
        # Its methods are meant to use the page cache, and ceph-fuse's own cache holds all of so small a model.
        assert (served < 0.9 * read, job.result["status"]) == (True, "inconclusive")
        return
    assert served >= 0.9 * read > 5e6, job.result
    assert not {caveat["kind"] for caveat in job.result["caveats"]} & {"page-cache", "maybe-cached"}, job.result
    if name in ("training", "torch") and not bed.cold_by:
        assert (job.metrics["io_engine"], job.metrics["retries"]) == ("http", 0)
    # A replay's reads of one block overlap, and would share its pages.
    assert job.metrics["cold_by"] == ("direct" if name == "replay" and bed.cold_by else bed.cold_by)


def test_a_run_passes_only_if_the_server_sent_its_bytes(bed, cli):
    line = "training run -m retinanet --no-drop-caches --duration 6 -p train.computation_time=0.3 metric.au=0.1 -dd"
    before = bed.served_bytes()
    job = using.on(bed, cli).run(line, bed.data)
    sent = bed.served_bytes() - before >= 0.8 * job.metrics["read_bytes"]
    # Only an S3 client has no cache.
    assert (sent, job.code, job.metrics["cold_by"]) == ((False, 5, None) if bed.cold_by else (True, 0, None))
    assert ("--no-drop-caches" in job.result["message"], job.result["conclusion"]["limit"]) == (
        (False, "none") if sent else (True, None)
    )
