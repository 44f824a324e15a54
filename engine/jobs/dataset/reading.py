"""How a rank's reads are cut into tasks, and how many are in flight. Both loaders and preflight go by this."""

from feedbench.engine.io import engines
from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.workloads.formats import format_of

# How many requests DLIO keeps in flight for each reader with direct I/O.
_DIRECT_DEPTH = 64
MAX_THREADS = 1024


class Reading:
    """A task is a batch of one-sample files, as a DLIO worker reads them, or one range of a file of many samples."""

    def __init__(self, group: DatasetGroup) -> None:
        workload = group.workload
        reader, per_file = workload.reader, workload.dataset.num_samples_per_file
        most = _DIRECT_DEPTH if reader.odirect else group.target.backend.usual_depth
        deep, self.depth = most > 1, min(most, workload.storage.storage_options.prefetch_window)
        self.lanes = max(1, reader.read_threads)
        per_range = format_of(workload.dataset).samples_per_range(reader.transfer_size)
        self.in_ranges = per_file > 1 or per_range is not None
        if self.in_ranges:
            self.per_task = min(per_range or per_file, per_file)
        else:
            self.per_task = reader.batch_size if self.depth == 1 or group.uses_torch else 1
        ahead = max(1, reader.batches_ahead) * reader.batch_size
        self.tasks_ahead = -(-ahead // self.per_task)
        # A range can hold many batches, and each reader may be one range ahead.
        self.steps_ahead = max(ahead, self.lanes * self.per_task * self.in_ranges) // reader.batch_size
        in_bound = self.tasks_ahead if self.in_ranges else ahead
        self.wanted_threads = min(self.lanes * self.depth, max(self.lanes, in_bound if deep else self.tasks_ahead))
        self.threads = min(self.wanted_threads, MAX_THREADS)
        # A file that is read in ranges stays open between them, while the next ones are begun.
        self.open_files = self.threads + self.lanes * (self.in_ranges and self.per_task < per_file)


def checks_framing(group: DatasetGroup) -> bool:
    """Say whether only a file's own framing can show that it is whole. A raw jpeg has none."""
    return not group.manifest and not group.index and group.workload.dataset.format != "jpeg"


def obstacle(group: DatasetGroup, engine: str) -> str | None:
    """Say why a native engine cannot make this group's requests on this host, if it cannot."""
    if own := _work_for_python(group):
        return own
    if engine == "io_uring" and group.uses_torch:
        return "the DataLoader's workers use threads"
    return engines.obstacle(group.target, engine)


def _work_for_python(group: DatasetGroup) -> str | None:
    if group.cache_dir:
        return "a node-local cache is read from Python"
    if group.workload.dataset.format == "ofrecord" or (checks_framing(group) and not Reading(group).in_ranges):
        return "the framing of these files is checked in Python as they are read"
    return None


def wanted_engine(group: DatasetGroup) -> str:
    """Return the engine for this group. Preflight has refused one that was asked for and cannot be used."""
    if group.io_engine == "python" or _work_for_python(group):
        return "python"
    # Buffered reads are copies, which many threads make faster than one. A range is too large for the calls to matter.
    gains = not engines.may_block(group.target) and not Reading(group).in_ranges and group.has_au
    wanted = group.io_engine == "io_uring" or (group.io_engine == "auto" and gains)
    return "io_uring" if wanted and not group.uses_torch else "threads"
