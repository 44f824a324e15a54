"""Pack a run, or all the runs of a sequence, for a support case."""

import os
import re
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from feedbench.app.reports.export import page_of
from feedbench.engine.records import journal, ours, runs, sequence
from feedbench.engine.records.record import Record
from feedbench.engine.records.runs import Run
from feedbench.engine.system import secrets
from feedbench.workloads.errors import Refusal

# Of a longer log, only the end is packed.
_MOST_LOG_BYTES = 16 << 20
# The fields that hold the user's or the job's own text, and those that tie a run's files together.
_FOREIGN, _IDS = {"command", "label", "params", "ignored", "evidence"}, {"run_id", "sequence", "id"}
# Our own fields are made of such words.
_WORDS = re.compile(r"[a-z_-]{1,20}|[a-z]{4,9}\d[\d.]{0,2}(?:d|-\w{2,4})?")


def write(record: Record, output: Path) -> list[str]:
    """Return the names of what was packed. Secrets were blanked when it was stored, and are again with today's."""
    if record.producer != "feedbench":
        raise Refusal(
            f"{record.result.run_dir} is not a run of feedbench's, so its secrets are unknown. Pack it with tar."
        )
    try:
        file = open(output, "xb", opener=runs.private)  # noqa: SIM115
    except OSError as error:
        raise Refusal(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None
    try:
        with file, tarfile.open(fileobj=file, mode="w:gz", compresslevel=6) as archive:
            _pack(record, archive)
            return archive.getnames()
    except BaseException:
        output.unlink()
        raise


def _pack(record: Record, archive: tarfile.TarFile) -> None:
    known = secrets.known_values(os.environ, ())
    with tempfile.TemporaryDirectory(prefix="feedbench-bundle-") as scratch:
        folder, names = Path(scratch), ["report.html"]
        for name, path in _files(record):
            if path.is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(_cleaned(path, known))
                names.append(name)
        # The page is made from the blanked files, so it can show nothing that they do not.
        last = Run((folder / next(name for name in reversed(names) if name.endswith("plan.json"))).parent)
        page = page_of(ours.load_group(last) if record.group else ours.load(last))
        (folder / names[0]).write_text("".join(page), "utf-8", "replace")
        for name in names:
            archive.add(
                folder / name, name, filter=lambda entry: entry.replace(mode=0o600, uname="", gname="", deep=False)
            )


def _files(record: Record) -> Iterator[tuple[str, Path]]:
    """Yield the files that feedbench wrote, named so that the unpacked folder is a results folder."""
    folder = Path(record.result.run_dir)
    single = Run(record.journal.parent if record.journal else folder)
    for run in record.group[0].runs(folder) if record.group else [single]:
        own = (run.plan_file, run.result_file, run.owner_file, run.journal_file, run.supervisor_log, run.output_log)
        yield from ((f"feedbench/{run.id}/{path.name}", path) for path in (*own, run.path / "summary.json"))
    if record.group:
        path = sequence.path(folder, record.group[0].id)
        yield from ((f"feedbench/sequences/{each.name}", each) for each in (path, path.with_suffix(".log")))


def _cleaned(path: Path, known: list[str]) -> bytes:
    if path.name == "journal":
        codec = msgspec.msgpack
        return b"".join(journal.rewritten(path, lambda entry: codec.encode(_redacted(codec.decode(entry), known))))
    if path.suffix == ".json":
        return msgspec.json.format(msgspec.json.encode(_redacted(msgspec.json.decode(path.read_bytes()), known)))
    with path.open("rb") as file:
        if (excess := path.stat().st_size - _MOST_LOG_BYTES) > 0:
            file.seek(excess)
            file.readline()
        return secrets.redact(file.read().decode(errors="replace"), known).encode()


def _redacted(value: Any, known: list[str], is_foreign: bool = False) -> Any:
    """Blank the strings in stored data, but never a word of feedbench's own that a secret happens to equal."""
    if isinstance(value, dict):
        return {
            key: each if key in _IDS else _redacted(each, known, is_foreign or key in _FOREIGN)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_redacted(each, known, is_foreign) for each in value]
    if not isinstance(value, str):
        return value
    return secrets.redact(value, known if is_foreign else [each for each in known if not _WORDS.fullmatch(each)])
