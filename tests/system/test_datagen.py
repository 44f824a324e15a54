import os
import signal

import pytest
from support.cli import files_param
from support.datasets import SMALL, foreign
from support.waiting import wait_for


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("model", SMALL)
def test_generate_verify_and_run(cli, tmp_path, model):
    data = tmp_path / "a b [x] 'é'"
    job = cli.datagen(data, model, 9, *SMALL[model], ranks=2)
    files = sorted((data / model / "train").iterdir())
    assert [path.stem for path in files] == [f"img_{index}_of_9" for index in range(9)]
    total = sum(path.stat().st_size for path in files)
    assert job.metrics["written_bytes"] == total
    assert (data / model / "index/train" / f"{files[8].name}.idx").exists() == (files[8].suffix == ".tfrecord")

    checked = cli.run(f"training verify -m {model} -dd", data)
    assert (checked.code, checked.metrics["read_bytes"]) == (0, total)

    settings = "-p reader.batch_size=1 train.epochs=2 train.computation_time=0 metric.au=0"
    run = cli.run(f"training run -m {model} {settings} -dd", data / model)
    assert (run.code, run.metrics["read_bytes"]) == (0, 2 * total)


def test_content_does_not_depend_on_ranks_or_direct_io(cli, tmp_path):
    cli.datagen(tmp_path / "one", "unet3d", 7, *SMALL["unet3d"])
    cli.datagen(tmp_path / "three", "unet3d", 7, *SMALL["unet3d"], "reader.odirect=true", ranks=3)
    assert contents(tmp_path / "one") == contents(tmp_path / "three")


def test_verify_names_each_damaged_file(cli, tmp_path):
    cli.datagen(tmp_path, "resnet50", 12, *SMALL["resnet50"], "dataset.num_subfolders_train=10")
    train = tmp_path / "resnet50/train"
    missing, short, flipped, longer = (train / f"0{n}/img_0{n}_of_12.tfrecord" for n in (1, 2, 5, 6))
    index = tmp_path / "resnet50/index/train/img_11_of_12.tfrecord.idx"
    missing.unlink()
    os.truncate(short, short.stat().st_size - 1)
    data = bytearray(flipped.read_bytes())
    data[70_000] ^= 4
    flipped.write_bytes(data)
    longer.write_bytes(longer.read_bytes() + b"\0")
    index.write_text("0 1\n")
    job = cli.run("training verify -m resnet50 -np 2 -dd", tmp_path)
    assert (job.code, job.metrics["damaged_files"]) == (1, 5)
    for expected in (f"{missing} is missing", f"{short} is short", f"{flipped} has changed, first at byte 70,000"):
        assert expected in job.result["message"]
    assert f"{longer} has changed" in job.result["message"]
    assert f"{index} has changed" in job.result["message"]


def test_verify_finds_a_short_file_with_no_manifest(cli, tmp_path):
    paths = foreign(tmp_path / "unet3d", "npz", 4)
    assert cli.run("training verify -m unet3d -dd", tmp_path).code == 0
    os.truncate(paths[2], 2000)
    job = cli.run("training verify -m unet3d -dd", tmp_path)
    assert (job.code, job.metrics["problems"][0].split(":")[0]) == (1, f"{paths[2]} is short")


def test_an_interrupted_datagen_is_not_complete_and_resumes(cli, tmp_path):
    root, count = tmp_path / "retinanet", 40_000
    params = ["dataset.record_length_bytes=100", files_param(count)]
    job = cli.start("training datagen -m retinanet -dd", tmp_path, "-p", *params)
    wait_for((root / "train" / f"img_00100_of_{count}.jpeg").exists, "some files")
    for rank in cli.processes("engine.rank"):
        rank.suspend()

    second = cli.run("training datagen -m retinanet -dd", tmp_path, "-p", *params)
    assert (second.code, "Another datagen" in second.result["message"]) == (2, True)

    job.process.send_signal(signal.SIGINT)
    assert job.finish().code == 130
    assert not (root / "feedbench-manifest.json").exists()
    assert "unfinished" in cli.run("training run -m retinanet -dd", tmp_path).result["message"]

    kept, torn = (root / "train" / f"img_0000{n}_of_{count}.jpeg" for n in (0, 1))
    written_at = kept.stat().st_mtime_ns
    os.truncate(torn, 50)
    resumed = cli.datagen(tmp_path, "retinanet", count, params[0], ranks=2)
    assert resumed.metrics["files"] <= count - 99
    assert kept.stat().st_mtime_ns == written_at
    assert cli.run("training verify -m retinanet -np 2 -dd", tmp_path).code == 0


