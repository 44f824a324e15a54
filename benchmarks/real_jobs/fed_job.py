"""One loop, fed by the library that the first word names. It keeps its own count of its waits in own.json.

With a second word, it writes that library's dataset into DATA instead.
"""

import importlib
import itertools
import json
import os
import sys
import tarfile
import time
from io import BytesIO
from pathlib import Path

import files
import torch
import tqdm

SAMPLE_BYTES, RANK = 250_000, int(os.environ.get("RANK", 0))
SAMPLES = files.BATCH * files.STEPS
SERVER = f"http://{os.environ['SERVER']}"


def prepare(library):
    samples = (os.urandom(SAMPLE_BYTES) for _ in range(SAMPLES))
    if library == "accelerate":
        importlib.import_module("datasets").Dataset.from_dict({"x": list(samples)}).save_to_disk(files.DATA / "arrow")
        return
    (folder := files.DATA / "samples").mkdir()
    for step, batch in enumerate(zip(*[samples] * files.BATCH, strict=True)):
        if library == "webdataset":
            with tarfile.open(folder / f"{step:04}.tar", "w") as shard:
                for number, sample in enumerate(batch):
                    (entry := tarfile.TarInfo(f"{step}-{number}.bin")).size = SAMPLE_BYTES
                    shard.addfile(entry, BytesIO(sample))
        elif library == "safetensors":
            tensor = torch.frombuffer(bytearray(b"".join(batch)), dtype=torch.uint8)
            importlib.import_module("safetensors.torch").save_file({"x": tensor}, folder / f"{step:04}.safetensors")
        else:
            (folder / f"{step:04}").write_bytes(b"".join(batch))


def checked(samples):
    files.in_loader(1)
    return torch.tensor([sample["x" if "x" in sample else "bin"].count(0) for sample in samples])


def accelerate():
    dataset = importlib.import_module("datasets").load_from_disk(files.DATA / "arrow")
    loader = torch.utils.data.DataLoader(dataset, files.BATCH, num_workers=1, collate_fn=checked)
    return importlib.import_module("accelerate").Accelerator(cpu=True).prepare(loader)


def s3fs():
    store = importlib.import_module("s3fs").S3FileSystem(anon=True, endpoint_url=SERVER)
    return (store.cat_file(f"samples/{step:04}") for step in itertools.count())


def webdataset():
    urls = [f"pipe:curl -s {SERVER}/samples/{step:04}.tar" for step in range(files.STEPS)]
    dataset = importlib.import_module("webdataset").WebDataset(urls, shardshuffle=False)
    return torch.utils.data.DataLoader(dataset, files.BATCH, num_workers=1, collate_fn=checked)


def safetensors():
    load = importlib.import_module("safetensors.torch").load_file
    return (load(path)["x"].clone() for path in sorted((files.DATA / "samples").iterdir()))


def shell():
    return (path.read_bytes() for path in sorted((files.DATA / "samples").iterdir()))


def checkpoint():
    saving = importlib.import_module("torch.distributed.checkpoint")
    torch.distributed.init_process_group("gloo")
    for step, batch in enumerate(shell(), 1):
        yield batch
        if step % 40 == 0:
            began, state = time.monotonic(), {f"part-{RANK}": torch.rand(5_000_000)}
            saving.save(state, checkpoint_id=f"{os.environ['SAVES']}/{step}")
            saves_s.append(time.monotonic() - began)


if sys.argv[2:]:
    sys.exit(prepare(sys.argv[1]))
saves_s, batches, waited_s = [], iter(globals()[sys.argv[1]]()), 0
next(batches)
started = time.monotonic()
for _ in tqdm.trange(files.STEPS - 2, desc="train", disable=bool(RANK)):
    asked = time.monotonic()
    next(batches)
    waited_s += time.monotonic() - asked
    files.in_step(RANK if sys.argv[1] == "checkpoint" else 1)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
took_s = time.monotonic() - started
if not RANK:
    demand = files.BATCH * SAMPLE_BYTES * (files.STEPS - 2) / (took_s - waited_s)
    own = {"wait_percent": 100 * (waited_s - sum(saves_s)) / took_s, "demand": demand, "saves_s": saves_s}
    Path("own.json").write_text(json.dumps(own))
