"""Small datasets: parameters that scale ours down, and DLIO's kind, written with the libraries that DLIO uses."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedbench.workloads import catalog, params
from feedbench.workloads.content import Content
from feedbench.workloads.formats import format_of
from feedbench.workloads.formats.parquet_writer import arrow_schema
from feedbench.workloads.manifest import Manifest

TINY_CHECKPOINTS = "-p model.num_layers=1 model.transformer.hidden_size=64 checkpoint.time_between_checkpoints=0"
# 37 MB of weights.
SMALL_MODEL = (
    "-m llama3-8b -p model.num_layers=4 model.transformer.hidden_size=512 model.transformer.ffn_hidden_size=2048 "
    "model.transformer.vocab_size=3000"
)
SMALL = {
    "retinanet": ["dataset.record_length_bytes=10000"],
    "unet3d": ["dataset.record_length_bytes=90000", "dataset.record_length_bytes_stdev=30000"],
    "cosmoflow": ["dataset.record_length_bytes=40000", "dataset.record_length_bytes_stdev=1000"],
    "resnet50": ["dataset.record_length_bytes=900", "dataset.num_samples_per_file=100"],
    "dlrm": ["dataset.num_samples_per_file=100", "dataset.parquet.row_group_size=32"],
    "flux": ["dataset.num_samples_per_file=2"],
}


def workload(model, **overrides):
    """Overrides are dotted keys with __ for the dots."""
    stock = catalog.workload(model, catalog.accelerators(model)[0])
    return params.apply(stock, {key.replace("__", "."): value for key, value in overrides.items()})


def generated(dataset, index=0):
    """The format, and the bytes of one file."""
    schema = arrow_schema(dataset.columns) if dataset.format == "parquet" else ""
    file_format, data = format_of(dataset, Manifest(dataset=dataset, arrow_schema=schema)), bytearray()
    content = Content(dataset.seed)
    content.begin(index, file_format.size(index), data.extend)
    file_format.write(index, content)
    assert content.end() == file_format.size(index)
    return file_format, bytes(data)


def reader(data):
    return lambda offset, count: data[offset : offset + count]


def foreign(root, extension, count, subfolders=0, rows=60):
    random = np.random.default_rng(1)
    paths = []
    for index in range(count):
        folder = root / "train" / (str(index % subfolders).zfill(len(str(subfolders))) if subfolders else "")
        folder.mkdir(parents=True, exist_ok=True)
        paths.append(path := folder / f"img_{index:0{len(str(count))}}_of_{count}.{extension}")
        if extension == "jpeg":
            path.write_bytes(random.bytes(5000 + index))
        elif extension == "npz":
            np.savez(path, x=random.integers(255, size=(50 + index, 60, 1), dtype=np.uint8), y=[0])
        elif extension == "parquet":
            pq.write_table(pa.table({"a": random.random(rows), "b": random.random(rows)}), path, row_group_size=25)
        else:
            dataset = workload("resnet50", dataset__record_length_bytes=400 + 99 * index).dataset
            path.write_bytes(generated(params.apply(dataset, {"num_samples_per_file": rows}), index)[1])
    return paths


class _Holes:
    """Takes a format's framing and leaves holes for its noise."""

    def __init__(self, file):
        self.skip = lambda count: file.seek(count, os.SEEK_CUR)
        # Page headers would fill most of the holes' blocks, and no rank looks at them.
        self.put = lambda data: file.write(data) if len(data) > 2**20 else self.skip(len(data))


def sparse_dlrm(data_dir):
    """One file of 4,718,592 rows, the most that any release of dlrm had, with its real footer, on 11 MB of disk."""
    (data_dir / "dlrm/train").mkdir(parents=True)
    with open(data_dir / "dlrm/train/img_0_of_1.parquet", "wb") as file:
        format_of(workload("dlrm", dataset__num_samples_per_file=4_718_592).dataset).write(0, _Holes(file))
