"""Flags as a draft plan. Nothing here looks at the storage."""

import os
import re
from argparse import ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from feedbench.app.output import Output
from feedbench.engine.options import values
from feedbench.engine.planning import placement
from feedbench.engine.storage import s3_settings
from feedbench.engine.system import procfs, secrets
from feedbench.workloads import catalog, dlio, hosts, params
from feedbench.workloads.checkpoint import SUBSET_RANKS, Checkpointing, Sharding
from feedbench.workloads.errors import Refusal
from feedbench.workloads.index import open_index
from feedbench.workloads.layout import is_url
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan, OwnPlan
from feedbench.workloads.units import GIB
from feedbench.workloads.workload import Dataset, Reader, Workload

_SAMPLES = "dataset.num_samples_per_file"
_LOCATING = ("storage.storage_root", "storage.storage_type")
_FOR_OWN_FILES = Workload(Dataset("jpeg", 1), Reader(read_threads=4))


class Draft(NamedTuple):
    plan: OwnPlan
    # The keys that were set outright.
    given: list[str]
    host_count: int
    # Without one, the plan's folder is only a stand-in.
    has_folder: bool


def draft(args: Namespace, out: Output, in_a_run: bool = True) -> Draft:
    """Outside a run, as in `datasize`, hosts are only counted and get no ranks."""
    kind: type[Workload | Checkpointing] = Checkpointing if args.job == "checkpointing" else Workload
    file = _workload_file(args, kind)
    model = args.model or (file.model if file else None) or (args.index and dlio.CUSTOM)
    if not model:
        raise Refusal("Name a workload with --model or --workload-file.")
    overrides = dlio.sort(kind, params.split(args.params) | _flags_as_keys(args), to_run=not args.official)
    folder_key, ignored = dlio.FOLDER_KEYS[kind], (file.given.ignored if file else {}) | overrides.ignored
    if not args.official and (unused := [key for key in ignored if key not in (folder_key, *_LOCATING)]):
        out.notice(f"Accepted, but with no meaning here: {' '.join(unused)}")
    folder = _folder(args.checkpoint_folder if kind is Checkpointing else args.data_dir, folder_key, overrides, ignored)
    _check_storage_kind(args, folder, ignored)
    kept = (file.given.unsupported if file else {}) | overrides.ignored
    kept.pop(folder_key, None)
    named = placement.entries(args)
    common: dict[str, Any] = {
        "model": model,
        "mode": args.mode,
        "allows_invalid": args.allow_invalid_params,
        "system_name": args.systemname,
        # Only mlpstorage has a use for a secret among them.
        "ignored": kept if args.official else secrets.redact_values(kept),
        "instance_credentials": args.instance_credentials,
        "random_seed": int.from_bytes(os.urandom(6)),
        "skipped_checks": tuple(args.skip_check),
    }
    if kind is Checkpointing:
        common |= _of_checkpoints(args, model, file, overrides.values, folder)
    else:
        common |= _of_a_dataset(args, model, file, overrides.values, folder, out)
        common["ranks"] = args.ranks or placement.listed_ranks(named) or 1
    spread, host_count = placement.spread(args, named, common["ranks"], in_a_run)
    declared, measured = (args.host_memory_bytes or 0) * host_count, procfs.memory_bytes() * host_count
    # Other hosts are measured by a run's preflight. Until then this one stands in only where nothing was declared.
    here = host_count == 1 and all(hosts.is_this_one(entry.partition(":")[0]) for entry in named[:1])
    memory = max(declared, measured) if (not spread if in_a_run else here) else declared or measured
    common |= {"hosts": spread, "memory_bytes": memory, "declared_host_bytes": args.host_memory_bytes}
    plan = CheckpointPlan(**common) if kind is Checkpointing else DatasetPlan(**common)
    given = [*overrides.values, *(file.given.values if file else ())]
    if plan.mode in ("closed", "open") and not args.edition and plan.edition != catalog.editions()[-1]:
        out.notice(f"{model} on {plan.accelerator} is a workload of edition {plan.edition}, so those rules apply.")
    return Draft(plan, given, host_count, bool(folder or args.index))


def _folder(flagged: str | None, key: str, overrides: dlio.Sorted, ignored: dict[str, str]) -> str | None:
    """As in mlpstorage, the parameter beats the flag, which beats the file."""
    if text := overrides.ignored.get(key) or (None if flagged else ignored.get(key)):
        return _path(dlio.under_root(text, ignored), key)
    if flagged and overrides.ignored.get("storage.storage_root", ".") not in (".", "./"):
        root = _path(dlio.under_root("", ignored), "storage.storage_root")
        if not f"{flagged}/".startswith(f"{root.rstrip('/')}/"):
            raise Refusal(
                f"{flagged} is not under storage.storage_root, {root}. Give the folder in full, as {root}/..."
            )
    return flagged


def _of_checkpoints(
    args: Namespace, model: str, file: dlio.File | None, overrides: dict[str, params.Value], folder: str | None
) -> dict[str, Any]:
    settings = params.apply(file.workload if file else catalog.checkpointing(model), overrides)
    assert isinstance(settings, Checkpointing)
    ranks = _checkpoint_ranks(args, settings)
    if file:
        settings = dlio.on_processes(settings, file.given.values | overrides, ranks)
    return {
        "workload": settings,
        "ranks": ranks,
        "folder": folder if folder and os.path.basename(folder) == model else os.path.join(folder or "", model),
        "edition": args.edition or catalog.editions()[-1],
        "accelerator": args.accelerator_type,
        "direct": args.o_direct,
    }


