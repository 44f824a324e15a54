"""How a rank's reads are cut into tasks, and how many are in flight. Both loaders and preflight go by this."""

from feedbench.engine.rank import io_engine
from feedbench.engine.storage import backend_of
from feedbench.workloads.formats import format_of
from feedbench.workloads.plan import DatasetPlan

# How many requests DLIO keeps in flight for each reader with direct I/O.
_DIRECT_DEPTH = 64
MAX_THREADS = 1024


class Reading:
    """A task is a batch of one-sample files, as a DLIO worker reads them, or one range of a file of many samples."""

    def __init__(self, plan: DatasetPlan) -> None:
        workload = plan.workload
        reader, per_file = workload.reader, workload.dataset.num_samples_per_file
        most = _DIRECT_DEPTH if reader.odirect else backend_of(plan.folder).usual_depth
        deep, self.depth = most > 1, min(most, workload.storage.storage_options.prefetch_window)
        self.lanes = max(1, reader.read_threads)
        per_range = format_of(workload.dataset).samples_per_range(reader.transfer_size)
        self.in_ranges = io_engine.in_ranges(plan)
        if self.in_ranges:
            self.per_task = min(per_range or per_file, per_file)
        else:
            self.per_task = reader.batch_size if self.depth == 1 or plan.uses_torch else 1
        ahead = max(1, reader.batches_ahead) * reader.batch_size
        self.tasks_ahead = -(-ahead // self.per_task)
        # A range can hold many batches, and each reader may be one range ahead.
        self.steps_ahead = max(ahead, self.lanes * self.per_task * self.in_ranges) // reader.batch_size
        in_bound = self.tasks_ahead if self.in_ranges else ahead
        self.wanted_threads = min(self.lanes * self.depth, max(self.lanes, in_bound if deep else self.tasks_ahead))
        self.threads = min(self.wanted_threads, MAX_THREADS)
        # A file that is read in ranges stays open between them, while the next ones are begun.
        self.open_files = self.threads + self.lanes * (self.in_ranges and self.per_task < per_file)
