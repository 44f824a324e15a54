"""An installation that found no C compiler makes the same requests in Python."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.datasets import SMALL

import feedbench
from feedbench.engine.io import HAS_C_ENGINE

FAST = "-p train.computation_time=0 metric.au=0 train.epochs=1 reader.batch_size=2 reader.transfer_size=16K"


@pytest.fixture(scope="module")
def without_c(tmp_path_factory):
    """The variables that put such a copy of the package first."""
    folder = tmp_path_factory.mktemp("without_c")
    shutil.copytree(Path(feedbench.__file__).parent, folder / "feedbench", ignore=shutil.ignore_patterns("*.so"))
    return {"PYTHONPATH": str(folder)}


def status_of_the_loop(job):
    checks = json.loads((job.run_dir / "plan.json").read_text())["groups"][0]["checks"]
    return next(check["outcome"] for check in checks if check["name"] == "c-reads")


@pytest.mark.parametrize("model", ["retinanet", "cosmoflow", "resnet50", "dlrm"])
def test_storage_sees_the_same_requests(cli, tmp_path, mount, needs, without_c, model):
    needs(HAS_C_ENGINE, "an installation that had a C compiler")
    cli.datagen(tmp_path / "d", model, 8, *SMALL[model])
    seen = {}
    for variables in ({}, without_c):
        cli.env |= variables
        storage = mount(tmp_path / "d")
        job = cli.run(f"training run -m {model} -na 2 {FAST} -dd", storage.path)
        calls = sorted((kind, *call[1:]) for kind in ("open", "read") for call in storage.calls(kind))
        seen[status_of_the_loop(job)] = job.code, job.metrics["read_bytes"], job.metrics["read_requests"], calls
    assert seen["ok"] == seen["warning"]
    assert seen["ok"][0] == 0


@pytest.mark.parametrize("flag", ["", "--o-direct"])
def test_storage_sees_the_same_writes(cli, tmp_path, mount, needs, without_c, flag):
    needs(HAS_C_ENGINE, "an installation that had a C compiler")
    model = "model.num_layers=2 model.transformer.vocab_size=3000 model.transformer.hidden_size=256"
    lines = (
        f"training datagen -m cosmoflow {flag} -p dataset.num_files_train=2 -dd",
        f"checkpointing run -m llama3-8b -np 1 -ncw 1 -ncr 1 {flag} -p {model} model.transformer.ffn_hidden_size=896 "
        "checkpoint.time_between_checkpoints=0 -cf",
    )
    seen = {}
    for variables in ({}, without_c):
        cli.env |= variables
        (source := tmp_path / f"source{len(seen)}").mkdir()
        storage = mount(source, writable=True)
        generated, saved = (cli.run(line, storage.path / str(nth)).metrics for nth, line in enumerate(lines))
        calls = sorted(call[1:] for call in storage.calls("write") if call.name.endswith((".tfrecord", ".pt")))
        counts = [{name: each["count"] for name, each in job["operations"].items()} for job in (generated, saved)]
        seen[generated["io_engine"]] = calls, counts, [path.read_bytes() for path in sorted(source.rglob("*.tfrecord"))]
    assert seen["threads"] == seen["python"]
    assert len(seen["python"][0]) > 4


@pytest.mark.parametrize("model", ["retinanet", "resnet50"])
def test_a_short_file_is_named(cli, tmp_path, without_c, model):
    cli.datagen(tmp_path, model, 4, *SMALL[model])
    path = min((tmp_path / model / "train").iterdir())
    size = path.stat().st_size
    os.truncate(path, size - 1)
    cli.env |= without_c
    job = cli.run(f"training run -m {model} {FAST} -dd", tmp_path)
    assert (job.code, status_of_the_loop(job)) == (1, "warning")
    assert f"{path} is short: it has {size - 1:,} of {size:,} bytes" in job.result["message"]
