"""Run folders: making one, finding one, and telling whether its run is still going."""

import contextlib
import hashlib
import os
import signal
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
import platformdirs
from msgspec import Struct

from feedbench.engine import jobs
from feedbench.engine.jobs.metrics import Status
from feedbench.engine.plan import Plan
from feedbench.engine.plan.subject import Subject
from feedbench.engine.records.result import Result, decode_result, metrics_type
from feedbench.engine.system import limits, log_reader, logs, procfs
from feedbench.workloads import stored
from feedbench.workloads.errors import Refusal

RunStatus = Status | Literal["running", "lost"]

_RESULT_BYTES = 1 << 17
_SUBFOLDER = "feedbench"
# Another host's processes cannot be seen, but its journal grows every second.
_REMOTE_SILENCE_S = 60


class Owner(Struct, kw_only=True):
    """The run's supervisor."""

    version: int = 1
    host: str
    pid: int
    started_s: float
    sockets_dir: str
    created_unix_s: float
    # The `protocol.VERSION` that it speaks.
    protocol: int = 1
    # The time from which its elapsed seconds count.
    zero_unix_s: float | None = None


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.plan_file = path / "plan.json"
        self.owner_file = path / "supervisor.json"
        self.result_file = path / "result.json"
        self.journal_file = path / "journal"
        self.supervisor_log = path / "supervisor.log"
        self.output_log = path / "output.log"
        self._owner: Owner | None = None

    @cached_property
    def plan(self) -> Plan:
        return jobs.decode_plan(self.plan_file.read_bytes(), self.plan_file)

    @property
    def subject(self) -> Subject:
        return self.plan.subject

    def owner(self) -> Owner | None:
        # Kept, because the folder may fail or be removed while the run is followed.
        self._owner = self._owner or _load(self.owner_file, lambda text, path: stored.decode(text, Owner, path))
        return self._owner

    @cached_property
    def zero_unix_s(self) -> float | None:
        """The wall-clock time at which its elapsed seconds were 0. The first release kept that only in a result."""
        if (owner := self.owner()) and owner.zero_unix_s:
            return owner.zero_unix_s
        if (result := self.result()) and result.ended_unix_s and result.elapsed_s:
            return result.ended_unix_s - result.elapsed_s
        return owner.created_unix_s if owner else None

    def unix_s(self, elapsed_s: float) -> float | None:
        return self.zero_unix_s and self.zero_unix_s + elapsed_s

    def result(self) -> Result | None:
        result: Result | None
        try:
            result = _load(self.result_file, decode_result)
        except OSError:
            if result := self._rescued_result():
                return result
            raise
        return result or self._rescued_result()

    def final_result(self) -> Result:
        """Return the result of a run whose supervisor is gone. If that left none, the result says so."""
        if result := self.result():
            return result
        said = [line for line in log_reader.last_lines(self.supervisor_log) if not logs.is_entry(line)]
        if said:
            cause = f"Its last words, in {self.supervisor_log}: {said[-1]}{limits.explain(' '.join(said))}"
        else:
            cause = "It printed no error, so it was killed or its host went down."
        return Result(
            status="failed",
            message=f"The run was lost: its supervisor ended without writing a result. {cause}",
            run_id=self.id,
            run_dir=str(self.path),
            job=self.subject.job,
            label=self.plan.label,
            group=self.subject.group_name,
            metrics=metrics_type(self.subject.job)(),
        )

    def _rescued_result(self) -> Result | None:
        owner, result = self.owner(), None
        if owner and owner.host == os.uname().nodename:
            with contextlib.suppress(OSError):
                result = _load(rescue_file(Path(owner.sockets_dir)), decode_result)
        return result

    def is_live(self) -> bool:
        if (owner := self.owner()) is None:
            return False
        if owner.host == os.uname().nodename:
            return procfs.is_alive(owner.pid, owner.started_s)
        journal = self.journal_file
        fresh = journal.exists() and time.time() - journal.stat().st_mtime < _REMOTE_SILENCE_S
        return fresh and not self.result_file.exists()

    def status(self) -> RunStatus:
        # In this order, because the supervisor writes the result before it exits.
        live, result = self.is_live(), self.result()
        return result.status if result else "running" if live else "lost"

    def local_owner(self) -> Owner:
        owner = self.owner()
        assert owner
        if owner.host != os.uname().nodename:
            raise Refusal(f"Run {self.id} is running on {owner.host}. Give this command there.")
        return owner

    def request_stop(self) -> None:
        if not self.is_live():
            return
        try:
            os.kill(self.local_owner().pid, signal.SIGTERM)
        except ProcessLookupError:
            pass
        except PermissionError:
            raise Refusal(f"Run {self.id} belongs to another user, who has to stop it.") from None


def rescue_file(sockets_dir: Path) -> Path:
    """Return where a result goes that the run folder will not take."""
    return sockets_dir / "result.json"


