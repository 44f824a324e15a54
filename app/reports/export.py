"""Writing a report, in place of an earlier one but of nothing else."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from feedbench.app.reports import csv_table, workload_file
from feedbench.app.reports.comparison import Comparison
from feedbench.app.reports.html import comparison_page, markup, run_page, sequence_page
from feedbench.engine import api
from feedbench.engine.records.record import Record
from feedbench.workloads.errors import Refusal


def export(
    record: Record, html: Path | None = None, csv: Path | None = None, workload: Path | None = None
) -> list[Path]:
    writers = ((html, page_of), (csv, csv_table.of_record), (workload, workload_file.text))
    return write_all({path: text(record) for path, text in writers if path})


def export_comparison(compared: Comparison, html: Path | None, csv: Path | None) -> list[Path]:
    writers = ((html, comparison_page.page), (csv, csv_table.of_comparison))
    return write_all({path: text(compared) for path, text in writers if path})


def page_of(record: Record) -> Iterable[str]:
    return sequence_page.page(record) if record.group else run_page.page(record)


def write_all(outputs: Mapping[Path, Iterable[str]]) -> list[Path]:
    for path in outputs:
        refuse_unless_writable(path)
    for path, pieces in outputs.items():
        try:
            with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
                file.writelines(pieces)
        except OSError as error:
            raise Refusal(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return list(outputs)


def refuse_unless_writable(path: Path) -> None:
    if not path.parent.is_dir():
        raise Refusal(f"Cannot write {path}: there is no folder {path.parent}. Choose another place.")
    if path.exists() and not _is_report(path):
        raise Refusal(f"{path} exists, and is not a report of ours. Choose another name.")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return path.is_char_device() or path.is_fifo()
    with path.open(errors="replace") as file:
        start = file.read(400)
    signatures = (*csv_table.SIGNATURES, workload_file.SIGNATURE, api.SCRIPT_SIGNATURE)
    return not start or markup.SIGNATURE in start or start.startswith(signatures)
