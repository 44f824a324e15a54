"""Write a run or a comparison as a page, a table or a workload file."""

from collections.abc import Iterable
from pathlib import Path

from feedbench.app.reports import csv_table, output_files, workload_file
from feedbench.app.reports.comparison import Comparison
from feedbench.app.reports.html import comparison_page, run_page, sequence_page
from feedbench.engine.records.record import Record


def export(
    record: Record, html: Path | None = None, csv: Path | None = None, workload: Path | None = None
) -> list[Path]:
    writers = ((html, page_of), (csv, csv_table.of_record), (workload, workload_file.text))
    return output_files.write_all([(path, text(record)) for path, text in writers if path])


def export_comparison(compared: Comparison, html: Path | None, csv: Path | None) -> list[Path]:
    writers = ((html, comparison_page.page), (csv, csv_table.of_comparison))
    return output_files.write_all([(path, text(compared)) for path, text in writers if path])


def page_of(record: Record) -> Iterable[str]:
    return sequence_page.page(record) if record.group else run_page.page(record)
