"""Every job that reads, with no flag about caches, on data that has just been written and so is in the client's."""

import os

from support.datasets import SMALL_MODEL

_TRAINING = "-m retinanet -dd {data} -p train.computation_time=0.3"
_CHECKPOINT = (
    "model.num_layers=20 model.transformer.vocab_size=256 model.transformer.hidden_size=256 "
    "model.transformer.ffn_hidden_size=896 checkpoint.time_between_checkpoints=0"
)
_KV = "-m tiny-1b --tensor-parallel 128"
FILES = 96
JOBS = {
    "training": f"training run --duration 4 {_TRAINING}",
    "torch": f"training run --loader torch --duration 4 {_TRAINING} reader.read_threads=2",
    "index": "training run --index {own}.index --duration 4 -p reader.batch_size=8 train.computation_time=0.1",
    "verify": "training verify -m retinanet -dd {data}",
    "checkpointing": f"checkpointing run -m llama3-8b -np 1 -ncw 1 -ncr 1 -cf {{own}} -p {_CHECKPOINT}",
    "kvcache": f"kvcache run {_KV} --num-users 4 --duration 4 --cache-dir {{own}}",
    "replay": f"kvcache replay {{own}}.jsonl {_KV} --cache-dir {{own}}",
    "modelload": "modelload run --model-dir {own}",
    "search": f"training search --max-accelerators 1 {_TRAINING} reader.batch_size=4 train.epochs=1",
    "sweep": f"training sweep --duration 2 --vary reader.read_threads=2,4 {_TRAINING}",
    "qualify": "qualify -m retinanet --time-budget 120 --max-size 100M -dd {own}",
}


def can_run(bed, name):
    """Only a mounted tree can be scanned into an index."""
    return name != "index" or "://" not in str(bed.folder)


def data_on(bed, cli):
    cli.datagen(data := f"{bed.folder}/data", "retinanet", FILES)
    return data


def run(bed, cli, name, data):
    """Return the finished job, the bytes that it says it read, and those that the server counted meanwhile."""
    own = f"{bed.folder}/{name}-{os.urandom(4).hex()}"
    line = JOBS[name].format(data=data, own=own)
    # An index and a trace are files, also where the data is in objects.
    if "://" in own:
        line = line.replace(f"{own}.", f"{cli.results.parent}/{name}.")
    if file := next((word for word in line.split() if word.endswith((".index", ".jsonl"))), None):
        maker = (
            f"training scan {data}/retinanet/train --index" if name == "index" else "kvcache maketrace --requests 30"
        )
        assert cli.run(maker, file).code == 0
    if name == "modelload":
        assert cli.run(f"modelload datagen {SMALL_MODEL} --model-dir", own).code == 0
    before = bed.served_bytes()
    job = cli.run(line)
    served = bed.served_bytes() - before
    return job, sum(run["metrics"].get("read_bytes") or 0 for run in job.result.get("runs") or [job.result]), served
