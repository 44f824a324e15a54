"""Walking somebody's own tree of files into an index. It only reads, and holds one open folder for each level."""

import os
import re
from collections import Counter
from collections.abc import Iterator

from feedbench.engine.storage import shards
from feedbench.workloads.errors import Damaged, Refusal
from feedbench.workloads.index_writer import IndexWriter

_MAX_DEPTH = 200
# These hold one sample, and are not opened: a tree can have millions.
_ONE_SAMPLE = re.compile(rb".*\.(jpe?g|png|bmp|gif|tiff?|webp|dcm|wav|flac|mp3|mp4|avi|npz|npy|txt|xml)", re.I | re.S)
# These often hold many, which only decoding could count.
_MANY_SAMPLES = re.compile(rb".*\.(gz|tgz|zstd?|bz2|xz|zip|bin|mds|h5|hdf5|arrow|jsonl|csv|rec)", re.I | re.S)
# What writers leave beside their data, and no training step reads.
_SIDE_FILES = re.compile(
    rb"_(common_)?metadata|_SUCCESS|_committed_.*|_started_.*|README(\..*)?|(dataset_info|features)\.json"
    rb"|.*\.(tfindex|crc)|.*\.(tfrecords?|tar)\.(idx|index)|feedbench-manifest\..*",
    re.S,
)


class Scan:
    def __init__(self, writer: IndexWriter) -> None:
        self._writer = writer
        # By reason, and the first of each.
        self.left_out: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        # Files that were taken for one sample and may hold more, and the first of them.
        self.uncounted, self.first_uncounted = 0, ""
        self.counted = 0

    def walk(self, folder: bytes, below: bytes = b"") -> Iterator[None]:
        """Yields after each entry."""
        if below.count(b"/") > _MAX_DEPTH:
            raise Refusal(f"{_shown(folder)[:200]} is over {_MAX_DEPTH} folders deep. Scan a part of the tree.")
        place, listed = self._writer.add_folder(below), shards.listed(folder)
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    if entry.name.startswith(b"."):
                        self._leave_out("hidden", entry)
                    # Links to folders are not followed: they can lead in circles.
                    elif entry.is_dir(follow_symlinks=False):
                        yield from self.walk(entry.path, below + entry.name + b"/")
                    elif reason := self._add(place, entry, listed):
                        self._leave_out(reason, entry)
                except Damaged as damage:
                    self._leave_out(str(damage), entry)
                except OSError as error:
                    # Only a fault of this entry's. Our own writes fail with no name.
                    if not error.filename:
                        raise
                    self._leave_out(str(error.strerror).lower(), entry)
                yield

    def _add(self, folder: int, entry: os.DirEntry[bytes], listed: dict[bytes, int]) -> str | None:
        """Returns the reason if it is left out."""
        name = entry.name
        if not entry.is_file():
            return "not a regular file"
        if not (size := entry.stat().st_size):
            return "empty"
        if listed.get(name) == 0:
            return "also there unpacked"
        if _SIDE_FILES.fullmatch(name) or (listed and name not in listed):
            return "metadata"
        parts = None if _ONE_SAMPLE.fullmatch(name) else shards.parts(entry.path, size)
        if parts is None and name in listed:
            parts = [(listed[name], 0, size)]
        if parts == []:
            return "empty"
        self.counted += bool(parts)
        if not parts and _MANY_SAMPLES.fullmatch(name):
            self.uncounted, self.first_uncounted = self.uncounted + 1, self.first_uncounted or _shown(entry.path)
        self._writer.add_file(folder, name, size, parts or [(1, 0, size)])
        return None

    def _leave_out(self, reason: str, entry: os.DirEntry[bytes]) -> None:
        self.left_out[reason] += 1
        self.examples.setdefault(reason, _shown(entry.path))


def _shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")
