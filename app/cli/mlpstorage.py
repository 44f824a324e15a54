"""Accept mlpstorage's command lines, of all three generations, as feedbench's own.

The flags that both tools have are in `engine.options`, and the dotted keys in `workloads.dlio`.
"""

import argparse
import os
from pathlib import Path
from typing import Any

from feedbench.app.cli.flags import Parser
from feedbench.engine.options.run_options import variable
from feedbench.workloads import params
from feedbench.workloads.errors import Refusal

MODES = ("closed", "open", "whatif")
_OUTPUT_FLAGS = ("--json", "--batch", "--verbose")
_TRAINING_COMMANDS = ("datasize", "datagen", "run", "configview", "verify", "search", "sweep")
# Accepted with a notice. The value says how many words follow the flag.
_NO_MEANING: dict[tuple[str, ...], int] = {
    ("--oversubscribe",): 0,
    ("--allow-run-as-root",): 0,
    ("--mpi-btl",): 1,
    ("--dlio-bin-path", "-dp"): 1,
    ("--debug",): 0,
    ("--quiet",): 0,
    ("--color",): 1,
    ("--stream-log-level",): 1,
    ("--verify-lockfile",): 1,
    ("--skip-validation",): 0,
    ("--skip-ssh-check",): 0,
    ("--timeseries-interval",): 1,
    ("--max-timeseries-samples",): 1,
    ("--skip-timeseries",): 0,
}
# Likewise, for `kvcache` alone. Upstream's autoscaler changes a number in its report, and starts no user.
_NO_MEANING_FOR_KVCACHE: dict[tuple[str, ...], int] = {
    ("--gpu-mem-gb",): 1,
    ("--performance-profile",): 1,
    ("--kvcache-bin-path",): 1,
    ("--enable-autoscaling",): 0,
    ("--autoscaler-mode",): 1,
    ("--enable-latency-tracing",): 0,
    ("--config",): 1,
}
# Likewise, in the commands that have no use for them. The others have them as options.
_MAYBE_NO_MEANING: dict[tuple[str, ...], int] = {
    ("--data-dir", "-dd"): 1,
    ("--checkpoint-folder", "-cf"): 1,
    ("--results-dir", "-rd"): 1,
    ("--accelerator-type", "-g", "-at"): 1,
    ("--systemname", "-sn"): 1,
    ("--allow-invalid-params", "-aip"): 0,
    ("--mpi-bin",): 1,
    ("--mpi-params",): 1,
    ("--loops",): 1,
    ("--drop-caches-timeout-seconds",): 1,
}
_ALSO_THEIRS = (
    *("--mpi-bin", "--exec-type", "--loops", "--num-client-hosts", "--allow-invalid-params"),
    "--drop-caches-timeout-seconds",
)
_FOLDER_FLAGS = ("--data-dir", "-dd", "--checkpoint-folder", "-cf")
_LISTS = ("--hosts", "--params")
_SWITCHED_OFF = ("false", "no", "off")
_SWITCHED_ON = ("true", "yes", "on")


def translate(words: list[str]) -> list[str]:
    """Turn edition 3.0's word order into flags, such as `closed training MODEL run` into `--closed --model MODEL`."""
    if words == ["version"]:
        return ["--version"]
    start = next((at for at, word in enumerate(words) if word not in _OUTPUT_FLAGS), len(words))
    head, rest, flags = words[:start], words[start:], []
    if rest[:1] and rest[0] in MODES:
        flags.append(f"--{rest.pop(0)}")
    if (
        rest[:1] == ["training"]
        and rest[2:]
        and rest[2] in _TRAINING_COMMANDS
        and rest[1] != "scan"
        and not rest[1].startswith("-")
    ):
        flags += ["--model", rest.pop(1)]
    if rest[:1] not in (["training"], ["checkpointing"], ["kvcache"]):
        return words
    if rest[0] != "kvcache" and rest[2:] and rest[2] in ("file", "object", "daos"):
        kind = rest.pop(2)
        flags.append("--file" if kind == "file" else f"--object={kind.replace('object', 's3')}")
    rest = _with_mpi_params_joined(rest)
    return _with_bucket([*head, *rest[:2], *flags, *rest[2:]])


def as_check(words: list[str]) -> list[str] | None:
    """Turn `reports reportgen` and `validate`, with which mlpstorage's scripts end, into our `check`."""
    output = [word for word in words if word in _OUTPUT_FLAGS]
    rest = [word for word in words if word not in output]
    rest = rest[1:] if rest[:1] and rest[0] in MODES else rest
    if rest[:1] not in (["reports"], ["validate"]):
        return None
    if {"-h", "--help"} & set(rest):
        return ["check", "--help"]
    # Their other flags say how to write reports, which `check` does not do.
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--results-dir", "-rd", "--input", nargs="?")
    named = rest[1] if rest[0] == "validate" and rest[1:] and not rest[1].startswith("-") else None
    if not (folder := named or parser.parse_known_args(rest)[0].results_dir or variable("RESULTS_DIR")):
        raise Refusal("feedbench judges a tree of results with `feedbench check DIR`. Name the folder.")
    return ["check", *output, "--", folder]


