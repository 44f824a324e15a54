import os
import shutil

from support.objects import BUCKET

RUN = "training run -m retinanet -na 2 -p train.epochs=2 train.computation_time=0 metric.au=0"
DATASET_BYTES = 1200 * 10000


def test_a_file_is_fetched_once_by_all_ranks_and_runs(cli, data, mount, tmp_path):
    storage = mount(data)
    jobs = [cli.start(f"{RUN} --cache-size 1GB --cache-dir {tmp_path}/c -dd", storage.path) for _ in range(2)]
    caches = [job.finish().metrics["cache"] for job in jobs]
    assert sum(cache["fetched_bytes"] for cache in caches) == DATASET_BYTES
    assert sum(cache["hits"] for cache in caches) == 3 * 1200
    assert [(cache["consumed_bytes"], cache["used_bytes"]) for cache in caches] == [
        (2 * DATASET_BYTES, DATASET_BYTES)
    ] * 2
    assert jobs[0].result["verdict"]["lines"][0]["outcome"] == "whatif"
    status = cli.run("cache status", tmp_path / "c").result
    assert (status["shards"], status["pinned_shards"], status["limit_bytes"]) == (1200, 0, 10**9)
    (tmp_path / "c/mine").write_text("mine")
    assert cli.run("cache clear", tmp_path / "c").result["removed_bytes"] == DATASET_BYTES
    assert (tmp_path / "c/mine").exists()


def test_a_small_cache_evicts_and_a_changed_source_is_fetched_again(cli, data, tmp_path):
    shutil.copytree(data, own := tmp_path / "data")
    cache = cli.run(f"{RUN} --cache-size 1MiB --cache-dir {tmp_path}/small -dd", own).metrics["cache"]
    assert cache["used_bytes"] == cache["fetched_bytes"] - cache["evicted_bytes"] < 2**20
    line = f"{RUN} --cache-size 1GB --cache-dir {tmp_path}/large -dd"
    cli.run(line, own)
    before = (path := own / "retinanet/train/img_0007_of_1200.jpeg").stat()
    path.write_bytes(bytes(10000))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cli.run(line, own).metrics["cache"]["misses"] == 1


def test_in_front_of_s3_with_files_that_are_read_in_ranges(cli, s3, tmp_path):
    cli.datagen(
        url := f"s3://{BUCKET}/{tmp_path.name}",
        "flux",
        6,
        "dataset.num_samples_per_file=4",
        "dataset.parquet.row_group_size=2",
    )
    job = cli.run(
        f"{RUN.replace('retinanet', 'flux')} reader.batch_size=2 --cache-size 1GB --cache-dir {tmp_path}/c -dd", url
    )
    assert (job.code, job.metrics["cache"]["misses"], job.metrics["cache"]["hits"]) == (5, 6, 6)
    assert "node-local cache answered" in job.result["message"]


def test_what_cannot_work_is_refused(cli, data, tmp_path):
    for flags, reason in (
        (f"--cache-dir {tmp_path}/c --cache-size 400K", "working set"),
        (f"--cache-dir {data}/retinanet/c --cache-size 1G", "overlap"),
        (f"--cache-dir {data} --cache-size 1G", "overlap"),
        (f"--cache-dir {tmp_path}/c", "both"),
        (f"--cache-dir {tmp_path}/c --cache-size 1G --closed", "node-local cache"),
    ):
        job = cli.run(f"{RUN} {flags} -dd", data)
        assert (job.code, reason in job.result["message"]) == (2, True), job.result
    assert cli.run("cache clear", data).code == 2


def test_a_search_stops_where_the_cache_or_the_parts_do(cli, tmp_path):
    cli.datagen(tmp_path / "d", "wide_deep", 3, "dataset.num_samples_per_file=5000")
    line = f"training search -m wide_deep -dd {tmp_path}/d -p metric.au=0.01 reader.transfer_size=64K"
    assert cli.run(line).result["max_accelerators"] == 3
    assert cli.run(f"{line} --cache-dir {tmp_path}/c --cache-size 3MB").result["max_accelerators"] == 1
