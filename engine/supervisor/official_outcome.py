"""Tell from mlpstorage's results folder how its run went. Up to 3.0.27 it exits with 0 even when DLIO has failed."""

from pathlib import Path

from feedbench.engine.records import upstream


class OfficialOutcome:
    def __init__(self, results: Path) -> None:
        """Call this before mlpstorage starts."""
        self._results = results
        self._earlier = self._run_folders()

    def new_runs(self) -> tuple[list[Path], list[Path]]:
        """Return the run folders that have appeared since: those that have a summary, and those that lack one."""
        new = sorted(self._run_folders() - self._earlier)
        return [path for path in new if upstream.summary_in(path)], [
            path for path in new if not upstream.summary_in(path)
        ]

    def _run_folders(self) -> set[Path]:
        return {path.parent for path in self._results.rglob("*_metadata.json") if path.parent.name[:8].isdecimal()}