def private(path: str, flags: int) -> int:
    """Open a run's file so that only its owner may read it, because blanking secrets is best effort."""
    return os.open(path, flags, 0o600)


def create(results_dir: Path | None, plan: Plan) -> Run:
    parent = runs_folder(results_dir)
    run = Run(parent / f"{time.strftime('%Y%m%d_%H%M%S')}-{plan.subject.id_part}-{os.urandom(3).hex()}")
    try:
        run.path.mkdir(0o700, parents=True)
        # So that hours of work still get their result if the disk fills meanwhile.
        set_aside(run.result_file, _RESULT_BYTES + 400 * plan.subject.placement.ranks)
        run.output_log.touch(0o600)
        write_json(run.plan_file, plan.redacted())
    except OSError as error:
        raise Refusal(f"Cannot write in {parent}: {error.strerror}. Choose another --results-dir.") from None
    _remember(parent)
    return run


def write_json(path: Path, value: object) -> None:
    """Write a file by rename, so that nobody sees half of it, and into the space that was set aside for it."""
    with open(private(str(_partial(path)), os.O_WRONLY | os.O_CREAT), "wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
        file.truncate()
    _partial(path).rename(path)


def set_aside(path: Path, size: int) -> None:
    """Take the space for the next `write_json` of this file now."""
    with open(_partial(path), "wb", opener=private) as room:
        room.write(b" " * size)


def _partial(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


def listed(results_dir: Path | None) -> list[Run]:
    """Return the runs in the chosen results folder, or else in all that this user has used, oldest first."""
    chosen = results_dir or _chosen_results_dir()
    return _runs_in([runs_folder(chosen)] if chosen else _known_folders())


def searched_folders(results_dir: Path | None) -> list[Path]:
    """Return the folders in which an id is looked for."""
    return list(dict.fromkeys(folder.resolve() for folder in (runs_folder(results_dir), *_known_folders())))


def everywhere() -> list[Run]:
    """Return the runs in every results folder that this user has used, oldest first."""
    return _runs_in(_known_folders())


def find(name: str | None, results_dir: Path | None) -> Run:
    """Find a run by its id, a part of that, or its folder. None is the latest run."""
    if name and Run(Path(name).absolute()).plan_file.is_file():
        return Run(Path(os.path.abspath(name)))
    runs = listed(results_dir)
    if not name:
        if not runs:
            raise Refusal("There are no runs yet. Start one, or give --results-dir.")
        return runs[-1]
    if not (matches := _matching(name, runs) or _matching(name, everywhere())):
        raise Refusal(f"No run or run folder is called {name!r}. `feedbench runs` lists them.")
    if len(matches) > 1:
        raise Refusal(f"{len(matches)} runs have {name!r} in their id, such as {matches[-1].id}. Give more of the id.")
    return matches[0]


def _matching(name: str, runs: list[Run]) -> list[Run]:
    """Return the runs that a name fits. An id's start goes first, or a date could match a random ending."""
    return [run for run in runs if run.id.startswith(name)] or [run for run in runs if name in run.id]


def _load(path: Path, decode: Callable[[bytes, Path], Any]) -> Any:
    try:
        return decode(path.read_bytes(), path)
    except FileNotFoundError:
        return None


def _runs_in(folders: list[Path]) -> list[Run]:
    plans = {plan for folder in folders for plan in folder.resolve().glob("*/plan.json")}
    return [Run(plan.parent) for plan in sorted(plans, key=lambda plan: (plan.stat().st_mtime, plan))]


def _chosen_results_dir() -> Path | None:
    name = os.environ.get("FEEDBENCH_RESULTS_DIR")
    return Path(name) if name else None


def results_folder(given: Path | None) -> Path:
    return (given or _chosen_results_dir() or state_dir()).absolute()


def runs_folder(results_dir: Path | None) -> Path:
    """Return the folder that holds the run folders. None is made in mlpstorage's tree, which that would spoil."""
    folder = results_folder(results_dir) / _SUBFOLDER
    return state_dir() / _SUBFOLDER if is_official_tree(folder.parent) and not os.path.exists(folder) else folder


def is_official_tree(folder: Path) -> bool:
    """Say whether `mlpstorage init` has claimed this folder."""
    return os.path.exists(folder / "mlperf-results.yaml")


def state_dir() -> Path:
    return platformdirs.user_state_path("feedbench")


def _known_folders() -> list[Path]:
    return [state_dir() / _SUBFOLDER, *(state_dir() / "results-dirs").glob("*")]


def _remember(folder: Path) -> None:
    """Link to a results folder, so that its runs are found by id alone."""
    link = state_dir() / "results-dirs" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    # With no home to write in, runs are still found through --results-dir.
    with contextlib.suppress(OSError):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder)
        for other in link.parent.iterdir():
            if not other.exists():
                other.unlink()
