"""Writing a report, in place of an earlier one but of nothing else."""

from collections.abc import Iterable
from pathlib import Path

from feedbench.app.reports import csv_table, html_page, workload_file
from feedbench.engine.records.record import Record
from feedbench.workloads.errors import Refusal


def export(
    record: Record, html: Path | None = None, csv: Path | None = None, workload: Path | None = None
) -> list[Path]:
    writers = ((html, html_page.html), (csv, csv_table.csv_lines), (workload, workload_file.text))
    outputs = [(path, text(record)) for path, text in writers if path]
    for path, _ in outputs:
        if path.exists() and not _is_report(path):
            raise Refusal(f"{path} exists, and is not a report of ours. Choose another name.")
    for path, text in outputs:
        _write(path, text)
    return [path for path, _ in outputs]


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return path.is_char_device() or path.is_fifo()
    with path.open(errors="replace") as file:
        start = file.read(400)
    return (
        not start or html_page.SIGNATURE in start or start.startswith((*csv_table.SIGNATURES, workload_file.SIGNATURE))
    )


def _write(path: Path, pieces: Iterable[str]) -> None:
    try:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.writelines(pieces)
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
