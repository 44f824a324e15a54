"""The append-only record of a run. It can be read at any moment, and a torn last entry is ignored.

After the magic line, each entry is its length and CRC-32 (little-endian, 4 bytes each), its time in
seconds (a double), its kind (a byte), and that many bytes of zlib-compressed MessagePack. Time and
kind are outside the compression so that a reader can seek without decoding.
"""

import contextlib
import os
import struct
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

import msgspec
from msgspec import Struct

from feedbench.engine.records import runs
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.operations import Histogram
from feedbench.engine.telemetry.samples import Death, Latencies, Phase, Stack, Tick
from feedbench.engine.telemetry.snapshot import Totals
from feedbench.workloads.errors import Refusal


class Pulse(Struct):
    """All ranks together. There is one for every second, also where ticks are thinned."""

    phase: Phase
    totals: Totals
    # How long the job's output was.
    output_bytes: int
    histograms: dict[str, Histogram] = {}


Entry = Tick | Pulse | Death | Stack | Finding | Latencies
EntryType = TypeVar("EntryType", bound=Entry)
# An entry's kind is its place here. Only add.
_KINDS: tuple[type[Entry], ...] = (Tick, Pulse, Death, Stack, Finding, Latencies)
_MAGIC = b"feedbench journal 1\n"
_HEADER = struct.Struct("<IIdB")
_MAX_ENTRY_BYTES = 1 << 27


class JournalWriter:
    def __init__(self, path: Path) -> None:
        self._file = open(path, "xb", buffering=0, opener=runs.private)  # noqa: SIM115
        self._write(_MAGIC)

    def append(self, elapsed_s: float, entry: Entry) -> None:
        body = zlib.compress(msgspec.msgpack.encode(entry), 1)
        header = _HEADER.pack(len(body), zlib.crc32(body), elapsed_s, _KINDS.index(type(entry)))
        self._write((b"" if self._file.tell() else _MAGIC) + header + body)

    def _write(self, data: bytes) -> None:
        """Append an entry. On a disk that is full or has failed it is left out whole, and the run goes on."""
        start = self._file.tell()
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError:
            with contextlib.suppress(OSError):
                self._file.truncate(self._file.seek(start))


class Entries(Generic[EntryType]):
    """Those of one kind, in order. Each is decoded when it is asked for."""

    def __init__(self, file: BinaryIO, kind: type[EntryType]) -> None:
        self._file, self._decoder = file, msgspec.msgpack.Decoder(kind)
        self.seconds, self.offsets = array("d"), array("q")

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, nth: int) -> EntryType:
        offset = self.offsets[nth]
        try:
            if (body := _body(self._file, offset)) is not None:
                return self._decoder.decode(zlib.decompressobj().decompress(body, _MAX_ENTRY_BYTES))
        except (zlib.error, msgspec.DecodeError, UnicodeDecodeError):
            pass
        raise Refusal(f"{self._file.name} is damaged at byte {offset:,}. Restore it from a copy.")

    def __iter__(self) -> Iterator[EntryType]:
        return map(self.__getitem__, range(len(self)))

    def count_until(self, elapsed_s: float) -> int:
        return bisect_right(self.seconds, elapsed_s)


class JournalReader:
    """The entries that were whole when it was opened."""

    def __init__(self, path: Path) -> None:
        self._file = file = path.open("rb")
        self.ticks, self.pulses, self.deaths = Entries(file, Tick), Entries(file, Pulse), Entries(file, Death)
        self.stacks, self.findings = Entries(file, Stack), Entries(file, Finding)
        self.latencies = Entries(file, Latencies)
        if not _MAGIC.startswith(file.read(len(_MAGIC))):
            file.close()
            raise Refusal(f"{path} is not a journal that this feedbench can read. Upgrade, or check the path.")
        self._index()

    def close(self) -> None:
        self._file.close()

    def _index(self) -> None:
        file, offset, last = self._file, len(_MAGIC), None
        kinds: list[Entries[Any]]
        kinds = [self.ticks, self.pulses, self.deaths, self.stacks, self.findings, self.latencies]
        size = os.fstat(file.fileno()).st_size
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length, _, elapsed_s, kind = _HEADER.unpack(header)
            if not length or (end := file.seek(length, os.SEEK_CUR)) > size or not 0 <= elapsed_s < 1e9:
                break
            # A later release may know more kinds.
            if kind < len(kinds):
                last = kinds[kind]
                last.seconds.append(elapsed_s)
                last.offsets.append(offset)
            offset = end
        # After a crash of the machine, the file may be as long as its last entry and yet not hold it.
        if last and _body(file, last.offsets[-1]) is None:
            del last.seconds[-1], last.offsets[-1]


def rewritten(path: Path, change: Callable[[bytes], bytes]) -> Iterator[bytes]:
    """Yield a copy of a journal in which `change` has gone over each entry."""
    with path.open("rb") as file:
        yield file.read(len(_MAGIC))
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length, crc, elapsed_s, kind = _HEADER.unpack(header)
            if not length or length > _MAX_ENTRY_BYTES or zlib.crc32(body := file.read(length)) != crc:
                return
            body = zlib.compress(change(zlib.decompressobj().decompress(body, _MAX_ENTRY_BYTES)), 1)
            yield _HEADER.pack(len(body), zlib.crc32(body), elapsed_s, kind) + body


def _body(file: BinaryIO, offset: int) -> bytes | None:
    length, crc, _, _ = _HEADER.unpack(os.pread(file.fileno(), _HEADER.size, offset))
    body = os.pread(file.fileno(), length, offset + _HEADER.size)
    return body if zlib.crc32(body) == crc else None
