"""Serve a run's latest snapshot as /metrics. `prometheus.serve` starts this, with the run's folder and a socket."""

import os
import socket
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from http.server import ThreadingHTTPServer
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from feedbench.engine import api
from feedbench.engine.records.events import RunEnded, SequenceEnded, Ticked
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.system import linux
from feedbench.engine.telemetry import latency
from feedbench.engine.telemetry.snapshot import Snapshot

# The buckets' upper ends are these powers of two, in nanoseconds: from 8 us to 137 s.
_OCTAVES = range(13, 38)
# How long the verdict waits for its scrape. Once the command has gone, a script's next run may want the port.
_LONGEST_WAIT_S, _LONGEST_WAIT_ALONE_S = 60, 4


class LatestTick(Collector):
    """Every series has the run's id, so that the counters of a sequence's next run are new series."""

    def __init__(self) -> None:
        # By the run's id. Only a mix has several runs at once.
        self.ticks: dict[str, Ticked] = {}
        # By the id of a run or a sequence.
        self.verdicts: dict[str, str] = {}
        self._scraped_s: deque[float] = deque(maxlen=2)

    def collect(self) -> Iterator[Metric]:
        if not (ticks := self.ticks):
            return
        self._scraped_s.append(time.monotonic())
        status = GaugeMetricFamily("feedbench_run_status", "Running, or the verdict.", labels=["run_id", "status"])
        for labels in (dict.fromkeys(ticks, "running") | self.verdicts).items():
            status.add_metric(labels, 1)
        yield status
        for first, *others in zip(*(_families(*tick) for tick in ticks.values()), strict=True):
            first.samples += [sample for other in others for sample in other.samples]
            yield first

    def take(self, tick: Ticked) -> None:
        beside = {name: each for name, each in self.ticks.items() if each.run.subject.has_neighbours}
        self.ticks = beside | {tick.run.id: tick}

    def awaits_scrape(self, since_s: float) -> bool:
        """Say whether somebody who scrapes at intervals has not come since that time, but is not yet overdue."""
        if len(self._scraped_s) < 2:
            return False
        before_s, last_s = self._scraped_s
        return last_s < since_s and time.monotonic() < last_s + 1.5 * (last_s - before_s) + 1


def _families(run: Run, seen: Snapshot) -> Iterator[Metric]:
    info = GaugeMetricFamily("feedbench_run_info", "The run.", labels=["run_id", "title", "label", "phase"])
    info.add_metric([run.id, run.subject.title, run.plan.label or "", seen.phase], 1)
    part = run.subject.mixing
    more = {"group": part.name, "alone": str(part.alone).lower()} if part else {}
    for family in (info, *_totals(run, seen), _durations(run, seen), _findings(run, seen), *_hosts(run, seen)):
        family.samples = [sample._replace(labels=sample.labels | more) for sample in family.samples]
        yield family


def _totals(run: Run, seen: Snapshot) -> Iterator[Metric]:
    totals, counter, gauge = seen.totals, CounterMetricFamily, GaugeMetricFamily
    for family, name, meaning, value in (
        (counter, "read_bytes", "Bytes that all ranks have read.", totals.read_bytes),
        (counter, "written_bytes", "Bytes that all ranks have written.", totals.written_bytes),
        (counter, "steps", "Steps that every rank has finished.", totals.step),
        (counter, "retries", "Requests that were sent again.", totals.retries),
        (gauge, "au_ratio", "Accelerator utilisation so far.", totals.au_percent and totals.au_percent / 100),
        (gauge, "rss_bytes", "The memory of all ranks.", totals.rss_bytes),
        (gauge, "requests_in_flight", "Requests open at once, over the last second.", totals.in_flight),
        (
            gauge,
            "demanded_bytes_per_second",
            "What the ranks would read if none waited.",
            run.subject.demanded_bytes_per_s,
        ),
    ):
        metric = family(f"feedbench_{name}", meaning, labels=["run_id"])
        if value is not None:
            metric.add_metric([run.id], value)
        yield metric


def _durations(run: Run, seen: Snapshot) -> Metric:
    name, meaning = "feedbench_request_duration_seconds", "The time of each operation on the storage."
    metric = HistogramMetricFamily(name, meaning, labels=["run_id", "operation"])
    for operation, histogram in seen.histograms.items():
        counts = histogram.counts.items()
        buckets = [
            (
                f"{2**octave / 1e9:.6g}",
                float(sum(count for at, count in counts if at < octave * latency.BUCKETS_PER_OCTAVE)),
            )
            for octave in _OCTAVES
        ]
        metric.add_metric([run.id, operation], [*buckets, ("+Inf", sum(histogram.counts.values()))], histogram.total_s)
    return metric


def _findings(run: Run, seen: Snapshot) -> Metric:
    metric = GaugeMetricFamily("feedbench_finding", "Findings that stand now.", labels=["run_id", "kind", "severity"])
    standing: Counter[tuple[str, str]] = Counter()
    for finding in seen.findings:
        standing[finding.kind, finding.severity] += finding.state != "cleared"
    for labels, count in standing.items():
        metric.add_metric([run.id, *labels], count)
    return metric


def _hosts(run: Run, seen: Snapshot) -> Iterator[Metric]:
    cpu = GaugeMetricFamily("feedbench_host_cpu_ratio", "How busy a host's CPUs are.", labels=["run_id", "host"])
    links = GaugeMetricFamily(
        "feedbench_link_ratio", "A link's traffic over its speed.", labels=["run_id", "host", "link"]
    )
    for host in seen.hosts:
        if host.cpu_percent is not None:
            cpu.add_metric([run.id, host.host], host.cpu_percent / 100)
        for link in host.links:
            if link.used_percent is not None:
                links.add_metric([run.id, host.host, link.name], link.used_percent / 100)
    yield from (cpu, links)


def main() -> None:
    if not sys.argv[3]:
        linux.die_with_parent()
    parent, registry, latest = os.getppid(), CollectorRegistry(), LatestTick()
    registry.register(latest)
    server = ThreadingHTTPServer(("", 0), MetricsHandler.factory(registry), bind_and_activate=False)
    server.socket = socket.socket(fileno=int(sys.argv[2]))
    answering = threading.Thread(target=server.serve_forever, daemon=True)
    for event in api.follow(Run(Path(sys.argv[1]))):
        match event:
            case Ticked():
                latest.take(event)
                # A scrape that comes before the first tick waits for it.
                if not answering.is_alive():
                    answering.start()
            case RunEnded(result) | (Result() as result):
                latest.verdicts[result.run_id] = result.status
            case SequenceEnded(whole, _):
                latest.verdicts[whole.sequence_id] = whole.status
    ended_s = time.monotonic()
    while latest.awaits_scrape(ended_s):
        if time.monotonic() - ended_s > (_LONGEST_WAIT_S if os.getppid() == parent else _LONGEST_WAIT_ALONE_S):
            break
        time.sleep(0.05)
    if answering.is_alive():
        # The last scrape is noted before its answer has been sent.
        time.sleep(0.2)


if __name__ == "__main__":
    main()
