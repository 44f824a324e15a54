"""DLIO's keys and workload files, sorted into what we use, what means nothing to us, and what we cannot honour."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from feedbench.workloads import catalog, params
from feedbench.workloads.checkpoint import Checkpoint, Checkpointing, Model, Parallelism, Transformer
from feedbench.workloads.errors import Refusal
from feedbench.workloads.params import Value
from feedbench.workloads.workload import Column, Dataset, Workload

CUSTOM = "custom"
FOLDER_KEYS = {Workload: "dataset.data_folder", Checkpointing: "checkpoint.checkpoint_folder"}

_NO_MEANING = """
    framework model.name model.type model.model_size model.model_size_bytes
    workflow.generate_data workflow.train workflow.checkpoint workflow.profiling
    dataset.data_folder dataset.record_length dataset.record_length_bytes_resize dataset.num_subfolders_eval
    dataset.compression_level dataset.keep_files dataset.skip_listing dataset.listing_validation_interval
    dataset.total_disk_bytes dataset.data_gen_method dataset.parquet.read_mode dataset.parquet.generation_batch_size
    dataset.parquet.use_s3dlio_gen reader.data_loader reader.batch_size_eval reader.write_threads
    reader.computation_threads reader.shuffle_size reader.dont_use_mmap reader.multiprocessing_context reader.pin_memory
    checkpoint.checkpoint_folder checkpoint.checkpoint_after_epoch checkpoint.epochs_between_checkpoints
    storage.s3_force_path_style storage.storage_options.storage_library storage.storage_options.uri_scheme
    storage.storage_root storage.storage_options.endpoint_url storage.storage_options.region
    storage.storage_options.access_key_id storage.storage_options.secret_access_key
    storage.storage_options.s3_force_path_style storage.storage_options.s3_max_attempts
    storage.storage_options.decode_mode
    output.folder output.log_file
    dataset.record_length_stdev dataset.record_length_resize checkpoint.model_size checkpoint.type workflow.debug
    profiling.profiler profiling.iostat_devices evaluation.eval_time evaluation.eval_time_stdev
    evaluation.eval_after_epoch evaluation.epochs_between_evals
