"""An installed DLIO beside feedbench: its rate, its figures on the same slow storage, and each other's datasets."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml
from harness import workspace
from support.storage import Storage

from feedbench.engine.launch import launcher
from feedbench.engine.launch.placement import Launching
from feedbench.workloads import catalog, params

# The others need TensorFlow, or readers that a workload file alone does not choose.
LOADED_BY_TORCH = ("retinanet", "unet3d")
_OURS_ALONE = ("dataset.seed", "dataset.num_files_generated", "dataset.parquet", "reader.transfer_size", "storage.")
# With this key, both tools read by direct I/O.
_WINDOW = "storage.storage_options.prefetch_window"


def command(installed, scratch, data, model, files, ranks, changes, generate=False):
    """Write its workload file into `scratch`, and return the command that runs it."""
    workload = params.apply(catalog.workload(model, "b200"), changes | {"dataset.num_files_train": files})
    settings = {key: value for key, value in params.flatten(workload).items() if not key.startswith(_OURS_ALONE)}
    settings |= {key: int(value) for key, value in settings.items() if key.startswith("dataset.record_length")}
    settings |= {"framework": "pytorch", "reader.data_loader": "pytorch", "reader.multiprocessing_context": "fork"}
    settings |= {
        "workflow.generate_data": generate,
        "workflow.train": not generate,
        "dataset.data_folder": f"{data}/{model}",
    }
    tree = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    if window := changes.get(_WINDOW):
        # As mlpstorage's --o-direct sets them.
        options = {"storage_library": "s3dlio", "uri_scheme": "direct", "prefetch_window": window}
        tree["storage"] = {"storage_type": "direct_fs", "storage_root": str(data), "storage_options": options}
        tree["dataset"]["data_folder"] = model
        # At f6796ed it takes its own direct:// URLs for paths below its working folder.
        (scratch / "direct:").symlink_to("/")
    (scratch / "workload").mkdir()
    (scratch / "workload/compared.yaml").write_text(yaml.dump(tree))
    program = [f"{installed}/bin/dlio_benchmark", "workload=compared", f"++hydra.run.dir={scratch}/out"]
    return launcher.ranks(Launching(), (), ranks, [*program, f"--config-dir={scratch}"], scratch).words


def run(installed, data, model, files, ranks, changes, generate=False):
    """Return its figures under our names."""
    workload = params.apply(catalog.workload(model, "b200"), changes)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        words = command(installed, scratch, data, model, files, ranks, changes, generate)
        done = subprocess.run(
            words, cwd=scratch, env=os.environ | launcher.rank_variables(Launching()), capture_output=True, text=True
        )
        assert not done.returncode, done.stderr[-3000:]
        if generate:
            return None
        metric = json.loads((scratch / "out/summary.json").read_text())["metric"]
    samples_per_s = metric["train_throughput_mean_samples_per_second"]
    rate = samples_per_s * workload.dataset.record_bytes
    return {"au_percent": metric["train_au_mean_percentage"], "samples_per_s": samples_per_s, "read_bytes_per_s": rate}


def compare(table, installed, disk):
    """Opens are so slow that the storage is the limit. Files are small, so that both tools make one request a file."""
    small = {"dataset.record_length_bytes": 10_000, "dataset.record_length_bytes_stdev": 0, "train.epochs": 1}
    for model, files, changes in (
        ("retinanet", 9600, small),
        ("retinanet", 9600, small | {_WINDOW: 2}),
        ("unet3d", 2800, small | {"train.computation_time": 0.02}),
    ):
        listed = [f"{key}={value}" for key, value in changes.items()]
        flags, latency = ("--o-direct", 0.08) if _WINDOW in changes else ("", 0.04)
        with workspace(disk) as (cli, scratch):
            cli.datagen(scratch / "ours", model, files, *listed)
            run(installed, scratch / "theirs", model, files, 1, small, generate=True)
            # DLIO's direct I/O refuses a root that it may not write to.
            ours_slowly, theirs_slowly = (
                Storage(scratch / name, scratch / f"fuse-{name}", latency=latency, writable=True)
                for name in ("ours", "theirs")
            )
            try:
                ours = cli.run(f"training run -m {model} -na 2 {flags} -dd", theirs_slowly.path, "-p", *listed).metrics
                theirs = run(installed, ours_slowly.path, model, files, 2, changes)
            finally:
                ours_slowly.close()
                theirs_slowly.close()
        for name in ("au_percent", "samples_per_s"):
            off = ours[name] / theirs[name] - 1
            measured = f"{ours[name]:.1f} against DLIO's {theirs[name]:.1f}: {off:+.1%}"
            table.row(f"{model} {flags}, on slow storage: {name}", measured, "within 3%", abs(off) <= 0.03)
