"""Add up the operations of a host's ranks, from their counter pages."""

import sys
from array import array
from collections.abc import Collection

from feedbench.engine.probe.own_rank import OwnRank
from feedbench.engine.telemetry import counter_page, latency
from feedbench.engine.telemetry.operations import Operations


class OperationCounter:
    def __init__(self, names: dict[int, str]) -> None:
        self._names = names | {counter_page.REQUESTS: "requests"}
        self._before = dict.fromkeys(self._names, 0)
        self._busy_ns = 0

    def since_last(self, ranks: Collection[OwnRank]) -> Operations:
        found, pages = Operations(), [rank.page for rank in ranks]
        for number, name in self._names.items():
            # A histogram is read as one long integer, so that one addition adds all its buckets.
            words = slice(number * latency.BUCKETS, (number + 1) * latency.BUCKETS)
            total = sum(int.from_bytes(page.histograms[words], sys.byteorder) for page in pages)
            if change := total - self._before[number]:
                counts = array("q", change.to_bytes(8 * latency.BUCKETS, sys.byteorder, signed=True))
                found.histograms[name] = latency.sparse(counts)
            self._before[number] = total
        found.requests = found.histograms.pop("requests", {})
        before, self._busy_ns = self._busy_ns, sum(rank.busy_ns for rank in ranks)
        found.busy_s = (self._busy_ns - before) / 1e9
        for page in pages:
            bits = page.words[counter_page.ENGINE_BITS]
            found.engines |= {name for bit, name in enumerate(counter_page.ENGINES) if bits >> bit & 1}
            found.scatters |= bool(page.words[counter_page.SCATTERS])
        return found
