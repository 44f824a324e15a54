"""Tell a tree's training data from the labels, indexes and checksums that lie beside it, by their names."""

import os
import re
from collections import Counter
from collections.abc import Iterator

from feedbench.workloads import units
from feedbench.workloads.errors import Refusal

# These hold one sample, and are not opened: a tree can have millions.
ONE_SAMPLE = re.compile(rb".*\.(jpe?g|png|bmp|gif|tiff?|webp|dcm|wav|flac|mp3|mp4|avi|npz|npy|txt|xml)", re.I | re.S)
# These often hold many, which only decoding could count.
MANY_SAMPLES = re.compile(
    rb".*\.(gz|tgz|zstd?|bz2|xz|zip|bin|mds|h5|hdf5|arrow|jsonl|ndjson|[ct]sv|rec|l?mdb|db|sqlite3?|ldb|sst|beton"
    rb"|avro|orc|feather|lance|nc|array_record)",
    re.I | re.S,
)
PACKED = re.compile(rb"(.*)\.(?:gz|zstd?|bz2|xz)", re.I | re.S)
# What writers leave beside their data, and no training step reads.
SIDE_FILES = re.compile(
    rb"_(common_)?metadata|_SUCCESS|_committed_.*|_started_.*|(README|LICEN[CS]E|COPYING|NOTICE|CITATION)(\..*)?"
    rb"|(dataset_infos?|dataset_dict|features|state)\.json|(MD5|SHA\d+)SUMS?(\..*)?|checksums?\..*|lock\.mdb"
    rb"|.*\.(tfindex|crc|idx|index|md5|sha\d+|lock|md|ya?ml|py|sh|log)|feedbench-manifest\..*",
    re.S,
)
# These are the data of a tree that has little else, and otherwise its labels and captions.
TEXT = re.compile(rb".*\.(txt|xml|jsonl?|[ct]sv|cls|labels?|caption|lab|srt|vtt)", re.I | re.S)
# Text is labels if it is at most the first share of a tree's bytes, and the data if it is at least the second.
_LABELS_SHARE, _DATA_SHARE = 0.4, 0.9
_SIZES_SAMPLED = 200


def text_is_labels(root: bytes) -> bool:
    """Say whether a tree's text files only describe its other files. Raise a Refusal if their sizes do not tell."""
    counts: Counter[tuple[bool, bytes]] = Counter()
    sampled_bytes: Counter[tuple[bool, bytes]] = Counter()
    for entry in _files(root):
        kind = bool(TEXT.fullmatch(entry.name)), extension(entry.name)
        counts[kind] += 1
        if counts[kind] <= _SIZES_SAMPLED:
            sampled_bytes[kind] += _size(entry)
    sizes = {kind: sampled_bytes[kind] * count / min(count, _SIZES_SAMPLED) for kind, count in counts.items()}
    text, other = (sum(size for kind, size in sizes.items() if kind[0] == wanted) for wanted in (True, False))
    if _LABELS_SHARE * (text + other) < text < _DATA_SHARE * (text + other):
        most = {is_text: os.fsdecode(name) for is_text, name in sorted(sizes, key=sizes.__getitem__)}
        raise Refusal(
            f"Cannot tell whether the {units.size(text)} of text files in {os.fsdecode(root)} are samples, or labels "
            f"of the other {units.size(other)}. Name the samples: --only '*{most[True]}' or --only '*{most[False]}'."
        )
    return text <= _LABELS_SHARE * (text + other)


def extension(name: bytes) -> bytes:
    """Return a name's ending with its dot, or nothing if that is no word, as in part.00017."""
    ending = os.path.splitext(name)[1].lower()
    return ending if ending[1:2].isalpha() and len(ending) <= 16 else b""


def _files(root: bytes) -> Iterator[os.DirEntry[bytes]]:
    folders = [root]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in (entry for entry in entries if not entry.name.startswith(b".")):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif not SIDE_FILES.fullmatch(entry.name):
                        yield entry
        except OSError:
            # The scan itself names what cannot be read.
            continue


def _size(entry: os.DirEntry[bytes]) -> int:
    try:
        return entry.stat().st_size if entry.is_file() else 0
    except OSError:
        return 0
