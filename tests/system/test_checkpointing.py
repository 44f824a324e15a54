import json
import os
import zlib

import pytest

SMALL = "-p model.num_layers=2 model.transformer.vocab_size=1001 model.transformer.hidden_size=1024"
SMALL += " model.transformer.ffn_hidden_size=2048 checkpoint.time_between_checkpoints=0"
RUN = f"checkpointing run -m llama3-8b -np 2 {SMALL}"


@pytest.mark.parametrize("direct", ["", "--o-direct"])
def test_exact_files_of_fresh_bytes_are_written_and_read(cli, tmp_path, direct):
    size = cli.run(f"checkpointing datasize -m llama3-8b -np 2 {SMALL}").result["checkpoint_bytes"]
    job = cli.run(f"{RUN} -ncw 2 -ncr 1 {direct} -cf", tmp_path / "c")
    files = sorted(path for path in (tmp_path / "c").rglob("*") if path.is_file())
    assert [str(path.relative_to(tmp_path / "c/llama3-8b")) for path in files] == [
        f"global_epoch1_step{step}/zero_pp_rank_{rank}_mp_rank_0_{part}_states.pt"
        for step in (1, 2)
        for rank in (0, 1)
        for part in ("model", "optim")
    ]
    data = [path.read_bytes() for path in files]
    metrics = job.metrics
    assert (job.code, sum(map(len, data)), metrics["written_bytes"], metrics["read_bytes"]) == (
        0,
        2 * size,
        2 * size,
        size,
    )
    blocks = [content[at : at + 4096] for content in data for at in range(0, len(content) - 4095, 4096)]
    assert len(set(blocks)) == len(blocks)
    assert len(zlib.compress(data[1], 1)) > len(data[1])
    assert metrics["slowest_write_bytes_per_s"] <= metrics["write_bytes_per_s"]
    summary = json.loads((job.run_dir / "summary.json").read_text())["metric"]
    assert summary["save_checkpoint_io_mean_GB_per_second"] * 2**30 == pytest.approx(metrics["write_bytes_per_s"])


def test_write_only_then_read_only_and_a_short_file(cli, tmp_path):
    assert cli.run(f"{RUN} -ncw 0 -ncr 1 -cf", tmp_path).code == 2
    for _ in ("first", "over our own"):
        assert cli.run(f"{RUN} -ncw 1 -ncr 0 -cf", tmp_path).metrics["read_bytes_per_s"] is None
    assert cli.run(f"{RUN} -ncw 0 -ncr 1 -cf", tmp_path).metrics["write_bytes_per_s"] is None
    path = tmp_path / "llama3-8b/global_epoch1_step1/zero_pp_rank_1_mp_rank_0_optim_states.pt"
    os.truncate(path, path.stat().st_size - 1)
    job = cli.run(f"{RUN} -ncw 0 -ncr 1 -cf", tmp_path)
    assert (job.code, f"{path} is short" in job.result["message"]) == (1, True)


def test_somebody_elses_checkpoint_is_not_replaced(cli, tmp_path):
    path = tmp_path / "llama3-8b/global_epoch1_step1/zero_pp_rank_1_mp_rank_0_model_states.pt"
    path.parent.mkdir(parents=True)
    path.write_text("weights")
    assert (cli.run(f"{RUN} -cf", tmp_path).code, path.read_text()) == (2, "weights")


def test_space_for_all_checkpoints_is_checked(cli, small_disk):
    job = cli.run(f"{RUN} -cf", small_disk("size=100m"))
    assert (job.code, "Not enough space" in job.result["message"]) == (2, True)


def test_a_series_writes_clears_and_reads(cli, tmp_path, needs):
    needs(os.access("/proc/sys/vm/drop_caches", os.W_OK), "root, to drop the page cache")
    job = cli.run(f"{RUN} -ncw 1 -ncr 1 --series -cf", tmp_path)
    writing, reading = (event["metrics"] for event in job.all("run-result"))
    assert (job.code, writing["read_bytes"], reading["written_bytes"]) == (0, 0, 0)
    assert [(host["dropped"], host["error"]) for host in reading["cache_drops"]] == [(1, None)]
    assert job.metrics["read_bytes"] == job.metrics["written_bytes"] == job.metrics["checkpoint_bytes"]
    outcomes = {line["check"]: line["outcome"] for line in job.result["verdict"]["lines"]}
    assert (outcomes["handover"], outcomes["cleared"]) == ("met", "met")


def test_a_checkpoint_larger_than_the_plan_is_rated_by_its_own_size(cli, tmp_path):
    written = cli.run(f"{RUN} model.num_layers=8 -ncw 1 -ncr 0 -cf", tmp_path).metrics["written_bytes"]
    job = cli.run(f"{RUN} -ncw 0 -ncr 1 -cf", tmp_path)
    assert job.metrics["read_bytes_per_s"] * job.metrics["reads"][0]["rank0_s"] == pytest.approx(written)
    assert "larger than the plan's" in job.result["message"]


def test_a_stopped_run_keeps_the_checkpoints_that_it_finished(cli, tmp_path):
    job = cli.start(f"{RUN} checkpoint.time_between_checkpoints=1 -ncw 50 -cf", tmp_path)
    job.until("progress", lambda event: event["checkpoints"])
    cli.run("stop")
    assert (job.finish().result["caveats"][0]["kind"], job.metrics["read_bytes_per_s"]) == ("partial", None)
    assert job.metrics["write_bytes_per_s"] > 0


def test_a_second_run_leaves_the_checkpoints_of_one_that_is_going(cli, tmp_path):
    line = "checkpointing run -m llama3-8b -np 2 -p model.num_layers=1 model.transformer.hidden_size=64"
    line += f" checkpoint.time_between_checkpoints=1 -cf {tmp_path}/c -ncr 0 -ncw"
    # It is stopped long before it has written them all.
    first = cli.start(line, 600, "--skip-check", "space")
    first.stepping(1)
    written = {path: path.stat().st_ino for path in tmp_path.glob("c/*/*step1/*")}
    second = cli.run(line, 1)
    assert (second.code, "Another run is using" in second.result["message"]) == (2, True)
    assert written == {path: path.stat().st_ino for path in written} != {}
    cli.run("stop")
    assert cli.run(line, 1).code == 0


def test_damage_fails_a_read_and_files_without_stamps_are_said_to_be_unchecked(cli, tmp_path):
    assert cli.run(f"{RUN} -ncw 1 -ncr 1 -cf", tmp_path / "c").metrics["unchecked_files"] == 0
    (tmp_path / "c").rename(folder := tmp_path / "moved")
    files = sorted(folder.rglob("*.pt"))
    with files[-1].open("r+b") as file:
        file.seek(5 << 20)
        file.write(bytes(4096))
    job = cli.run(f"{RUN} -ncw 0 -ncr 1 -cf", folder)
    assert (job.code, f"{files[-1]} is damaged: the bytes at offset 5,242,880 " in job.result["message"]) == (1, True)

    files[-1].write_bytes(bytes(files[-1].stat().st_size))
    assert f"{files[-1]} is damaged" in cli.run(f"{RUN} -ncw 0 -ncr 1 -cf", folder).result["message"]
    for path in files:
        path.write_bytes(os.urandom(path.stat().st_size))
    job = cli.run(f"{RUN} -ncw 0 -ncr 1 -cf", folder)
    assert (job.code, job.metrics["unchecked_files"], "unchecked" in job.result["message"]) == (0, 4, True)
