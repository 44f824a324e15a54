"""A rank's soak: a steady mix of reads, writes and empty files, in which every read is checked."""

import threading
import time
from collections import Counter
from itertools import count
from time import monotonic

import numpy as np

from feedbench.engine.io.pattern import CREATING, DELETING, Names
from feedbench.engine.io.repeater import Repeater, Requester
from feedbench.engine.io.session import Session
from feedbench.engine.jobs.datasheet.messages import Seconds, Silence
from feedbench.engine.rank.link import Link
from feedbench.workloads.keys import key

# Of so many requests one is a write, and after so many a file is created and deleted.
_WRITE_EVERY, _FILE_EVERY = 4, 16
# A silence is a pause if it lasts this long, and as long as this many requests one after another.
_SHORTEST_PAUSE_S, _PAUSE_REQUESTS = 1, 5
_REPORT_EVERY_S = 1
# The weight of the latest request in the usual time of one.
_LATEST_SHARE = 0.02


class Soak:
    def __init__(
        self, link: Link, session: Session, repeater: Repeater, stripes: int, layout_salt: int, usual_s: float
    ) -> None:
        """`usual_s` is about how long a request takes."""
        self._link, self._session, self._repeater = link, session, repeater
        # The version that each stripe was last written in.
        self._versions = np.arange(stripes, dtype=np.uint64) + np.uint64(layout_salt)
        self._counting = threading.Lock()
        self._moved: Counter[int] = Counter()
        self._checked_bytes = 0
        self._answered_s, self._usual_s = 0.0, usual_s
        self._over = threading.Event()

    def run(self, depth: int, seconds: float, names: Names) -> None:
        size, depth = self._repeater.volume.stripe_bytes, min(depth, len(self._versions))
        self._started_s, self._started_unix_s = monotonic(), time.time()

        def serve(lane: Requester) -> None:
            # No other lane touches its stripes, so it always knows which bytes a read has to return.
            own, seed = range(lane.number, len(self._versions), depth), int(self._versions[lane.number])
            for nth in count(lane.number):
                if (began_s := monotonic()) > self._started_s + seconds or self._session.stopping:
                    return
                stripe = own[(chance := key(seed, nth)) % len(own)]
                if nth % _WRITE_EVERY:
                    lane.read(stripe * size, int(self._versions[stripe]))
                else:
                    lane.write(stripe * size, chance)
                    self._versions[stripe] = chance
                self._count(size, began_s, checked=bool(nth % _WRITE_EVERY))
                for operation in () if nth % _FILE_EVERY else (CREATING, DELETING):
                    lane.on_name(operation, names.file(lane.number))

        (reporter := threading.Thread(target=self._report_until_over, name="reporter", daemon=True)).start()
        self._repeater.in_lanes(depth, size, serve)
        self._over.set()
        reporter.join()

    def _count(self, size: int, began_s: float, checked: bool) -> None:
        with self._counting:
            now_s, took_s = monotonic() - self._started_s, monotonic() - began_s
            if now_s - self._answered_s >= self._least_pause_s:
                self._link.report(Silence(self._answered_s, now_s))
            # One that waited through a pause is no usual request.
            self._usual_s += _LATEST_SHARE * (min(took_s, self._least_pause_s) - self._usual_s)
            self._answered_s = now_s
            self._moved[int(now_s)] += size
            self._checked_bytes += size * checked

    @property
    def _least_pause_s(self) -> float:
        return max(_SHORTEST_PAUSE_S, _PAUSE_REQUESTS * self._usual_s)

    def _report_until_over(self) -> None:
        """Report by the clock, so that a pause is known even if it never ends."""
        reported_s, over = 0, False
        while not over:
            over = self._over.wait(_REPORT_EVERY_S)
            with self._counting:
                now_s = monotonic() - self._started_s
                moved = [self._moved.pop(second, 0) for second in range(reported_s, int(now_s))]
                self._link.report(Seconds(self._started_unix_s, reported_s, moved, self._checked_bytes), urgent=False)
                reported_s, self._checked_bytes = int(now_s), 0
                if not over and now_s - self._answered_s >= self._least_pause_s:
                    self._link.report(Silence(self._answered_s, now_s, ended=False))