"""
NO_MEANING = frozenset(_NO_MEANING.split())
# We can honour these only at the values given.
_ONLY = {
    "workflow.evaluation": ("false",),
    "dataset.num_files_eval": ("0",),
    "dataset.compression": ("none",),
    "dataset.parquet.compression": ("none",),
    "dataset.record_element_type": ("uint8",),
    "dataset.record_dims": (),
    "dataset.parquet.partition_by": (),
    "reader.read_type": ("on_demand",),
    "reader.preprocess_time": ("0", "0.0"),
    "train.computation_time_stdev": ("0", "0.0"),
    "train.computation_time.stdev": ("0", "0.0"),
    "train.computation_time.type": ("normal",),
    "model.model_datatype": ("fp16", "bf16"),
    "model.optimizer_datatype": ("fp32",),
    "model.optimization_groups": (),
    "model.layer_parameters": (),
    "checkpoint.steps_between_checkpoints": ("-1",),
    "checkpoint.rank_sync": ("false",),
    "checkpoint.recovery_rank_shift": ("false",),
    "checkpoint.randomize_tensor": ("true",),
    "storage.storage_type": ("local_fs", "local", "s3"),
    "output.metric.exclude_start_steps": ("1",),
    "output.metric.exclude_end_steps": ("0",),
}
# DLIO has more values for these than we do.
_CHOICES = ("dataset.format", "checkpoint.mode", "checkpoint.time_between_checkpoints")
_ALIASES = {"train.computation_time.mean": "train.computation_time"}
# As DLIO 1.x and MLPerf Storage 1.0 spell them.
_OLD_SPELLINGS = {
    "model": "model.name",
    "dataset.record_length": "dataset.record_length_bytes",
    "dataset.record_length_stdev": "dataset.record_length_bytes_stdev",
}
_TRAINING_DEFAULTS = Workload(Dataset("tfrecord", 65536))
# The counts are those that mlpstorage's flags default to. DLIO's own would write and read nothing.
_CHECKPOINT_DEFAULTS = Checkpointing(
    Model(1, Parallelism(tensor=1, pipeline=1, data=1, zero_stage=0), Transformer(32000, 2048, 8192, 32, 8)),
    Checkpoint(time_between_checkpoints=0, fsync=False),
)
_DATA_PARALLELISM = "model.parallelism.data"


class Sorted(NamedTuple):
    values: dict[str, Value]
    ignored: dict[str, str]
    # Those of the ignored that our own engine would have refused.
    unsupported: dict[str, str]


class File(NamedTuple):
    """A workload file. What it leaves out has DLIO's default, not the model's."""

    model: str
    accelerator: str | None
    workload: Workload | Checkpointing
    given: Sorted


def sort(kind: type[Struct], pairs: Mapping[str, str], to_run: bool = True) -> Sorted:
    """Sort parameters into ours and the rest. Unless they are `to_run` by us, none is refused for being beyond us."""
    ours, theirs = params.keys(kind), params.keys(Workload) | params.keys(Checkpointing)
    found = Sorted({}, {}, {})
    for written, text in pairs.items():
        key = written.lstrip("+").removeprefix("workload.")
        key = _ALIASES.get(key, key)
        try:
            if key == "storage.storage_type" and text == "direct_fs" and "reader.odirect" in ours:
                found.values["reader.odirect"] = True
            elif key in _ONLY and text.lower() not in _ONLY[key]:
                allowed = f"Only {' or '.join(_ONLY[key])} is possible" if _ONLY[key] else "Leave it out"
                raise Refusal(f"feedbench cannot honour {key}={text}. {allowed}, or use --official.")
            elif key not in ours and (key in NO_MEANING or key in _ONLY or key in theirs):
                found.ignored[key] = text
            else:
                found.values.update(params.parse(kind, {key: text}))
        except Refusal:
            # A number that we cannot read is a slip, and mlpstorage would make no more of it.
            if to_run or (key in ours and key not in _CHOICES):
                raise
            found.ignored[key] = found.unsupported[key] = text
    return found


def load(path: Path, to_run: bool = True) -> File:
    """Read a workload file of DLIO's own, or a run's config.yaml."""
    from feedbench.workloads import yaml_file

    tree = yaml_file.load(path)
    flat = yaml_file.flatten(tree["workload"] if isinstance(tree.get("workload"), dict) else tree, path)
    try:
        return from_keys(flat, to_run)
    except Refusal as refusal:
        raise Refusal(f"In {path}: {refusal}") from None


def from_keys(flat: dict[str, Any], to_run: bool) -> File:
    columns = flat.pop("dataset.parquet.columns", None)
    pairs = {key: str(value) for key, value in flat.items() if not key.startswith("defaults")}
    # A later DLIO ignores the old spellings, so in the record of one of its runs they had no effect.
    for old, new in _OLD_SPELLINGS.items() if to_run or "model" in pairs else ():
        if old in pairs and not (columns and old != "model"):
            pairs.setdefault(new, pairs.pop(old))
    name = pairs.get("model.name", "").lower()
    if pairs.get("workflow.train", "").lower() == "false" and "model.num_layers" in pairs:
        return _checkpoint_file(name.replace("llama_", "llama3-"), sort(Checkpointing, pairs, to_run))
    given = sort(Workload, pairs, to_run)
    workload = params.apply(_TRAINING_DEFAULTS, given.values)
    if columns:
        parquet = replace(workload.dataset.parquet, columns=_columns(columns))
        workload = replace(workload, dataset=replace(workload.dataset, parquet=parquet))
    if name not in catalog.models():
        return File(CUSTOM, None, workload, given)
    # Nothing in the file names the accelerator, but each has its own step time.
    times = {catalog.workload(name, kind).train.computation_time: kind for kind in catalog.accelerators(name)}
    return File(name, times.get(workload.train.computation_time), workload, given)


def on_processes(workload: Checkpointing, given: Mapping[str, Value], ranks: int) -> Checkpointing:
    """Spread the whole model over the processes that there are, if the file states no data parallelism."""
    if _DATA_PARALLELISM in given or workload.checkpoint.mode == "subset":
        return workload
    split = workload.model.parallelism
    if ranks % (replica := split.tensor * split.pipeline):
        raise Refusal(
            f"One replica of this model takes {replica} processes (tensor x pipeline), and {ranks} is no multiple of "
            "that. Change --num-processes, or add --checkpoint-subset."
        )
    return params.apply(workload, {_DATA_PARALLELISM: min(split.data, ranks // replica)})


def under_root(folder: str, keys: Mapping[str, str]) -> str:
    """Resolve a relative folder as DLIO does, against storage.storage_root, which on S3 is the bucket."""
    root = keys.get("storage.storage_root", ".")
    if "://" in folder or root in (".", "./"):
        return folder
    if keys.get("storage.storage_type") == "s3":
        return f"s3://{root.removeprefix('s3://')}/{folder}"
    return posixpath.join(root, folder)


def _checkpoint_file(model: str, given: Sorted) -> File:
    if model not in catalog.checkpoint_models():
        return File(CUSTOM, None, params.apply(_CHECKPOINT_DEFAULTS, given.values), given)
    # Until `on_processes` knows better, so that the process count defaults to the CLOSED one.
    closed: dict[str, Value] = {_DATA_PARALLELISM: catalog.checkpointing(model).model.parallelism.data}
    return File(model, None, params.apply(_CHECKPOINT_DEFAULTS, closed | given.values), given)


def _columns(listed: Any) -> tuple[Column, ...]:
    try:
        return msgspec.convert(listed, tuple[Column, ...], strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(f"Cannot use dataset.parquet.columns: {error}.") from None
