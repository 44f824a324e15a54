"""Work out a soak's figures from what each rank moved in each second, and from their silences."""

from collections.abc import Sequence
from math import ceil
from statistics import fmean, median

from feedbench.engine.jobs.datasheet.messages import Silence
from feedbench.engine.jobs.datasheet.metrics import Pause, SoakFigures

_MOST_STRETCHES = 400
# The rate has recovered in the first second that has this share of the usual one, which is that of so many seconds.
_RECOVERED_SHARE, _USUAL_S = 0.8, 60


def of_soak(
    moved: Sequence[int], started_unix_s: float, silences: Sequence[tuple[int, Silence]], hosts: Sequence[str]
) -> SoakFigures:
    """Each silence comes with the rank that had it, and `hosts` has each rank's host."""
    tenth, each = ceil(len(moved) / 10), ceil(len(moved) / _MOST_STRETCHES)
    pauses = [_pause(moved, started_unix_s, together, hosts) for together in _overlapping(silences)]
    paused = {
        second for pause in pauses for second in range(int(pause.start_s), ceil(pause.start_s + pause.duration_s))
    }
    # A pause is told by itself, and is no drift.
    steady = [count for second, count in enumerate(moved) if second not in paused] or moved
    first, last = fmean(steady[:tenth]), fmean(steady[-tenth:])
    return SoakFigures(
        seconds=len(moved),
        started_unix_s=started_unix_s,
        first_bytes_per_s=first,
        last_bytes_per_s=last,
        worst_bytes_per_s=min(moved),
        worst_at_s=moved.index(min(moved)),
        drift_percent=100 * (last / first - 1) if first else None,
        pauses=pauses,
        course=[(second, min(moved[second : second + each])) for second in range(0, len(moved), each)],
    )


def _overlapping(silences: Sequence[tuple[int, Silence]]) -> list[list[tuple[int, Silence]]]:
    sets: list[list[tuple[int, Silence]]] = []
    end_s = -1.0
    for rank, silence in sorted(silences, key=lambda each: each[1].start_s):
        sets += [[]] * (silence.start_s >= end_s)
        sets[-1].append((rank, silence))
        end_s = max(end_s, silence.end_s)
    return sets


def _pause(
    moved: Sequence[int], started_unix_s: float, together: list[tuple[int, Silence]], hosts: Sequence[str]
) -> Pause:
    start_s, end_s = together[0][1].start_s, max(silence.end_s for _, silence in together)
    usual = median(moved[max(0, int(start_s) - _USUAL_S) : int(start_s)] or moved)
    back = (second for second in range(ceil(end_s), len(moved)) if moved[second] >= _RECOVERED_SHARE * usual)
    recovered_s, waiting = next(back, None), {rank for rank, _ in together}
    working = {host for rank, host in enumerate(hosts) if rank not in waiting}
    names = (f"rank {rank}" if hosts[rank] in working else hosts[rank] for rank in sorted(waiting))
    return Pause(
        start_s=start_s,
        start_unix_s=started_unix_s + start_s,
        duration_s=end_s - start_s,
        recovery_s=None if recovered_s is None else (recovered_s - end_s) * (recovered_s > ceil(end_s)),
        ended=all(silence.ended for _, silence in together),
        only_on=list(dict.fromkeys(names)) if working else [],
    )
