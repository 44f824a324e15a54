"""The reasons not to take a run's figures at face value that apply to every load."""

from collections.abc import Iterable, Iterator, Sequence

from feedbench.engine.diagnosis import pace
from feedbench.engine.diagnosis.limit import outage_sentence
from feedbench.engine.jobs.metrics import Caveat, Status
from feedbench.engine.plan.group import Group
from feedbench.engine.telemetry.evidence import Outage
from feedbench.engine.telemetry.finding import Finding
from feedbench.workloads import units
from feedbench.workloads.words import sentence


def with_doubts(status: Status, message: str, caveats: Iterable[Caveat]) -> tuple[Status, str]:
    """Turn a success that the storage does not bear out into `inconclusive`, with the reason and the remedy."""
    reason = next((caveat.text for caveat in caveats if caveat.inconclusive), None)
    if not reason or status not in ("passed", "completed"):
        return status, message
    if status == "passed":
        return "inconclusive", f"{message} But that does not show that the storage could. {reason}"
    return "inconclusive", f"The figures do not show what the storage can do. {reason} {message}"


def of_connection(group: Group, retries: float | None) -> Iterator[Caveat]:
    if retries:
        yield Caveat(
            "retries",
            f"Requests were sent again {units.counted(int(retries), 'time')}, because the server throttled, failed or "
            f"did not answer. The waits count in the figures. {pace.FEWER_REQUESTS}",
        )
    if group.target.proxy:
        yield Caveat(
            "proxy",
            f"Requests went through the proxy {group.target.proxy}, so it is part of what was measured. "
            "To go round it, add the server to no_proxy.",
        )
    if not group.target.verifies_tls:
        yield Caveat("unverified-tls", "The server's certificate was not checked, because of --no-verify-ssl.")


def of_interruptions(outages: Sequence[Outage], stalls: Sequence[Finding]) -> Iterator[Caveat]:
    if outages:
        yield Caveat(
            "interrupted", sentence(f"{outage_sentence(outages)}, so the figures are not those of a steady run")
        )
    if stalls:
        text = f"The run stalled at {units.clock(stalls[0].raised_s)} ({stalls[0].kind})"
        yield Caveat("interrupted", f"{text}, so its figures are not those of a steady run.")


def partial(status: Status, note: str = "") -> Caveat:
    what = "failed" if status == "failed" else "was stopped"
    return Caveat("partial", f"The run {what} before its end, and the figures are those up to then. {note}".strip())