def _of_a_dataset(
    args: Namespace,
    model: str,
    file: dlio.File | None,
    overrides: dict[str, params.Value],
    folder: str | None,
    out: Output,
) -> dict[str, Any]:
    if bool(args.cache_dir) != bool(args.cache_size):
        raise Refusal("A cache takes both --cache-dir and --cache-size.")
    known = model in catalog.models() or not args.index
    accelerator = args.accelerator_type or (file and (file.accelerator or dlio.CUSTOM))
    accelerator = accelerator or (catalog.accelerators(model)[0] if known else dlio.CUSTOM)
    base = file.workload if file else catalog.workload(model, accelerator) if known else _FOR_OWN_FILES
    settings = params.apply(base, overrides)
    assert isinstance(settings, Workload)
    if args.index:
        if not (file or known or "train.computation_time" in overrides):
            out.notice("With no train.computation_time, the files are read as fast as they come.")
        settings, folder = _indexed(settings, args.index, folder, overrides)
    return {
        "job": args.job,
        "workload": settings,
        "folder": folder or "DATA_DIR",
        "edition": args.edition or catalog.default_edition(model, accelerator),
        "accelerator": accelerator,
        "index": args.index and str(args.index),
        "loader": args.loader,
        "cache_dir": args.cache_dir and str(args.cache_dir),
        "cache_bytes": args.cache_size,
    }


def _indexed(
    workload: Workload, path: Path, folder: str | None, given: dict[str, params.Value]
) -> tuple[Workload, str]:
    """Each of the index's entries counts as a file of the mean size and samples. And the root of its tree."""
    header = open_index(str(path)).header
    counted = max(1, round(header.samples / header.entries))
    # Where the scan counted no file as more than one sample, only the user can know better.
    samples = int(given.get(_SAMPLES, counted))
    if samples != counted and header.samples != header.entries:
        raise Refusal(f"The scan counted {counted:,} samples in an entry of {path}, on average. Leave {_SAMPLES} out.")
    if fixed := [
        key for key in given if key.startswith("dataset.") and key not in ("dataset.num_files_train", _SAMPLES)
    ]:
        raise Refusal(f"With --index the files decide {fixed[0]}. Leave it out.")
    if (count := int(given.get("dataset.num_files_train") or header.entries)) > header.entries:
        raise Refusal(f"{path} has {header.entries:,} entries, and dataset.num_files_train asks for {count:,}.")
    record_bytes = min(GIB, max(1, header.total_bytes / header.entries / samples))
    dataset = Dataset("jpeg", record_bytes, 0, samples, count, header.entries)
    reader = replace(workload.reader, file_shuffle="seed") if "reader.file_shuffle" not in given else workload.reader
    return replace(workload, dataset=dataset, reader=reader), folder or header.root


def drops_caches(plan: OwnPlan, args: Namespace) -> bool:
    by_the_rules = plan.mode in ("closed", "open") and plan.job in catalog.edition(plan.edition).drops_caches
    usual = by_the_rules or (args.series and plan.job == "checkpointing")
    return bool(usual if args.drop_caches is None else args.drop_caches)


def _workload_file(args: Namespace, kind: type[Workload | Checkpointing]) -> dlio.File | None:
    if not args.workload_file:
        return None
    file = dlio.load(args.workload_file, to_run=not args.official)
    if not isinstance(file.workload, kind):
        other = "training" if kind is Checkpointing else "checkpointing"
        raise Refusal(f"{args.workload_file} is a {other} workload. Use `feedbench {other} run`.")
    if args.model and not re.fullmatch(r"[\w.-]+", args.model):
        raise Refusal(f"{args.model!r} cannot be a model's name.")
    return file


def _flags_as_keys(args: Namespace) -> dict[str, str]:
    if args.job != "checkpointing":
        return {"reader.odirect": "true"} if args.o_direct else {}
    counts = {verb: getattr(args, f"num_checkpoints_{verb}", None) for verb in ("write", "read")}
    keys = {f"checkpoint.num_checkpoints_{verb}": text for verb, text in counts.items() if text is not None}
    return keys | ({"checkpoint.mode": "subset"} if getattr(args, "checkpoint_subset", False) else {})


def _path(text: str, key: str) -> str:
    try:
        return values.location(text)
    except ArgumentTypeError as error:
        raise Refusal(f"Cannot use {key}: {error}.") from None


def _checkpoint_ranks(args: Namespace, settings: Checkpointing) -> int:
    closed, subset = Sharding(settings, 1).closed_ranks, settings.checkpoint.mode == "subset"
    ranks: int = args.ranks or (min(SUBSET_RANKS, closed) if subset else closed)
    if subset and ranks > closed:
        raise Refusal(f"A subset has at most the model's {closed} processes, and this has {ranks}.")
    Sharding(settings, ranks)
    return ranks


def _check_storage_kind(args: Namespace, folder: str | None, keys: dict[str, str]) -> None:
    objects = bool(folder and is_url(folder))
    if (args.object == "s3" or keys.get("storage.storage_type") == "s3") and folder and not objects:
        raise Refusal(f"Object storage was asked for, and {folder} is a path. Write it as s3://BUCKET/PREFIX.")
    if objects and "storage.storage_options.endpoint_url" in keys and not (args.official or s3_settings.endpoint()):
        raise Refusal("feedbench takes the S3 server from AWS_ENDPOINT_URL. Set that to the workload's endpoint_url.")
    if objects and (args.file or args.o_direct):
        raise Refusal(f"{folder} is object storage. Leave out {'--o-direct' if args.o_direct else '`file`'}.")
