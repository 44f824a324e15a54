import json
import os
import signal
import zlib
from collections import Counter

import numpy as np
import pytest
from support.waiting import wait_for

import feedbench

# Entries of a few MB at most.
SMALL = "-m tiny-1b --tensor-parallel 128"
RUN = f"kvcache run {SMALL} --num-users 4 --duration 2"
# In a division of the rules, the last trial's entries stay.
KEEPING = "--open --allow-invalid-params --skip-check separation"


@pytest.fixture
def store(tmp_path, mount):
    (source := tmp_path / "source").mkdir()
    storage = mount(source, writable=True)
    storage.source = source
    return storage


def test_storage_sees_upstreams_calls_and_the_figures_are_what_it_served(cli, store):
    (store.source / "rank_1").mkdir()
    np.save(theirs := store.source / "rank_1/conv_user_0000_1_turn_1.npy", np.zeros(9, "float16"))
    job = cli.run(f"{RUN} {KEEPING} -np 2 --trials 2 --cache-dir", store.path)
    metrics, (option,) = job.metrics, job.metrics["options"]
    created = [call.name for call in store.calls("create")]
    assert (job.code, metrics["written_bytes"]) == (0, sum(call.size for call in store.calls("write")))
    # Between trials, each entry's header is read to see whether it is ours.
    assert metrics["read_bytes"] == pytest.approx(sum(call.size for call in store.calls("read")), rel=0.005)
    assert sorted(call.name for call in store.calls("fsync")) == sorted(created)
    assert 0 < len(store.calls("unlink")) < len(created)
    assert (theirs.exists(), list(store.source.rglob(".*"))) == (True, [])
    assert option["aggregated_read_bandwidth_gbps"] * 2**30 * 2 * 2 == pytest.approx(metrics["read_bytes"])
    assert metrics["read_bytes_per_s"] * metrics["wall_s"] == pytest.approx(metrics["read_bytes"])
    assert metrics["offered_requests"] >= metrics["requests"] == job.all("progress")[-1]["totals"]["step"] > 0
    assert set(metrics["operations"]) == {"open", "read", "write", "sync", "close"}

    entries = [np.load(path) for path in (store.source / "rank_0").iterdir()]
    assert all(entry.dtype == np.float16 and entry.nbytes % (24_576 // 128) == 0 for entry in entries)
    content = b"".join(entry.tobytes()[: entry.nbytes // 4096 * 4096] for entry in entries)
    assert len(zlib.compress(content, 1)) > 0.99 * len(content)
    assert max(Counter(content[at : at + 4096] for at in range(0, len(content), 4096)).values()) == 1


@pytest.mark.parametrize("flags", ["", "--o-direct"])
def test_every_read_reaches_the_disk_and_the_capacity_holds(cli, tmp_path, flags):
    job = cli.run(
        f"{RUN} {KEEPING} {flags} --duration 4 --storage-capacity-gb 20MiB --enable-rag --cache-dir", tmp_path / "c"
    )
    assert (job.code, job.metrics["options"][0]["evictions"] > 0) == (0, True)
    # None where the file system does not tell.
    assert (job.metrics["page_cache_percent"] or 0) < 2
    assert sum(path.stat().st_size for path in tmp_path.glob("c/*/*")) < 21 << 20


def test_a_ram_tier_that_takes_everything_is_inconclusive(cli, tmp_path):
    job = cli.run(f"{RUN} --cpu-mem-gb 32 --gpu-mem-gb 16 --generation-mode fast --cache-dir", tmp_path / "c")
    assert (job.code, job.metrics["written_bytes"], job.result["caveats"][0]["kind"]) == (5, 0, "page-cache")
    assert (job.alarms(), "--gpu-mem-gb" in job.stderr) == ([], True)


def test_on_s3(cli, s3):
    job = cli.run(f"{RUN} --trials 2 --cache-dir", folder := s3.new_prefix())
    assert (job.code, job.result["division"], set(job.metrics["operations"])) == (0, "invalid", {"get", "put"})
    assert (job.metrics["operations"]["put"]["count"] > 0, s3.keys(folder)) == (True, [])


def test_a_folder_is_not_shared_and_a_dead_rank_is_named(cli, tmp_path):
    job = cli.start(f"{RUN} -np 2 --duration 600 --cache-dir", tmp_path / "c")
    pid = job.stepping()["ranks"][1]["pid"]
    second = cli.run(f"{RUN} --cache-dir", tmp_path / "c")
    assert (second.code, "Another run is using" in second.result["message"]) == (2, True)
    os.kill(pid, signal.SIGKILL)
    assert (job.finish().code, job.result["findings"][0]["culprits"], job.metrics["options"]) == (1, [1], [])
    assert cli.run(f"{RUN} --cache-dir", tmp_path / "c").code == 0


def test_a_failed_read_and_a_hung_one_name_their_entry(cli, store):
    cli.hurry()
    store.mark("hold")
    job = cli.start(f"{RUN} --duration 600 --cache-dir", store.path)
    assert "/rank_0/conv_user_" in job.finding("storage-hang")["summary"]
    store.mark("fail")
    store.clear("hold")
    assert (job.finish().code, job.metrics["read_bytes"]) == (1, 0)
    assert ".npy cannot be " in job.result["message"]


# Any writing on the host could be the fsync at work.
@pytest.mark.alone
def test_an_fsync_that_never_returns_is_a_hang(cli, store):
    store.mark("holdsync")
    job = cli.start(f"{RUN} --duration 600 --stall-timeout 4 --cache-dir", store.path)
    assert "/rank_0/conv_user_" in job.finding("storage-hang")["summary"]
    store.clear()
    assert job.finish().code == 4


def test_a_full_disk_is_named(cli, small_disk):
    job = cli.run(
        "kvcache run -m tiny-1b --num-users 4 --duration 20 --storage-capacity-gb 4 --cache-dir", small_disk("size=2M")
    )
    assert (job.code, job.result["findings"][0]["kind"], "fails if the disk fills" in job.stderr) == (
        1,
        "disk-full",
        True,
    )


def test_upstreams_closed_line_is_planned_and_sized(cli):
    shown = cli.run("closed kvcache configview --cache-dir /mnt/kv -rd /r -sn lab --hosts a b --npernode 2").result
    assert (shown["division"], shown["plan"]["ranks"], shown["population"]["interactive"]) == ("closed", 4, 25)
    assert shown["official_command"].startswith("mlpstorage closed kvcache run --cache-dir /mnt/kv --num-processes 4")
    assert cli.run("kvcache configview --option 3").result["population"]["users"] == 70
    assert "only OPEN allows duration_s=60" in cli.run("closed kvcache configview --duration 60").result["message"]
    # The published trial of option 1 wrote 883 GiB.
    sized = cli.run("kvcache datasize --option 1 --bandwidth 14.7GiB/s -np 2").result
    assert sized["total_disk_bytes"] / 2 / 2**30 == pytest.approx(883, rel=0.1)


def test_a_closed_run_says_that_it_rests_and_raises_no_alarm(cli, tmp_path):
    job = cli.start("closed kvcache run --skip-check separation --stall-timeout 3 --cache-dir", tmp_path / "c")
    first = job.until("progress", lambda event: event["phase"] == "resting")
    seen = job.until("progress", lambda event: event["elapsed_s"] > first["elapsed_s"] + 5)
    assert seen["phase"] == "resting"
    assert (seen["totals"]["written_bytes"], job.all("finding"), seen["totals"]["eta_s"] > 70 * 60) == (0, [], True)


def test_upstreams_result_folder_is_checked_and_reported(cli, tmp_path):
    (folder := tmp_path / "closed/lab/kv_cache/llama3.1-8b/run/20260721_002332").mkdir(parents=True)
    figures = {
        "aggregated_read_bandwidth_gbps": 13.5,
        "aggregated_write_bandwidth_gbps": 2.9,
        "rank_count": 1,
        "trial_count": 3,
    }
    options = {str(n): figures | {"option": n, "aggregated_avg_throughput_tokens_per_sec": 813.2} for n in (1, 2, 3)}
    summary = {"run_datetime": folder.name, "total_ranks": 1, "trials_per_option": 3, "options": options}
    (folder / "summary.json").write_text(json.dumps(summary))
    # A CLOSED run's metadata has the command line's defaults, and not what ran.
    (folder / "kv_cache_metadata.json").write_text(json.dumps({"parameters": {"num_users": 100, "duration": 60}}))
    assert (cli.run("check", tmp_path).code, cli.run("check", folder).result["division"]) == (0, "closed")
    assert "13.5 GiB/s" in cli.text("report", folder, "--html", tmp_path / "r.html", "--csv", tmp_path / "r.csv").stdout
    (folder / "summary.json").write_text(json.dumps(summary | {"partial_failure": True}))
    assert (cli.run("check", tmp_path).code, cli.run("report", folder).result["run_status"]) == (3, "failed")


def test_a_replay_moves_the_blocks_that_it_counts(cli, store, tmp_path, monkeypatch):
    requests = [
        (0, 1100, [1, 2, 3]),
        (100, 1536, [1, 2, 4]),
        (200, 1024, [5, 6]),
        (1000, 1024, [1, 2]),
        (1000, 100, [7]),
    ]
    lines = (json.dumps({"timestamp": at, "input_length": tokens, "hash_ids": ids}) for at, tokens, ids in requests)
    (trace := tmp_path / "t.jsonl").write_text("\n".join(lines))
    block = 512 * 24_576 // 128
    job = cli.run(f"kvcache replay {trace} {SMALL} --cache-size {4 * block} --cache-dir", store.path)
    counts = [job.metrics[name] for name in ("requests", "hit_blocks", "stored_blocks", "evicted_blocks")]
    assert (counts, list(store.source.iterdir())) == ([5, 2, 7, 3], [])
    assert (job.metrics["read_bytes"], job.metrics["written_bytes"]) == (2 * (block + 128), 7 * (block + 128))
    assert (job.metrics["wall_s"] >= 1, job.metrics["load_latency_s"]["p50"] > 0) == (True, True)

    for name, value in cli.env.items():
        monkeypatch.setenv(name, value)
    result = feedbench.run("kvreplay", trace=trace, model="tiny-1b", tensor_parallel=128, speed=0, cache_dir=store.path)
    assert (result.metrics.hit_blocks, result.metrics.stored_blocks, result.metrics.kept_pace) == (4, 5, None)


def test_slow_storage_does_not_keep_pace_with_a_generated_trace(cli, tmp_path, mount):
    (source := tmp_path / "source").mkdir()
    cli.run("kvcache maketrace --requests 20 --rate 100", trace := tmp_path / "t.jsonl")
    job = cli.run(f"kvcache replay {trace} {SMALL} --cache-dir", mount(source, writable=True, bandwidth=5e6).path)
    assert (job.code, job.metrics["requests"], job.metrics["kept_pace"]) == (0, 20, False)


def write_trace(path, requests):
    """Each request is its time in milliseconds and its one block."""
    lines = (json.dumps({"timestamp": at, "input_length": 512, "hash_ids": [block]}) for at, block in requests)
    path.write_text("\n".join(lines) + "\n")
    return path


def test_a_replay_that_moved_nothing_has_not_kept_pace(cli, tmp_path):
    (trace := tmp_path / "t.jsonl").write_text(json.dumps({"timestamp": 0, "input_length": 40, "hash_ids": [1]}))
    job = cli.run(f"kvcache replay {trace} {SMALL} --cache-dir", tmp_path / "c")
    assert (job.code, job.metrics["kept_pace"], job.result["caveats"][0]["kind"]) == (5, None, "no-io")


def test_reads_of_one_block_do_not_wait_for_each_other(cli, tmp_path, mount):
    (source := tmp_path / "source").mkdir()
    storage = mount(source, writable=True)
    storage.mark("hold")
    job = cli.start(f"kvcache replay {write_trace(tmp_path / 't', [(0, 7)] * 9)} {SMALL} --cache-dir", storage.path)
    wait_for(lambda: len(storage.calls("open")) >= 8, "all eight hits to be under way at once")
    storage.clear()
    assert job.finish().metrics["hit_blocks"] == 8


def test_a_trace_that_is_cut_during_its_replay_fails_it(cli, tmp_path):
    trace = write_trace(tmp_path / "t.jsonl", [(10 * n, n) for n in range(3000)])
    job = cli.start(f"kvcache replay {trace} -m tiny-1b --tensor-parallel 2048 --cache-dir", tmp_path / "c")
    wait_for(lambda: list(tmp_path.glob("c/*/*.npy")), "the first block")
    os.truncate(trace, sum(map(len, trace.read_bytes().splitlines(keepends=True)[:300])))
    assert (job.finish().code, "changed" in job.result["message"]) == (1, True)


def test_generating_tokens_is_blamed_on_neither_the_storage_nor_the_cpu(cli, tmp_path):
    job = cli.run(f"kvcache run {SMALL} --num-users 50 --duration 4 --generation-mode realistic --cache-dir", tmp_path)
    assert (job.result["conclusion"]["limit"], "own pauses" in job.result["conclusion"]["text"]) == (None, True)
