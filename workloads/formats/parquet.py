"""Parquet: a footer, then one raw range for each row group."""

from functools import cached_property

from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats.base import Extents, Format, Out, Read
from feedbench.workloads.formats.parquet_footer import read_extents
from feedbench.workloads.formats.parquet_writer import ParquetWriter


class ParquetFormat(Format):
    counts_samples = True

    def size(self, index: int) -> int:
        return self._writer.size

    def write(self, index: int, out: Out) -> None:
        self._writer.write(index, out)

    def samples_per_range(self, transfer_size: int) -> int:
        return self.dataset.parquet.row_group_size

    def extents(self, size: int, read: Read) -> Extents:
        extents, wanted = read_extents(size, read), self.dataset.num_samples_per_file
        if extents.samples[-1] < wanted:
            raise Damaged(f"is short: it has {extents.samples[-1]:,} of {wanted:,} rows")
        return extents

    def discover(self, size: int, read: Read) -> Extents:
        return read_extents(size, read)

    @cached_property
    def _writer(self) -> ParquetWriter:
        return ParquetWriter(self.dataset, self.manifest.arrow_schema if self.manifest else "")
