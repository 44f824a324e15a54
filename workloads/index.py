"""The index of somebody's own files. Ranks map it, so it costs them no memory of their own.

After the magic line and a JSON header, padded to 8 KiB, comes a table of 16 bytes an entry: where its details
are, and its length in bytes. The details follow: its folder's place among them and its first byte, as varints, and
its name. Names end in a zero byte, places count from the end of the table, and numbers are little-endian.
"""

import mmap
import os
import struct
from functools import cache

from msgspec import Struct

from feedbench.workloads import stored
from feedbench.workloads.errors import Refusal

MAGIC = b"feedbench index\n"
TABLE_AT = 8192
ROW = struct.Struct("<QQ")


class Header(Struct, kw_only=True):
    version: int = 1
    root: str
    files: int = 0
    # A file, or a row group of a Parquet file.
    entries: int = 0
    samples: int = 0
    total_bytes: int = 0
    largest_file_bytes: int = 0
    details_bytes: int = 0


class Index:
    def __init__(self, path: str, root: str | None) -> None:
        """Open an index. `root` is where the tree is now, if not where it was."""
        try:
            with open(path, "rb") as file:
                start = file.read(TABLE_AT)
                if not start.startswith(MAGIC):
                    raise Refusal(f"{path} is not an index. Make one with `feedbench training scan`.")
                self._map = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        except OSError as error:
            raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
        self.header: Header = stored.decode(start[len(MAGIC) :], Header, path)
        self._details_at = TABLE_AT + ROW.size * self.header.entries
        if self.header.entries < 1 or len(self._map) != self._details_at + self.header.details_bytes:
            raise Refusal(f"{path} is cut short or damaged. Scan again.")
        self._path, self.train = path, root or self.header.root

    def entry(self, number: int) -> tuple[bytes, int, int]:
        """Return an entry's file name below the root, its first byte, and its end."""
        place, length = ROW.unpack_from(self._map, TABLE_AT + ROW.size * number)
        try:
            folder, at = self._number(self._details_at + place)
            start, at = self._number(at)
            name = self._text(self._details_at + folder) + self._text(at)
        except (IndexError, OverflowError):
            raise Refusal(f"{self._path} is damaged. Scan again.") from None
        return name, start, start + length

    def name(self, number: int) -> bytes:
        return self.entry(number)[0]

    def path(self, number: int) -> str:
        """Return an entry's path for showing. A name need not be UTF-8."""
        return os.path.join(self.train, self.name(number).decode(errors="backslashreplace"))

    def _text(self, at: int) -> bytes:
        return self._map[at : self._map.find(b"\0", at)]

    def _number(self, at: int) -> tuple[int, int]:
        value = shift = 0
        while (byte := self._map[at]) > 0x7F:
            value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
        return value | byte << shift, at + 1


@cache
def open_index(path: str, root: str | None = None) -> Index:
    return Index(path, root)
