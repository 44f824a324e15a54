"""What limited a run or a set of runs, with the evidence and the next thing to try."""

from msgspec import Struct

TRY_QUALIFY = "`feedbench qualify` on the same folder makes the experiments that tell these apart."
# The limits that lie beyond the client.
STORAGE_SIDE = (
    *("storage", "storage-bandwidth", "storage-iops", "requests-in-flight"),
    *("slow-opens", "slow-endpoint", "outage"),
)


class Conclusion(Struct):
    # One of STORAGE_SIDE, or none, network, client-cpu or slow-host. None where the evidence does not decide.
    # "storage" is one of the three that follow it, and the evidence does not say which.
    limit: str | None
    text: str
    evidence: list[str]
    advice: str
