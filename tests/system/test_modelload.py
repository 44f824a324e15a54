"""Loading a model's weights."""

import json
import mmap
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from support.cli import Cli
from support.datasets import SMALL_MODEL

import feedbench

METHODS = ["mmap", "prefetch", "read", "parallel", "direct"]
# What vLLM does with each file.
REAL_LOADER = """
import sys, safetensors, torch
torch.set_num_threads(1)
with safetensors.safe_open(sys.argv[1], "pt") as file:
    for name in file.keys():
        file.get_tensor(name).clone()
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("model")
    assert Cli(scratch).run(f"modelload datagen {SMALL_MODEL} --model-dir", scratch / "llama").code == 0
    return scratch / "llama"


def sharded(folder):
    """Write two shards and their index with the real library, and the same weights again beside them."""
    folder.mkdir(parents=True)
    shards = {f"model-0000{n}-of-00002.safetensors": {f"h.{n}.weight": np.ones((500, 500), "f4")} for n in (1, 2)}
    for name, tensors in shards.items():
        save_file(tensors, folder / name)
    save_file(
        {name: each for tensors in shards.values() for name, each in tensors.items()},
        folder / "consolidated.safetensors",
    )
    index = {"weight_map": {tensor: name for name, tensors in shards.items() for tensor in tensors}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return [folder / name for name in shards]


def test_the_library_opens_what_is_generated_and_only_that_is_replaced(cli, model, tmp_path):
    with safe_open(model / "model.safetensors", "np") as file:
        assert (len(file.keys()), file.get_slice("model.layers.3.mlp.down_proj.weight").get_shape()) == (
            39,
            [512, 2048],
        )
    again = shutil.copytree(model, tmp_path / "again")
    assert cli.run(f"modelload datagen {SMALL_MODEL} model.num_layers=1 --model-dir", again).code == 0
    assert json.loads((again / "config.json").read_text())["num_hidden_layers"] == 1
    (again / "notes.txt").touch()
    assert (cli.run("clean --remove", again).code, [path.name for path in again.iterdir()]) == (0, ["notes.txt"])
    sharded(theirs := tmp_path / "theirs")
    refused = cli.run(f"modelload datagen {SMALL_MODEL} --model-dir", theirs)
    assert (refused.code, "not written by feedbench" in refused.result["message"]) == (2, True)


def test_each_method_starts_cold_and_the_fastest_is_named(cli, model):
    size = (model / "model.safetensors").stat().st_size
    job = cli.run("modelload run --tensor-parallel 2 --model-dir", model)
    figures, methods = job.metrics, job.metrics["methods"]
    assert (job.code, job.result["caveats"], list(methods), figures["model_bytes"]) == (0, [], METHODS, size)
    assert [each["read_bytes"] / size for each in methods.values()] == pytest.approx([1, 1, 2, 2, 1], abs=0.01)
    # The two ranks share the host's page cache.
    assert [each["fetched_bytes"] / size for each in methods.values()] == pytest.approx([1] * 5, abs=0.1)
    assert figures["time_to_ready_s"] == min(each["time_to_ready_s"] for each in methods.values())
    assert (figures["fastest"] in job.result["message"], figures["undivided_percent"] < 0.1) == (True, True)
    assert "In vLLM" in cli.text("report", job.run_dir).stdout


def test_the_storage_sees_the_real_librarys_requests(cli, model, mount):
    theirs, ours = mount(model, cached=True), mount(model, cached=True)
    subprocess.run([sys.executable, "-c", REAL_LOADER, theirs.path / "model.safetensors"], check=True)
    assert cli.run("modelload run --method mmap --model-dir", ours.path).code == 0
    for measure in (len, lambda calls: sum(call.size for call in calls)):
        assert measure(ours.calls("read")) == pytest.approx(measure(theirs.calls("read")), rel=0.1)


def test_a_model_that_a_server_has_mapped_is_not_cold(cli, model):
    with (model / "model.safetensors").open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as held:
        assert held[:]
        job = cli.run("modelload run --method read direct --model-dir", model)
    assert (job.code, "page-cache" in str(job.result["caveats"])) == (5, True)


def test_the_hugging_face_cache_is_read_as_it_is(cli, tmp_path, monkeypatch):
    shards, top = sharded(tmp_path / "plain"), tmp_path / "models--lab--tiny"
    for name in ("snapshots/abc", "snapshots/old", "blobs", "refs"):
        (top / name).mkdir(parents=True)
    (top / "refs/main").write_text("abc")
    for number, file in enumerate(sorted((tmp_path / "plain").iterdir())):
        shutil.copy(file, top / f"blobs/{number}")
        (top / "snapshots/abc" / file.name).symlink_to(f"../../blobs/{number}")
    (top / "snapshots/abc/config.json").write_text('{"time_step_limit": [0.0, Infinity]}')
    before = sorted(top.rglob("*"))
    for name, value in cli.env.items():
        monkeypatch.setenv(name, value)
    figures = feedbench.run("modelload", model_dir=top, method=["mmap", "parallel"], tensor_parallel=2).metrics
    assert (figures.model_bytes, list(figures.methods)) == (
        sum(file.stat().st_size for file in shards),
        ["mmap", "parallel"],
    )
    assert (figures.undivided_percent > 99, sorted(top.rglob("*"))) == (True, before)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: file.unlink(), "is missing"),
        (lambda file: file.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "its header says"),
        (lambda file: file.write_bytes(file.read_bytes().replace(b"shape", b"shope")), "damaged header"),
        (lambda file: file.write_bytes(b""), "does not begin with"),
    ],
    ids=range(5),
)
def test_a_bad_shard_gets_one_message(cli, tmp_path, damage, words):
    damage(shard := sharded(tmp_path / "m")[1])
    job = cli.run("modelload run --model-dir", tmp_path / "m")
    assert (job.code, job.result["message"].startswith(str(shard)), words in job.result["message"]) == (2, True, True)


def test_a_mapped_file_that_hangs_is_named(cli, model, mount):
    cli.hurry()
    storage = mount(model, cached=True, read_latency=0.05)
    job = cli.start("modelload run --method mmap --model-dir", storage.path)
    job.until("progress", lambda event: event["totals"]["read_bytes"])
    storage.mark("hold")
    assert job.finding("storage-hang")["evidence"]["file"].endswith("model.safetensors")


def test_an_object_store_is_read_in_parallel(cli, s3):
    written = cli.run(f"modelload datagen {SMALL_MODEL} --model-dir", url := s3.new_prefix()).metrics["written_bytes"]
    job = cli.run("modelload run -np 2 --model-dir", url)
    assert (job.code, list(job.metrics["methods"]), job.metrics["read_bytes"]) == (0, ["parallel"], 2 * written)
    assert "only by `parallel`" in cli.run("modelload run --method mmap --model-dir", url).result["message"]
