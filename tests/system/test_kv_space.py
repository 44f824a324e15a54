"""How much a KV cache takes, and what it leaves behind."""

import contextlib
import json
import signal
import time

import pytest
from support.waiting import wait_for

from feedbench.engine.io import HAS_C_ENGINE

SMALL = "-m tiny-1b --tensor-parallel 128"


def most_held(job, folder):
    """Follow a job to its end, and return the most bytes that its folder held."""
    most = 0
    while job.process.poll() is None:
        with contextlib.suppress(FileNotFoundError):
            sizes = [path.stat().st_size for path in list(folder.glob("*/*.npy"))]
            most = max(most, sum(sizes))
        time.sleep(0.01)
    job.finish()
    return most


def test_many_writers_stay_within_the_capacity(cli, tmp_path):
    line = f"kvcache run {SMALL} --num-users 16 --duration 2 --storage-capacity-gb 6MiB --cache-dir"
    job = cli.start(line, tmp_path / "c")
    assert 0 < most_held(job, tmp_path / "c") <= 6.01 * 2**20
    assert (job.code, list((tmp_path / "c").iterdir())) == (0, [])
    assert job.metrics["io_engine"] == ("threads" if HAS_C_ENGINE else "python")


def test_by_default_half_of_the_free_space_is_left(cli, small_disk):
    disk = small_disk("size=40M")
    job = cli.start(f"kvcache run {SMALL} -np 2 --num-users 8 --duration 3 --cache-dir", disk)
    assert 0 < most_held(job, disk) <= 20.1 * 2**20
    assert (job.metrics["options"][0]["evictions"] > 0, list(disk.iterdir())) == (True, [])


def test_a_capacity_below_one_entry_is_refused_or_makes_the_run_inconclusive(cli, tmp_path):
    line = f"kvcache run {SMALL} --num-users 4 --duration 1 --storage-capacity-gb 100KiB --cache-dir {tmp_path}/c"
    assert "a rank's capacity is 100 KiB" in cli.run(line).result["message"]
    job = cli.run(line, "--skip-check", "entries")
    assert (job.code, job.result["caveats"][0]["kind"]) == (5, "capacity")


def test_a_stop_removes_the_entries_and_a_kill_does_not_block_the_folder(cli, tmp_path):
    folder, trace = tmp_path / "c", tmp_path / "t.jsonl"
    cli.run("kvcache maketrace --requests 3000 --rate 100", trace)
    job = cli.start(f"kvcache replay {trace} {SMALL} --cache-dir", folder)
    wait_for(lambda: len(list(folder.glob("*/*.npy"))) > 20, "some blocks")
    job.process.send_signal(signal.SIGTERM)
    assert (job.finish().code, list(folder.glob("*/*"))) == (130, [])

    for rank in (0, 5):
        (folder / f"rank_{rank}").mkdir(exist_ok=True)
        (folder / f"rank_{rank}/block_000000000.npy").touch()
    (mine := folder / "rank_5/mine.npy").touch()
    assert cli.run(f"kvcache run {SMALL} --num-users 2 --duration 1 --cache-dir", folder).code == 0
    assert list(folder.glob("*/*")) == [mine]


def test_a_folder_that_cannot_be_removed_fails_no_run(cli, mount, tmp_path):
    (tmp_path / "disk").mkdir()
    (storage := mount(tmp_path / "disk", writable=True)).mark("keepfolders")
    job = cli.run("kvcache run -m tiny-1b --tensor-parallel 512 -nu 2 --duration 1 --cache-dir", storage.path)
    assert (job.code, [path.name for path in (tmp_path / "disk").rglob("*")]) == (0, ["rank_0"])


def test_a_qwen_bailian_trace_has_seconds_and_blocks_of_16_tokens(cli, tmp_path):
    """The third request has the second block of the first, but after another prefix, so that is no hit."""
    requests = [(0, [1, 2, 3]), (0.7, [1, 2, 4]), (1.5, [9, 2, 3])]
    lines = (json.dumps({"chat_id": 7, "timestamp": at, "input_length": 48, "hash_ids": ids}) for at, ids in requests)
    (trace := tmp_path / "t.jsonl").write_text("\n".join(lines))
    figures = cli.run(f"kvcache replay {trace} -m tiny-1b --cache-dir", tmp_path / "c").metrics
    assert (figures["hit_blocks"], figures["stored_blocks"], figures["wall_s"] >= 1.5) == (2, 7, True)
    assert figures["read_bytes"] == 2 * (16 * 24_576 + 128)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Timestamp,Model,Request tokens,Response tokens\n5,ChatGPT,472,18\n", "BurstGPT"),
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46,374,44\n", "Azure"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("\n" * 5000, "empty lines"),
    ],
    ids=range(4),
)
def test_a_file_with_nothing_to_replay_is_named_for_what_it_is(cli, tmp_path, text, words):
    (trace := tmp_path / "t").write_text(text)
    message = cli.run(f"kvcache replay {trace} {SMALL} --cache-dir", tmp_path / "c").result["message"]
    assert (words in message, "damaged" in message) == (True, False)


def test_a_division_that_no_server_could_make_is_told(cli, tmp_path):
    line = "kvcache run -m deepseek-v3 --tensor-parallel 512 --num-users 1 --duration 1 --cache-dir"
    job = cli.run(line, tmp_path / "c")
    assert (job.metrics["options"][0]["server_token_bytes"], "70,272" in job.stderr) == (70_272, True)
    assert not cli.run("kvcache datasize -m llama3.1-8b --num-users 1 --duration 1 --tensor-parallel 8").stderr
