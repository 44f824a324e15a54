"""What `training scan` makes of other people's shards."""

import io
import json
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