def passed_on(args: argparse.Namespace) -> list[str]:
    """Return the flags of mlpstorage's that were given and that a plan does not hold, for --official."""
    words = ["--verbose"] * args.verbose
    for names, count in (_NO_MEANING | _NO_MEANING_FOR_KVCACHE).items():
        if value := _given(args, names[0]):
            words += [names[0], value][: 1 + count]
    for flag in _ALSO_THEIRS:
        if (value := _given(args, flag)) != args.parser.get_default(_name(flag)):
            words += [flag] if value is True else [flag, params.text(value)]
    words += [f"--mpi-params={text}" for text in args.mpi_params]
    return words + ["--skip-fs-separation-gate"] * ("separation" in args.skip_check)


def _name(flag: str) -> str:
    return flag[2:].replace("-", "_")


def _given(args: argparse.Namespace, flag: str) -> Any:
    return getattr(args, _name(flag), None)


def _with_mpi_params_joined(words: list[str]) -> list[str]:
    """Join --mpi-params to its value, which begins with a dash and would be taken for a flag of ours."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] == ["--mpi-params"]:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _with_bucket(words: list[str]) -> list[str]:
    """Put the bucket before the folder. With `object`, mlpstorage takes it from storage.storage_root or BUCKET."""
    roots = (word.rpartition("=")[2] for word in reversed(words) if "storage.storage_root=" in word)
    bucket = next(roots, os.environ.get("BUCKET", "")).strip().removeprefix("s3://").strip("/")
    if not bucket or not {"--object", "--object=s3"} & set(words):
        return words

    def completed(before: str, word: str) -> str:
        flag, equals, folder = ("", "", word) if before in _FOLDER_FLAGS else word.partition("=")
        is_prefix = (flag or before) in _FOLDER_FLAGS and folder and "://" not in folder
        return f"{flag}{equals}s3://{bucket}/{folder.lstrip('/')}" if is_prefix else word

    return list(map(completed, ["", *words], words))


def add_flags(parser: Parser, kvcache: bool) -> None:
    def hidden(*names: str, **options: Any) -> None:
        parser.add_argument(*names, help=argparse.SUPPRESS, **options)

    for names, count in (_NO_MEANING | (_NO_MEANING_FOR_KVCACHE if kvcache else {})).items():
        hidden(*names, **({} if count else {"action": "store_const", "const": True}))
    for names, count in _MAYBE_NO_MEANING.items():
        if not parser.knows(names[0]):
            hidden(*names, dest=f"unused {names[0]}", **({} if count else {"action": "store_const", "const": True}))
    hidden("--whatif", action="store_const", const="whatif", dest="division")
    hidden("--config-unset", action="append", default=[])
    hidden("--file", action="store_true")
    hidden("--object", nargs="?", const="s3")
    hidden("--exec-type", "-et", default="mpi")
    hidden("--skip-fs-separation-gate", action="append_const", const="separation", dest="skip_check", default=[])


def config_words(path: Path) -> list[str]:
    """Return a --config-file as flags. They go last, so that they override the command line's."""
    from feedbench.workloads import yaml_file

    words = []
    for name, value in yaml_file.load(path).items():
        flag = "--" + name.lower().lstrip("-").replace("_", "-")
        flag = "--params" if flag == "--param" else flag
        if isinstance(value, dict):
            value = [f"{key}={text}" for key, text in yaml_file.flatten(value, path).items()]
        if isinstance(value, list):
            words += [flag, *map(str, value)] if value else []
        elif flag in _LISTS:
            words += [flag, *value.split()] if value else []
        elif value.lower() in _SWITCHED_ON:
            words.append(flag)
        elif value.lower() in _SWITCHED_OFF:
            words.append(f"--config-unset={flag[2:].replace('-', '_')}")
        elif value not in yaml_file.EMPTY:
            words.append(f"{flag}={value}")
    return words


def settle(args: argparse.Namespace) -> list[str]:
    """Refuse what feedbench cannot honour, and return the notices."""
    for name in args.config_unset:
        if name in MODES:
            args.division = None if args.division == name else args.division
        elif isinstance(getattr(args, name, ""), bool | None):
            setattr(args, name, False)
        else:
            raise Refusal(f"In {args.config_file}: {name} is not a switch that can be off.")
    if args.object not in (None, "s3") and not args.official:
        raise Refusal(f"feedbench cannot honour {args.object} storage. It has mounted file systems and S3.")
    if args.exec_type != "mpi" and not args.official:
        raise Refusal(f"feedbench cannot honour --exec-type {args.exec_type}. It runs ranks with MPI only.")
    args.storage_type = args.object or ("file" if args.file else None)
    given = (names[0] for names in _NO_MEANING | _NO_MEANING_FOR_KVCACHE if not args.official)
    unused = [flag for flag in given if _given(args, flag) not in (None, "0", "0.0")]
    unused += [names[0] for names in _MAYBE_NO_MEANING if getattr(args, f"unused {names[0]}", None)]
    notices = [f"Accepted, but with no meaning here: {' '.join(unused)}"] if unused else []
    return notices + ["The file of --config is not read. The load is that of upstream's own config.yaml."] * (
        "--config" in unused
    )
