"""How work ended: the `result` event, which a run folder also stores, and its exit code."""

from typing import Any, Literal

from msgspec import Struct

from feedbench.engine.telemetry.finding import Finding
from feedbench.workloads.rules.verdict import Division, Verdict

SCHEMA = 1
Status = Literal["passed", "below-threshold", "completed", "failed", "stalled", "stopped", "refused"]

# The work ran to its end, whatever its figures were.
FINISHED: tuple[Status, ...] = ("passed", "below-threshold", "completed")
EXIT_CODES: dict[Status, int] = {
    "passed": 0,
    "completed": 0,
    "failed": 1,
    "refused": 2,
    "below-threshold": 3,
    "stalled": 4,
    "stopped": 130,
}


class Caveat(Struct, frozen=True):
    """A reason not to take a run's figures at face value. It changes neither the status nor the exit code."""

    # Not a Literal, so that a result with a later release's kinds still opens.
    kind: str
    text: str


class Result(Struct, tag_field="event", tag="result", kw_only=True):
    schema: int = SCHEMA
    status: Status
    message: str
    run_id: str
    run_dir: str
    job: str
    division: Division | None = None
    verdict: Verdict | None = None
    skipped_checks: list[str] = []
    ended_unix_s: float | None = None
    elapsed_s: float | None = None
    metrics: dict[str, Any] = {}
    caveats: list[Caveat] = []
    findings: list[Finding] = []
    # A watched job's own, as a shell gives it: 128 + N for signal N.
    job_exit_code: int | None = None
    # Processes that were killed and are still there, stuck in the kernel.
    surviving_pids: list[int] = []

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status] if self.job_exit_code is None else self.job_exit_code
