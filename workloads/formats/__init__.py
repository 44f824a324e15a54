"""File formats. Each writes a file, and turns one into byte ranges and sample counts without decoding it."""

from feedbench.workloads.formats.base import Format
from feedbench.workloads.formats.jpeg import Jpeg
from feedbench.workloads.formats.npz import Npz
from feedbench.workloads.formats.ofrecord import OfRecord
from feedbench.workloads.formats.parquet import ParquetFormat
from feedbench.workloads.formats.tfrecord import TfRecord
from feedbench.workloads.manifest import Manifest
from feedbench.workloads.workload import Dataset

_FORMATS: dict[str, type[Format]] = {
    "jpeg": Jpeg,
    "npz": Npz,
    "ofrecord": OfRecord,
    "parquet": ParquetFormat,
    "tfrecord": TfRecord,
}


def format_of(dataset: Dataset, manifest: Manifest | None = None) -> Format:
    return _FORMATS[dataset.format](dataset, manifest)
