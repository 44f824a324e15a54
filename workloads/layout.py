"""Where a dataset's files lie. Names are DLIO's, and are computed from the index, never listed."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from feedbench.workloads import catalog
from feedbench.workloads.workload import Dataset

TRAIN = "train"
INDEX = "index/train"
# OneFlow's names.
PART = "part-%05d"
EMPTY_FOLDERS = ("valid", "test")

_NAME = re.compile(r"([\w.-]+)_(\d+)_of_([1-9]\d*)\.(npz|jpeg|tfrecord|parquet)", re.ASCII)


class Naming(Struct, frozen=True):
    """What one file's name says about the dataset that it is part of."""

    prefix: str
    digits: int
    generated: int
    format: str


def parse_name(name: str) -> Naming | None:
    match = _NAME.fullmatch(name)
    return Naming(match[1], len(match[2]), int(match[3]), match[4]) if match else None


def dataset_root(data_dir: str, model: str) -> str:
    """Add the model's name to a path as mlpstorage does: unless it already ends in the name of any model."""
    return data_dir if data_dir.endswith(tuple(catalog.models())) else os.path.join(data_dir, model)


def subfolder(number: int, count: int) -> str:
    return str(number).zfill(len(str(count)))


class Layout:
    def __init__(self, root: str, dataset: Dataset, digits: int = 0) -> None:
        """Name a dataset's files. `digits` is the index's padding, where it is not the generator's."""
        self.root = root
        self.train = os.path.join(root, TRAIN)
        self.subfolders = dataset.num_subfolders_train if dataset.num_subfolders_train > 1 else 0
        count = dataset.num_files_generated
        name = f"{dataset.file_prefix}_%0{digits or len(str(count))}d_of_{count}.{dataset.format}"
        name = PART if dataset.format == "ofrecord" else name
        self._name = name.encode()
        self._nested = f"%0{len(str(self.subfolders))}d/{name}".encode()

    def name(self, index: int) -> bytes:
        """Relative to the train folder, and in bytes, which is the cheapest way to open a file."""
        if self.subfolders:
            return self._nested % (index % self.subfolders, index)
        return self._name % index

    def names(self, indices: list[int]) -> Iterator[bytes]:
        return map(self.name if self.subfolders else self._name.__mod__, indices)

    def path(self, index: int) -> str:
        return os.path.join(self.train, os.fsdecode(self.name(index)))

    def index_path(self, index: int) -> str:
        """Return the path of a TFRecord file's index, which is never in a subfolder."""
        return os.path.join(self.root, INDEX, os.fsdecode(self._name % index) + ".idx")
