"""The diagnosis of real Lightning, Trainer, torchrun, litdata and DLIO jobs, from what the probe recorded of them.

`benchmarks/diagnosis.py --parts real --keep DIR` makes such recordings.
"""

import contextlib
from pathlib import Path

import pytest

from feedbench.engine.diagnosis.finding_tracker import FindingTracker
from feedbench.engine.records.journal import JournalReader
from feedbench.engine.records.runs import Run
from feedbench.engine.telemetry.samples import Tick

RECORDINGS = Path(__file__).parents[2] / "samples/real-jobs"
# For each fault, the first word of every finding that it should get: its kind, severity and culprits.
RIGHT = {
    "none": [],
    "deadlock": [("straggler", "critical", [1])],
    "stopped": [("straggler", "critical", [1])],
    "segfault": [("crashed", "critical", [1])],
    "worker-exception": [("crashed", "critical", [1])],
    "worker-killed": [("killed", "critical", [1])],
    "slow-rank": [("straggler", "warning", [1])],
    "slow-storage": [("slowdown", "warning", [])],
    "rereading": [("flat-reads", "warning", [0])],
    "leak": [("memory-growth", "critical", [1]), ("oom-killed", "critical", [1])],
}


def alarms_of(run):
    """Today's rules are given the recorded samples, stacks and deaths. The recorded findings are not used."""
    tracker, first = FindingTracker(run.plan), {}
    with contextlib.closing(JournalReader(run.journal_file)) as journal:
        kinds = (journal.ticks, journal.stacks, journal.deaths)
        entries = {offset: entry for kind in kinds for offset, entry in zip(kind.offsets, kind, strict=True)}
    for _, entry in sorted(entries.items()):
        for finding in tracker.add(entry):
            if finding.severity != "info":
                first.setdefault(finding.id, (finding.kind, finding.severity, finding.culprits))
        if isinstance(entry, Tick):
            tracker.stacks_due()
    assert tracker.guard.broken == []
    return list(first.values())


@pytest.mark.parametrize("name", sorted(folder.name for folder in RECORDINGS.iterdir()))
def test_each_gets_its_right_answer_and_no_other_alarm(name):
    fault = name.partition("-")[2].rpartition("-")[0]
    assert alarms_of(Run(RECORDINGS / name)) == RIGHT[fault]
