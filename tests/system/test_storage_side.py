"""What the storage saw, by its own account."""

import os
import time
from collections import Counter

import pytest
from support.cli import files_param
from support.datasets import SMALL, sparse_dlrm
from support.waiting import wait_for

FAST = "-p train.computation_time=0 metric.au=0"


def test_each_file_once_an_epoch_and_reported_bytes_are_served_bytes(cli, data, mount):
    storage = mount(data)
    job = cli.run(f"training run -m retinanet -na 3 {FAST} train.epochs=2 {files_param(1003)} -dd", storage.path)
    assert (job.code, job.metrics["steps"]) == (0, 2 * 13)
    opened = [call.name for call in storage.calls("open")]
    first, second = opened[: 13 * 24 * 3], opened[13 * 24 * 3 :]
    assert len(set(first)) == len(set(second)) == len(second) == 13 * 24 * 3
    assert set(first) != set(second)
    assert max(opened) < "img_1003"
    assert job.metrics["read_bytes"] == sum(call.size for call in storage.calls("read"))
    assert not storage.calls("list")


@pytest.mark.parametrize(("model", "ranks", "files"), [("dlrm", 3, 7), ("resnet50", 5, 3), ("dlrm", 4, 1)])
@pytest.mark.parametrize("direct", [False, True])
def test_awkward_remainders_finish_and_no_row_is_read_twice(cli, tmp_path, mount, model, ranks, files, direct):
    cli.datagen(tmp_path / "d", model, files, *SMALL[model])
    storage = mount(tmp_path / "d")
    settings = f"{FAST} train.epochs=1 reader.batch_size=7 reader.transfer_size=16K reader.odirect={direct}"
    job = cli.run(f"training run -m {model} -na {ranks} {settings} -dd", storage.path)
    assert (job.code, job.metrics["steps"]) == (0, files * 100 // 7 // ranks)
    reads = storage.calls("read")
    assert job.metrics["read_bytes"] == sum(call.size for call in reads)
    for path in (tmp_path / "d" / model / "train").iterdir():
        content = path.read_bytes()
        # Each rank that shares a file needs its footer, and a direct read of that starts on a block.
        rows_end = len(content) - (8 + int.from_bytes(content[-8:-4], "little") if model == "dlrm" else 0)
        rows_end -= rows_end % 4096
        seen = Counter(
            at for c in reads if c.name == path.name for at in range(c.offset, min(c.offset + c.size, rows_end))
        )
        assert max(seen.values(), default=1) == 1


@pytest.mark.parametrize("model", ["unet3d", "resnet50", "dlrm"])
def test_going_round_the_clients_cache_changes_no_request(cli, tmp_path, mount, model):
    cli.datagen(tmp_path / "d", model, 6, *SMALL[model])
    seen = {}
    for flag in ("", "--no-drop-caches"):
        storage = mount(tmp_path / "d")
        settings = f"{FAST} train.epochs=1 reader.batch_size=2 reader.transfer_size=10000"
        job = cli.run(f"training run -m {model} {flag} {settings} -dd", storage.path)
        (direct,) = {bool(call.offset & os.O_DIRECT) for call in storage.calls("open")}
        seen[direct] = sorted(call[1:] for call in storage.calls("read"))
        assert (job.metrics["cold_by"], "direct I/O" in job.stderr) == (("direct", True) if direct else (None, False))
    assert seen[True] == seen[False]


def test_known_latency_gives_the_au_that_arithmetic_predicts(cli, data_in_memory, mount):
    """Two readers take 2 x 0.15 s for a batch each. So two steps of 0.03 s come every 0.3 s."""
    storage = mount(data_in_memory, latency=0.15)
    settings = "reader.read_threads=2 reader.batch_size=2 train.computation_time=0.03 train.total_training_steps=41"
    job = cli.run(f"training run -m retinanet -na 2 -p {settings} train.epochs=1 -dd", storage.path)
    assert (job.code, job.result["status"]) == (3, "below-threshold")
    assert job.metrics["nominal_au_percent"] == pytest.approx(20, rel=0.08)
    assert job.metrics["samples_per_s"] == pytest.approx(2 * 4 / 0.3, rel=0.08)
    assert job.metrics["read_latency_s"]["p50"] == pytest.approx(0.15, rel=0.15)
    assert all(rank["io_wait_s"] > 3 * rank["compute_s"] for rank in job.metrics["ranks"])


@pytest.mark.parametrize(("direct", "in_flight"), [("false", 2), ("true", 2 * 3)])
def test_requests_in_flight(cli, data, mount, direct, in_flight):
    storage = mount(data)
    storage.mark("hold")
    settings = f"reader.read_threads=2 reader.odirect={direct} storage.storage_options.prefetch_window=3"
    job = cli.start(f"training run -m retinanet -p {settings} -dd", storage.path)
    wait_for(lambda: len(storage.calls("open")) >= in_flight, "the readers to fill up")
    full_at = time.time()
    assert job.until("progress", lambda event: event["unix_s"] > full_at + 1)["ranks"][0]["state"] == "io-wait"
    assert len(storage.calls("open")) == in_flight


def test_one_held_file_stops_every_rank_within_the_read_ahead_bound(cli, data, mount):
    ranks, batch, ahead, held_step = 3, 5, 4, 6
    storage = mount(data)
    # In the order of the names, file i is rank i % 3's. This is the first of one of rank 1's batches.
    storage.mark("hold", f"img_{held_step * batch * ranks + 1:04}_of_1200.jpeg")
    settings = (
        f"reader.file_shuffle=off reader.sample_shuffle=off reader.batch_size={batch} reader.read_threads={ahead}"
    )
    job = cli.start(f"training run -m retinanet -na {ranks} {FAST} train.epochs=1 {settings} -dd", storage.path)
    job.stepping(held_step)
    # The others have taken that step's batch, and may read `ahead` more. Rank 1 has not, and is stuck in it.
    expected = 2 * (held_step + 1 + ahead) * batch + (held_step + ahead - 1) * batch + 1
    wait_for(lambda: len(storage.calls("open")) >= expected, "the readers to fill up")
    time.sleep(1)
    progress = job.until("progress")
    assert [(rank["step"], rank["state"]) for rank in progress["ranks"]] == [
        (held_step, state) for state in ("sync-wait", "io-wait", "sync-wait")
    ]
    assert len(storage.calls("open")) == expected
    storage.clear()
    assert (job.finish().code, job.metrics["steps"]) == (0, 80)


def test_a_failing_read_names_its_file(cli, data, mount):
    storage = mount(data)
    storage.mark("fail", "img_0007_of_1200.jpeg")
    job = cli.run(f"training run -m retinanet -na 2 {FAST} -dd", storage.path)
    assert job.code == 1
    assert "img_0007_of_1200.jpeg cannot be read: Input/output error" in job.result["message"]


@pytest.mark.parametrize("count", [16_690_097, 10**9])
def test_any_number_of_files_is_neither_listed_nor_kept(cli, tmp_path, mount, count):
    cli.datagen(tmp_path / "d", "retinanet", 1)
    (tmp_path / "d/retinanet/feedbench-manifest.json").unlink()
    storage = mount(tmp_path / "d", phantoms=count)
    progress = cli.start("training run -m retinanet -na 2 -dd", storage.path).stepping()
    assert progress["totals"]["steps"] == 8 * (count // 24 // 2)
    assert max(rank["rss_bytes"] for rank in progress["ranks"]) < 80e6
    assert len(storage.calls("list")) < 2000
    assert max(int(call.name.split("_")[1]) for call in storage.calls("open")) > count // 2


def test_dlrm_at_full_size_fits_in_a_small_rank(cli, tmp_path, mount):
    sparse_dlrm(tmp_path / "d")
    storage = mount(tmp_path / "d", phantoms=369)
    progress = cli.start("training run -m dlrm -na 2 -dd", storage.path).stepping(10)
    assert progress["totals"]["steps"] == 141_696
    assert max(rank["rss_bytes"] for rank in progress["ranks"]) < 200e6
