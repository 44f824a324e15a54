"""The smallest training dataset that the rules allow, in exact arithmetic."""

import math
from fractions import Fraction
from typing import Literal

from msgspec import Struct

from feedbench.workloads.catalog import Edition
from feedbench.workloads.workload import Workload

MEMORY_MULTIPLE = 5
MINIMUM_STEPS = 500


class Sizing(Struct, frozen=True):
    by_memory: int
    by_steps: int
    files: int
    disk_bytes: int
    bound_by: Literal["memory", "steps"]


def minimum_dataset(workload: Workload, edition: Edition, accelerators: int, memory_bytes: int) -> Sizing:
    """Size a dataset by the rules. `accelerators` and `memory_bytes` are totals over all hosts."""
    dataset = workload.dataset
    # Through text, so that resnet50's 114660.07 is that number and not the nearest float.
    file_bytes = Fraction(str(dataset.record_bytes)) * dataset.num_samples_per_file
    samples = MINIMUM_STEPS * accelerators * workload.reader.batch_size
    rounded = math.ceil if edition.round_files == "up" else math.floor
    by_memory = rounded(MEMORY_MULTIPLE * memory_bytes / file_bytes)
    by_steps = rounded(Fraction(samples, dataset.num_samples_per_file))
    files = max(by_memory, by_steps, 1)
    bound_by: Literal["memory", "steps"] = "memory" if by_memory >= by_steps else "steps"
    return Sizing(by_memory, by_steps, files, int(files * file_bytes), bound_by)
