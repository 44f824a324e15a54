"""Read the model, the workload file and the parameters of a job whose settings are DLIO's."""

import re
from typing import NamedTuple

from feedbench.engine.jobs.dlio_options import DlioOptions
from feedbench.engine.options import values
from feedbench.engine.options.run_options import Notify
from feedbench.engine.storage import backend_of, s3_settings
from feedbench.engine.system import secrets
from feedbench.workloads import dlio, params
from feedbench.workloads.checkpoint import Checkpointing
from feedbench.workloads.errors import Refusal
from feedbench.workloads.workload import Workload

_LOCATING = ("storage.storage_root", "storage.storage_type")


class DlioSettings(NamedTuple):
    model: str
    file: dlio.File | None
    overrides: dict[str, params.Value]
    # Keys that mean nothing to feedbench, and that the rules still count.
    ignored: dict[str, str]
    folder: str | None

    @property
    def given(self) -> list[str]:
        return [*self.overrides, *(self.file.given.values if self.file else ())]


def read_settings(
    options: DlioOptions,
    kind: type[Workload | Checkpointing],
    flagged_folder: str | None,
    flagged_keys: dict[str, str],
    notify: Notify,
    default_model: str | None = None,
) -> DlioSettings:
    """Read the settings. `flagged_keys` are the parameters that flags of their own have set."""
    file = _workload_file(options, kind)
    model = options.model or (file.model if file else None) or default_model
    if not model:
        raise Refusal("Name a workload with --model or --workload-file.")
    overrides = dlio.sort(kind, params.split(options.params) | flagged_keys, to_run=not options.official)
    folder_key, ignored = dlio.FOLDER_KEYS[kind], (file.given.ignored if file else {}) | overrides.ignored
    if not options.official and (unused := [key for key in ignored if key not in (folder_key, *_LOCATING)]):
        notify(f"Accepted, but with no meaning here: {' '.join(unused)}")
    located = ({"storage.storage_type": "s3"} if options.storage_type == "s3" else {}) | ignored
    if folder := _folder(flagged_folder, folder_key, overrides, located):
        _check_storage_type(options, folder, ignored)
    kept = (file.given.unsupported if file else {}) | overrides.ignored
    kept.pop(folder_key, None)
    # Only mlpstorage has a use for a secret among them.
    kept = kept if options.official else secrets.redact_values(kept)
    return DlioSettings(model, file, overrides.values, kept, folder)


def _workload_file(options: DlioOptions, kind: type[Workload | Checkpointing]) -> dlio.File | None:
    if not options.workload_file:
        return None
    file = dlio.load(options.workload_file, to_run=not options.official)
    if not isinstance(file.workload, kind):
        other = "training" if kind is Checkpointing else "checkpointing"
        raise Refusal(f"{options.workload_file} is a {other} workload. Use `feedbench {other} run`.")
    if options.model and not re.fullmatch(r"[\w.-]+", options.model):
        raise Refusal(f"{options.model!r} cannot be a model's name.")
    return file


def _folder(flagged: str | None, key: str, overrides: dlio.Sorted, ignored: dict[str, str]) -> str | None:
    """Choose the folder. As in mlpstorage, the parameter beats the flag, which beats the file."""
    if text := overrides.ignored.get(key) or (None if flagged else ignored.get(key)):
        if key == dlio.FOLDER_KEYS[Checkpointing] and ignored.get("storage.storage_type") == "s3":
            # mlpstorage writes the bucket at the start of this key too.
            text = text.removeprefix(f"{ignored.get('storage.storage_root', '').removeprefix('s3://').rstrip('/')}/")
        return _path(dlio.under_root(text, ignored), key)
    if flagged and overrides.ignored.get("storage.storage_root", ".") not in (".", "./"):
        root = _path(dlio.under_root("", ignored), "storage.storage_root")
        if not f"{flagged}/".startswith(f"{root.rstrip('/')}/"):
            raise Refusal(
                f"{flagged} is not under storage.storage_root, {root}. Give the folder in full, as {root}/..."
            )
    return flagged


def _path(text: str, key: str) -> str:
    try:
        return values.location(text)
    except ValueError as error:
        raise Refusal(f"Cannot use {key}: {error}.") from None


def _check_storage_type(options: DlioOptions, folder: str, keys: dict[str, str]) -> None:
    backend = backend_of(folder)
    if "s3" in (options.storage_type, keys.get("storage.storage_type")) and backend.name != "s3":
        raise Refusal(
            f"Object storage was asked for, and {folder} has no bucket. Write it as s3://BUCKET/PREFIX, or set BUCKET."
        )
    if options.storage_type == "file" and not backend.is_mounted:
        raise Refusal(f"{folder} is object storage. Leave out `file`.")
    names_a_server = "storage.storage_options.endpoint_url" in keys and backend.name == "s3"
    if names_a_server and not (options.official or s3_settings.endpoints()):
        raise Refusal("feedbench takes the S3 server from AWS_ENDPOINT_URL. Set that to the workload's endpoint_url.")
