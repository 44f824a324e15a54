"""What `training scan` makes of other people's shards."""

import io
import json
import os
import shutil
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.datasets import foreign


def parquet(root):
    pq.write_table(pa.table({"x": range(60)}), root / "part-00000-c000", row_group_size=25)
    for name in (".part-00000-c000.crc", "_SUCCESS", "_common_metadata"):
        (root / name).write_text("side file")


def tfrecord(root):
    foreign(root, "tfrecord", 1)[0].rename(root / "train-00000-of-00001")


def webdataset(root):
    with tarfile.open(root / "shard-000.tar", "w") as archive:
        for name in (f"set.v1/{number:03}.{ending}" for number in range(60) for ending in ("jpg", "cls", "seg.png")):
            (member := tarfile.TarInfo(name)).size = 3
            archive.addfile(member, io.BytesIO(b"abc"))


def litdata(root):
    (root / "chunk-0-0.bin").write_bytes(bytes(500))
    (root / "index.json").write_text(json.dumps({"chunks": [{"filename": "chunk-0-0.bin", "chunk_size": 60}]}))


def mds(root):
    names = {"raw_data": {"basename": "shard.00000.mds"}, "zip_data": {"basename": "shard.00000.mds.zstd"}}
    for name in names.values():
        (root / name["basename"]).write_bytes(bytes(500))
    (root / "index.json").write_text(json.dumps({"shards": [{"samples": 60, **names}]}))


@pytest.mark.parametrize("write", [parquet, tfrecord, webdataset, litdata, mds])
def test_samples_are_counted_and_side_files_left_out(cli, tmp_path, write):
    (root := tmp_path / "tree").mkdir()
    write(root)
    result = cli.run("training scan", root, "--index", tmp_path / "i").result
    assert (result["files"], result["samples"]) == (1, 60)


def test_where_samples_cannot_be_counted_the_user_can_say(cli, tmp_path):
    (root := tmp_path / "tree").mkdir()
    for name in "abcd":
        (root / f"{name}.h5").write_bytes(bytes(5000))
    assert "dataset.num_samples_per_file" in cli.run("training scan", root, "--index", tmp_path / "i").stderr
    settings = "-p dataset.num_samples_per_file=50 reader.batch_size=10 metric.au=0"
    job = cli.run(f"training run {settings} --index", tmp_path / "i")
    assert (job.metrics["steps"], job.metrics["read_bytes"]) == (20, 20_000)


def tree(root, sizes):
    for name, size in sizes.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.urandom(size))
    return root


IMAGES = {f"images/{n}.jpg": 9000 for n in range(5)}


@pytest.mark.parametrize(
    ("sizes", "kinds"),
    [
        (IMAGES | {f"labels/{n}.txt": 20 for n in range(5)} | {"data.yaml": 99, "SHA256SUMS": 400}, {".jpg": 5}),
        (IMAGES | {"images/metadata.jsonl": 300, "annotations/train.json": 9000, "LICENSE": 99}, {".jpg": 5}),
        ({f"{n}.txt": 9000 for n in range(5)}, {".txt": 5}),
        ({"a.bin": 9000, "a.idx": 99, "b.jsonl.gz": 9000}, {".bin": 1, ".gz": 1}),
        ({"a.jsonl": 9000, "a.jsonl.gz": 500}, {".jsonl": 1}),
    ],
)
def test_what_lies_beside_the_samples_is_left_out(cli, tmp_path, sizes, kinds):
    assert cli.run("training scan", tree(tmp_path / "t", sizes), "--index", tmp_path / "i").result["kinds"] == kinds


def test_it_asks_when_text_may_be_the_samples(cli, tmp_path):
    line = ("training scan", tree(tmp_path / "t", IMAGES | {"book.txt": 50_000}), "--index", tmp_path / "i")
    assert "--only '*.txt' or --only '*.jpg'" in cli.run(*line).result["message"]
    assert (cli.run(*line, "--only", "*.jpg").result["samples"], list(tmp_path.glob("i?*"))) == (5, [])


def test_links_copies_and_a_tars_metadata_count_once(cli, tmp_path):
    for name in ("t/data", "t/hub/blobs", "t/hub/snapshots/one", "t/hub/snapshots/two"):
        (tmp_path / name).mkdir(parents=True)
    webdataset(data := tmp_path / "t/data")
    pq.write_table(pa.table({"caption": range(60)}), data / "shard-000.parquet")
    shutil.copytree(data, tmp_path / "t/backup")
    tree(tmp_path / "t", {"a.jpg": 99, "hub/blobs/0a1b": 99})
    (tmp_path / "t/soft.jpg").symlink_to("a.jpg")
    os.link(tmp_path / "t/a.jpg", tmp_path / "t/hard.jpg")
    for revision in ("one", "two"):
        (tmp_path / f"t/hub/snapshots/{revision}/b.jpg").symlink_to("../../blobs/0a1b")
    line = ("training scan", tmp_path / "t", "--index", tmp_path / "i")
    assert [cli.run(*line, *flag).result["samples"] for flag in ((), ["--count-copies"])] == [62, 125]


@pytest.mark.parametrize("name", ["data.mdb", "day_0.tsv"])
def test_a_database_is_not_taken_for_one_sample_in_silence(cli, tmp_path, name):
    job = cli.run("training scan", tree(tmp_path / "t", {name: 9000}), "--index", tmp_path / "i")
    assert "cannot be counted" in job.stderr
