"""A training workload's settings, in DLIO's sections and under DLIO's keys."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from feedbench.workloads.units import GIB, KIB, MIB

Count = Annotated[int, Meta(ge=1, le=10**12)]
Natural = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Shuffle = Literal["off", "seed", "random"]
Dtype = Literal["int8", "uint8", "float16", "int32", "float32", "int64", "float64"]

DTYPE_BYTES: dict[Dtype, int] = {
    "int8": 1,
    "uint8": 1,
    "float16": 2,
    "int32": 4,
    "float32": 4,
    "int64": 8,
    "float64": 8,
}


class Column(Struct, frozen=True):
    name: str
    dtype: Dtype = "float32"
    size: Count = 1


class Parquet(Struct, frozen=True):
    columns: tuple[Column, ...] = ()
    row_group_size: Count = 1024


class Dataset(Struct, frozen=True):
    format: Literal["npz", "jpeg", "tfrecord", "parquet", "ofrecord"]
    record_length_bytes: Annotated[float, Meta(ge=1, le=GIB)]
    record_length_bytes_stdev: Annotated[float, Meta(ge=0, le=GIB)] = 0
    num_samples_per_file: Count = 1
    # 0 until the sizing rule or the dataset on disk has given the count.
    num_files_train: Annotated[int, Meta(ge=0, le=10**12)] = 0
    # The N in the names. A run may read fewer.
    num_files_generated: Annotated[int, Meta(ge=0, le=10**12)] = 0
    num_subfolders_train: Annotated[int, Meta(ge=0, le=10**7)] = 0
    file_prefix: Annotated[str, Meta(pattern=r"^[\w.-]{1,100}$")] = "img"
    seed: Natural = 10
    parquet: Parquet = Parquet()

    @property
    def columns(self) -> tuple[Column, ...]:
        """A model with no columns of its own becomes one column of bytes in Parquet."""
        return self.parquet.columns or (Column("data", "uint8", int(self.record_length_bytes)),)

    @property
    def record_bytes(self) -> float:
        """A sample's nominal size."""
        if self.format == "parquet":
            return sum(DTYPE_BYTES[column.dtype] * column.size for column in self.columns)
        return self.record_length_bytes


class Reader(Struct, frozen=True):
    batch_size: Count = 1
    read_threads: Annotated[int, Meta(ge=0, le=1024)] = 1
    prefetch_size: Annotated[int, Meta(ge=0, le=4096)] = 2
    transfer_size: Annotated[int, Meta(ge=4 * KIB, le=GIB)] = 4 * MIB
    file_shuffle: Shuffle = "off"
    sample_shuffle: Shuffle = "off"
    odirect: bool = False

    @property
    def batches_ahead(self) -> int:
        """The batches that are read ahead. DLIO rounds a worker's share of prefetch_size up, and takes 2 for 0."""
        if not self.read_threads:
            return 0
        return self.read_threads * (-(-self.prefetch_size // self.read_threads) or 2)


class Train(Struct, frozen=True):
    epochs: Annotated[int, Meta(ge=1, le=10**6)] = 1
    computation_time: Annotated[float, Meta(ge=0, le=86400)] = 0
    # A cap on each epoch, despite the name. Below 1 there is none.
    total_training_steps: Annotated[int, Meta(ge=-1, le=2**63 - 1)] = -1
    seed: Natural = 123
    seed_change_epoch: bool = True


class Metric(Struct, frozen=True):
    au: Annotated[float, Meta(ge=0, le=1)] = 0.9


class StorageOptions(Struct, frozen=True):
    prefetch_window: Count = 64


class Storage(Struct, frozen=True):
    storage_options: StorageOptions = StorageOptions()


class Workload(Struct, frozen=True):
    dataset: Dataset
    reader: Reader = Reader()
    train: Train = Train()
    metric: Metric = Metric()
    storage: Storage = Storage()
