"""Walking somebody's own tree of files into an index. It only reads, and holds one open folder for each level."""

import fnmatch
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from feedbench.engine.storage import file_kinds, shards
from feedbench.workloads.errors import Damaged, Refusal
from feedbench.workloads.index_writer import IndexWriter

_MAX_DEPTH = 200
_END_BYTES, _LARGEST_SAMPLE_BYTES = 4096, 64 << 20


class Scan:
    def __init__(self, writer: IndexWriter, root: bytes, only: Sequence[str], counts_copies: bool) -> None:
        """Begin a scan. `only` are the patterns of the names that are samples, if the user has said."""
        self._writer, self._root, self._counts_copies = writer, os.path.realpath(root), counts_copies
        self._only = re.compile(os.fsencode("|".join(map(fnmatch.translate, only)))) if only else None
        self._text_is_labels = not only and file_kinds.text_is_labels(root)
        # The files that have several names, and the shards, as far as they have been counted.
        self._seen: set[int | bytes] = set()
        # By reason, and the first of each.
        self.left_out: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        # The files that were indexed, by the ending of their names.
        self.kinds: Counter[bytes] = Counter()
        # Files that were taken for one sample and may hold more, and the first of them.
        self.uncounted, self.first_uncounted = 0, ""
        self.counted = 0

    def walk(self, folder: bytes, below: bytes = b"") -> Iterator[None]:
        """Walk the tree, and yield after each entry."""
        if below.count(b"/") > _MAX_DEPTH:
            raise Refusal(f"{_shown(folder)[:200]} is over {_MAX_DEPTH} folders deep. Scan a part of the tree.")
        place, listed = self._writer.add_folder(below), shards.listed(folder)
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    if entry.name.startswith(b"."):
                        self._leave_out("hidden", entry)
                    elif _is_hub_store(entry.path):
                        self._leave_out("also there under their own names", entry)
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
        """Index a file, or return the reason why it is left out."""
        name = entry.name
        if not entry.is_file():
            return "not a regular file"
        if not (size := entry.stat().st_size):
            return "empty"
        if listed.get(name) == 0:
            return "also there unpacked"
        if reason := self._why_no_sample(entry, listed):
            return reason
        if not self._counts_copies and self._is_another_name(entry):
            return "a link to a file that is counted"
        parts = None if file_kinds.ONE_SAMPLE.fullmatch(name) else shards.parts(entry.path, size)
        if parts is None and name in listed:
            parts = [(listed[name], 0, size)]
        if parts == []:
            return "empty"
        if parts and not self._counts_copies and self._was_seen(_fingerprint(entry.path, size)):
            return "a copy of a shard that is counted"
        self.counted += bool(parts)
        self.kinds[file_kinds.extension(name)] += 1
        is_large = size > _LARGEST_SAMPLE_BYTES and not file_kinds.ONE_SAMPLE.fullmatch(name)
        if not parts and (is_large or file_kinds.MANY_SAMPLES.fullmatch(name)):
            self.uncounted, self.first_uncounted = self.uncounted + 1, self.first_uncounted or _shown(entry.path)
        self._writer.add_file(folder, name, size, parts or [(1, 0, size)])
        return None

    def _why_no_sample(self, entry: os.DirEntry[bytes], listed: dict[bytes, int]) -> str | None:
        name, path = entry.name, entry.path
        if self._only:
            return None if self._only.match(name) else "not named by --only"
        if file_kinds.SIDE_FILES.fullmatch(name) or (listed and name not in listed):
            return "metadata"
        if self._text_is_labels and file_kinds.TEXT.fullmatch(name):
            return "labels or metadata"
        if name.endswith(b".parquet") and os.path.exists(path.removesuffix(b".parquet") + b".tar"):
            return "metadata of a tar"
        if (packed := file_kinds.PACKED.fullmatch(path)) and os.path.isfile(packed[1]):
            return "also there unpacked"
        return None

    def _is_another_name(self, entry: os.DirEntry[bytes]) -> bool:
        if entry.is_symlink():
            below = os.path.relpath(target := os.path.realpath(entry.path), self._root)
            # A link into the tree gives way to the file itself, unless the walk does not come to that.
            if not any(part.startswith(b".") for part in below.split(b"/")) and not _is_hub_store(
                os.path.dirname(target)
            ):
                return not self._only or bool(self._only.match(os.path.basename(target)))
        found = entry.stat()
        return (entry.is_symlink() or found.st_nlink > 1) and self._was_seen(found.st_ino << 64 | found.st_dev)

    def _was_seen(self, key: int | bytes) -> bool:
        if key in self._seen:
            return True
        self._seen.add(key)
        return False

    def _leave_out(self, reason: str, entry: os.DirEntry[bytes]) -> None:
        self.left_out[reason] += 1
        self.examples.setdefault(reason, _shown(entry.path))


def _is_hub_store(folder: bytes) -> bool:
    """Hugging Face's cache keeps each file in blobs/ under its hash, and links to it by name from snapshots/."""
    return folder.endswith(b"/blobs") and os.path.isdir(folder.removesuffix(b"blobs") + b"snapshots")


def _fingerprint(path: bytes, size: int) -> bytes:
    """Return what a shard shares with its copy in another folder: its name, its size and a sample of its bytes."""
    with open(path, "rb", buffering=0) as file:
        starts = (0, size // 2, max(0, size - _END_BYTES))
        sample = b"".join(os.pread(file.fileno(), _END_BYTES, start) for start in starts)
    return hashlib.blake2b(b"%s %d %s" % (os.path.basename(path), size, sample), digest_size=16).digest()


def _shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")
