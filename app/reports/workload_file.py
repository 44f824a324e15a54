"""Write a DLIO workload file that puts a watched job's load on the storage, without its code, data or GPUs."""

import math

from feedbench.engine.records.record import Record
from feedbench.engine.watch.metrics import JobShape, WatchMetrics
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal

_STEPS = 500
# With fewer files in a step than this, rounding to whole files would change their size too much.
_WHOLE_FILES = 5
_RECORDS_A_FILE = 32


def text(record: Record) -> list[str]:
    metrics = record.result.metrics
    if not isinstance(metrics, WatchMetrics):
        raise Refusal(f"{record.result.run_id} is not a watched job. Its plan.json repeats it, with --plan.")
    if not (shape := metrics.shape):
        raise Refusal(
            "Too few of the job's steps were seen to imitate it. Watch it for longer, or with --step-pattern."
        )
    if shape.step_bytes < 1 or shape.counted_in_part:
        raise Refusal(
            "The job's load cannot be imitated. It read no data while it made its steps, or did so in ways that the "
            "kernel counts only in part: through short-lived programs, or by mapping one file after another."
        )
    compute_s, how = _compute_time(shape)
    dataset, batch_size = _dataset(shape)
    readers = (
        "measured: the worker processes of a rank"
        if shape.workers
        else "guessed: a rank has no workers, so its step reads"
    )
    return [
        "# A workload that imitates a job that feedbench watched.\n",
        f"# The job was: {ascii(record.title)[1:-1]}\n",
        f"# Each rank read {units.size(shape.step_bytes)} per step, and a step took {units.duration(shape.step_s)}.\n",
        f"# Generate it, and then run it with --workload-file and --num-accelerators {shape.ranks}.\n",
        "# The order of the reads, their sizes and any checkpoints are not imitated.\n",
        "dataset:\n",
        *(_setting(*setting) for setting in dataset),
        "reader:\n",
        _setting("batch_size", batch_size, "chosen so that a step reads the bytes that were measured"),
        _setting("read_threads", shape.workers, readers),
        _setting("prefetch_size", 2 * shape.workers, "guessed: PyTorch's default of two batches per worker"),
        _setting("file_shuffle", "seed", "guessed"),
        "train:\n",
        _setting("computation_time", f"{compute_s:.6f}", how),
        _setting("epochs", 1, "chosen"),
        "metric:\n",
        _setting("au", 0.9, "chosen: the target of most MLPerf Storage workloads"),
    ]


def _setting(key: str, value: object, source: str) -> str:
    return f"{f'  {key}: {value}':<40} # {source}\n"


def _compute_time(shape: JobShape) -> tuple[float, str]:
    if shape.data_wait_s is not None:
        return max(0, shape.step_s - shape.data_wait_s), "measured: a usual step's time, less its wait for data"
    if (percent := shape.data_wait_percent) is None:
        return shape.step_s, "guessed: a usual step's whole time, because its wait for data was not seen"
    how = f"estimated: a usual step's time, less the {percent:.0f}% seen waiting for data"
    return shape.step_s * (1 - percent / 100), how


def _dataset(shape: JobShape) -> tuple[list[tuple[str, object, str]], int]:
    """Return the dataset's settings and the batch size, which together give the measured bytes per step."""
    files = shape.files if shape.files and shape.files.mean_bytes else None
    file_bytes = files.mean_bytes if files else shape.step_bytes
    sizes = "guessed: no file was seen open, so a step reads one"
    if files:
        average = f"{units.counted(files.count, 'file')} of {units.size(file_bytes)} on average"
        sizes = f"measured: {average}" if files.were_read else f"guessed: {average}, open but not seen to be read"
    per_step = shape.step_bytes / file_bytes
    whole = per_step >= _WHOLE_FILES or (round(per_step) and abs(per_step / round(per_step) - 1) < 0.1)
    per_file = (
        1
        if whole and file_bytes < units.GIB / 2
        else max(_RECORDS_A_FILE, round(1 / per_step), round(file_bytes / units.GIB * 4))
    )
    batch_size = max(1, round(per_step * per_file))
    record_bytes = max(1, round(shape.step_bytes / batch_size))
    count = max(shape.ranks, math.ceil(_STEPS * shape.ranks * batch_size / per_file))
    settings: list[tuple[str, object, str]] = [
        ("format", "jpeg" if per_file == 1 else "tfrecord", "chosen: nothing is decoded, so only the sizes matter"),
        ("record_length_bytes", record_bytes, sizes if per_file == 1 else "chosen: a part of a file"),
        ("num_samples_per_file", per_file, "chosen: files are read whole" if per_file == 1 else sizes),
        ("num_files_train", count, f"chosen: {_STEPS} steps. Use five times the clients' memory, or --o-direct"),
    ]
    if files and files.were_read and per_file == 1 and files.stdev_bytes:
        # The generator draws a file's width and height apart, which narrows the spread by this factor.
        settings.insert(2, ("record_length_bytes_stdev", round(files.stdev_bytes * math.sqrt(2)), "measured"))
    return settings, batch_size
