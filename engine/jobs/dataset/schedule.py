"""Which samples of which files a rank reads in an epoch, and in what order. Nothing here grows with the dataset."""

import itertools
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.workloads.shuffle import shuffled


class Part(NamedTuple):
    """Samples `start` to `stop` of one file."""

    file: int
    start: int
    stop: int


def passes(group: DatasetGroup, epoch: int) -> Iterable[int]:
    """Return the epochs whose orders this one reads in turn. Only one that the clock ends has more than its own."""
    return itertools.count(epoch) if group.duration_s else (epoch,)


def whole_files(group: DatasetGroup, rank: int, epoch: int) -> Iterator[int]:
    return chain.from_iterable(own_files(group, rank, each) for each in passes(group, epoch))


def ranges(group: DatasetGroup, rank: int, epoch: int, lanes: int, per_range: int) -> Iterator[tuple[Part, Part]]:
    """Yield a rank's ranges. A pass is finished before the next begins, so that no file is open twice."""
    return chain.from_iterable(interleaved(parts(group, rank, each), lanes, per_range) for each in passes(group, epoch))


def own_files(group: DatasetGroup, rank: int, epoch: int) -> Iterator[int]:
    """Yield the files dealt to this rank, the same number to each."""
    count = group.workload.dataset.num_files_train
    return _files_at(range(rank, count - count % group.ranks, group.ranks), group, epoch)


def parts(group: DatasetGroup, rank: int, epoch: int) -> Iterator[Part]:
    """Yield the rank's own files, and then any samples that its steps still lack.

    The step count assumes that samples divide evenly between ranks, and files need not. So the
    files left over from dealing are cut up, and each rank reads a part that no other does.
    """
    dataset = group.workload.dataset
    per_file, count = dataset.num_samples_per_file, dataset.num_files_train
    yield from (Part(file, 0, per_file) for file in own_files(group, rank, epoch))
    lacking = group.steps_per_epoch * group.workload.reader.batch_size - count // group.ranks * per_file
    sample, end = rank * lacking, (rank + 1) * lacking
    while sample < end:
        nth, start = divmod(sample, per_file)
        position = count - count % group.ranks + nth
        stop = min(per_file, start + end - sample)
        yield Part(next(_files_at(range(position, position + 1), group, epoch)), start, stop)
        sample += stop - start


def interleaved(whole: Iterator[Part], lanes: int, per_range: int) -> Iterator[tuple[Part, Part]]:
    """Cut parts into ranges, going round `lanes` files at a time as a set of readers would.

    Yields each range with the part that it is cut from.
    """
    while open_parts := list(islice(whole, lanes)):
        rounds = zip_longest(*(_ranges(part, per_range) for part in open_parts))
        yield from filter(None, chain.from_iterable(rounds))


def _ranges(part: Part, per_range: int) -> Iterator[tuple[Part, Part]]:
    for start in range(part.start - part.start % per_range, part.stop, per_range):
        yield Part(part.file, max(start, part.start), min(start + per_range, part.stop)), part


def _files_at(positions: range, group: DatasetGroup, epoch: int) -> Iterator[int]:
    seed = group.shuffle_seed(epoch)
    return iter(positions) if seed is None else shuffled(positions, group.workload.dataset.num_files_train, seed)
