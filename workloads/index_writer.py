"""Writing an index, in the format that `index` describes."""

import os
import shutil
import tempfile
from pathlib import Path

import msgspec

from feedbench.workloads.index import MAGIC, ROW, TABLE_AT, Header
from feedbench.workloads.varint import varint


class IndexWriter:
    """Streams to nameless files, so a scan that is cut off leaves nothing behind."""

    def __init__(self, path: Path, root: str) -> None:
        self._path, self.header = path, Header(root=root)
        self._table, self._details = (tempfile.TemporaryFile(dir=path.parent) for _ in range(2))  # noqa: SIM115

    def add_folder(self, name: bytes) -> int:
        """Add a folder, whose `name` is empty or ends in a slash, and return its place."""
        place = self.header.details_bytes
        self.header.details_bytes += self._details.write(name + b"\0")
        return place

    def add_file(self, folder: int, name: bytes, size: int, parts: list[tuple[int, int, int]]) -> None:
        """Add a file. Each of `parts` is its samples, its first byte and its length."""
        header = self.header
        header.files += 1
        header.largest_file_bytes = max(header.largest_file_bytes, size)
        for samples, start, length in parts:
            self._table.write(ROW.pack(header.details_bytes, length))
            header.details_bytes += self._details.write(b"%b%b%b\0" % (varint(folder), varint(start), name))
            header.entries += 1
            header.samples += samples
            header.total_bytes += length

    def finish(self) -> None:
        """Put the index in place by rename, so that runs which have mapped an earlier one keep it."""
        partial = self._path.with_name(f".{self._path.name}.{os.urandom(4).hex()}")
        try:
            with partial.open("xb") as whole:
                whole.write((MAGIC + msgspec.json.encode(self.header)).ljust(TABLE_AT))
                for part in (self._table, self._details):
                    with part:
                        part.seek(0)
                        shutil.copyfileobj(part, whole)
            partial.rename(self._path)
        finally:
            partial.unlink(missing_ok=True)
