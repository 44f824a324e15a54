"""Pack a run, or all the runs of a sequence, for a support case."""

import io
import os
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from feedbench.app.reports.export import page_of
from feedbench.engine.records import journal, sequence
from feedbench.engine.records.record import Record
from feedbench.engine.records.runs import Run
from feedbench.engine.system import secrets
from feedbench.workloads.errors import Refusal

# Of a longer log, only the end is packed.
_MOST_LOG_BYTES = 16 << 20


def write(record: Record, output: Path) -> list[str]:
    """Return the names of what was packed. Secrets were blanked when it was stored, and are again with today's."""
    if record.producer != "feedbench":
        raise Refusal(
            f"{record.result.run_dir} is not a run of feedbench's, so its secrets are unknown. Pack it with tar."
        )
    known = secrets.known_values(os.environ, ())
    try:
        file = output.open("xb")
    except OSError as error:
        raise Refusal(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None
    try:
        with file, tarfile.open(fileobj=file, mode="w:gz", compresslevel=6) as archive:
            page = "".join(page_of(record)).encode(errors="replace")
            _add(archive, "report.html", _starred(page, known))
            for name, path in _files(record):
                if path.is_file():
                    _add(archive, name, _cleaned(path, known))
            return archive.getnames()
    except BaseException:
        output.unlink()
        raise


def _files(record: Record) -> Iterator[tuple[str, Path]]:
    """Only the files that feedbench wrote, laid out so that the unpacked folder is a results folder."""
    folder = Path(record.result.run_dir)
    runs = record.group[0].runs(folder) if record.group else [Run(record.journal.parent if record.journal else folder)]
    for run in runs:
        own = (run.plan_file, run.result_file, run.owner_file, run.journal_file, run.supervisor_log, run.output_log)
        yield from ((f"feedbench/{run.id}/{path.name}", path) for path in (*own, run.path / "summary.json"))
    if record.group:
        path = sequence.path(folder, record.group[0].id)
        yield from ((f"feedbench/sequences/{each.name}", each) for each in (path, path.with_suffix(".log")))


def _cleaned(path: Path, known: list[str]) -> bytes:
    if path.name == "journal":
        return b"".join(journal.rewritten(path, lambda entry: _starred(entry, known)))
    if path.suffix == ".json":
        return msgspec.json.format(msgspec.json.encode(_redacted(msgspec.json.decode(path.read_bytes()), known)))
    with path.open("rb") as file:
        if (excess := path.stat().st_size - _MOST_LOG_BYTES) > 0:
            file.seek(excess)
            file.readline()
        return "".join(secrets.redact(line.decode(errors="replace"), known) for line in file).encode()


def _redacted(value: Any, known: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(each, known) for key, each in value.items()}
    if isinstance(value, list):
        return [_redacted(each, known) for each in value]
    return secrets.redact(value, known) if isinstance(value, str) else value


def _starred(data: bytes, known: list[str]) -> bytes:
    for value in map(os.fsencode, known):
        data = data.replace(value, b"*" * len(value))
    return data


def _add(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mtime = len(data), int(time.time())
    archive.addfile(entry, io.BytesIO(data))
