"""Write the files that a user asks for. One that we wrote earlier is replaced, unless it has been changed since.

The state folder keeps the checksum of each file that was written, because a CSV file has no place to carry its own.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from feedbench.engine.records.runs import state_dir
from feedbench.workloads.errors import Refusal


def write_all(outputs: Sequence[tuple[Path, Iterable[str]]]) -> list[Path]:
    paths = [path for path, _ in outputs]
    for nth, path in enumerate(paths):
        refuse_unless_writable(path)
        if not _is_stream(path) and path.resolve() in (other.resolve() for other in paths[:nth]):
            raise Refusal(f"{path} is named twice. Give each output a file of its own.")
    for path, pieces in outputs:
        try:
            _write(path, pieces) if _is_stream(path) else _replace(path.resolve(), pieces)
        except OSError as error:
            raise Refusal(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return paths


def refuse_unless_writable(path: Path) -> None:
    if not path.parent.is_dir():
        raise Refusal(f"Cannot write {path}: there is no folder {path.parent}. Choose another place.")
    if path.exists() and not _is_stream(path) and not _is_replaceable(path):
        raise Refusal(f"{path} exists, and is not as feedbench wrote it. Choose another name, or remove it.")


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo() or str(path).startswith(("/dev/fd/", "/dev/std"))


def _is_replaceable(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.is_file() and (not path.stat().st_size or _receipt(path).exists())
    return False


def _replace(path: Path, pieces: Iterable[str]) -> None:
    """Write it under another name first, so that a full disk costs neither the earlier file nor leaves half of one."""
    partial = path.with_name(f".feedbench-{os.urandom(4).hex()}")
    try:
        _write(partial, pieces)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    # With no home to write in, the file will only not be replaced later.
    with contextlib.suppress(OSError):
        (receipt := _receipt(path)).parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()


def _write(path: Path, pieces: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.writelines(pieces)


def _receipt(path: Path) -> Path:
    with path.open("rb") as file:
        return state_dir() / "written" / hashlib.file_digest(file, "sha256").hexdigest()