@pytest.mark.parametrize("change", [files_param(5), "dataset.seed=1", "dataset.record_length_bytes=400"])
def test_another_dataset_of_ours_is_never_overwritten(cli, data, change):
    before = (data / "retinanet/feedbench-manifest.json").read_bytes()
    job = cli.run("training datagen -m retinanet -dd", data, "-p", files_param(1200), *SMALL["retinanet"], change)
    assert job.code == 2
    assert change.split("=")[0] in job.result["message"]
    assert (data / "retinanet/feedbench-manifest.json").read_bytes() == before


def test_a_foreign_dataset_is_never_overwritten(cli, tmp_path):
    foreign(tmp_path / "d/retinanet", "jpeg", 4)
    before = contents(tmp_path / "d")
    assert cli.run("training datagen -m retinanet -dd", tmp_path / "d", "-p", files_param(4)).code == 2
    assert contents(tmp_path / "d") == before


def test_inodes_are_checked_first(cli, small_disk):
    disk = small_disk("size=100m,nr_inodes=50")
    job = cli.run("training datagen -m retinanet -dd", disk, "-p", files_param(100))
    assert (job.code, "Not enough inodes" in job.result["message"], list(disk.iterdir())) == (2, True, [])


def test_a_full_disk_fails_and_leaves_no_manifest(cli, small_disk):
    disk = small_disk("size=2m")
    job = cli.run("training datagen -m retinanet --skip-check space -dd", disk, "-p", files_param(100))
    assert (job.code, "No space left" in job.result["message"]) == (1, True)
    assert not (disk / "retinanet/feedbench-manifest.json").exists()


@pytest.mark.parametrize("size", [20, 50_000])
def test_somebody_elses_file_under_one_of_our_names_is_left_alone(cli, tmp_path, size):
    cli.datagen(tmp_path, "retinanet", 4, *SMALL["retinanet"])
    (theirs := tmp_path / "retinanet/train/img_2_of_4.jpeg").write_bytes(b"x" * size)
    job = cli.run("training datagen -m retinanet -dd", tmp_path, "-p", files_param(4), *SMALL["retinanet"])
    assert (f"{theirs} was not written by feedbench" in job.result["message"], job.code in (1, 2)) == (True, True)
    assert theirs.read_bytes() == b"x" * size


def test_a_dataset_with_a_models_former_values_is_still_run_and_repaired(cli, tmp_path):
    cli.datagen(tmp_path, "flux", 2, *SMALL["flux"], "dataset.parquet.row_group_size=1024")
    (tmp_path / "flux/train/img_1_of_2.parquet").unlink()
    assert cli.datagen(tmp_path, "flux", 2, *SMALL["flux"]).metrics["files"] == 1
    job = cli.run("training run -m flux -p reader.batch_size=1 train.computation_time=0 metric.au=0 -dd", tmp_path)
    assert (job.code, job.metrics["steps"]) == (0, 4)


def test_the_file_system_is_that_of_the_train_folder(cli, tmp_path, small_disk):
    paths = foreign(small_disk("size=8m"), "jpeg", 48)
    (tmp_path / "d/retinanet").mkdir(parents=True)
    (tmp_path / "d/retinanet/train").symlink_to(paths[0].parent)
    assert cli.run("training configview -m retinanet -dd", tmp_path / "d").result["plan"]["file_system"] == "tmpfs"
