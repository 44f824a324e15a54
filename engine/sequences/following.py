"""Follow a run, or all the runs of a sequence, as a stream of events.

While nothing happens a stream yields None several times a second, so that its reader can act on a signal.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, zip_longest

from feedbench.engine.records import sample_table, sequence
from feedbench.engine.records.events import Event, Narrator, NextRun, RunEnded, SequenceEnded, Started
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SequenceRecord
from feedbench.engine.supervisor.client import Connection

_PAUSE_S = 0.05


def follow_run(run: Run, joining: bool = False) -> Iterator[Event | None]:
    if not joining and not run.is_live():
        yield from recorded(run)
        return
    narrator = Narrator(run, joining)
    yield Started(run)
    with closing(Connection(run)) as connection:
        while not isinstance(received := connection.receive(), Result):
            if received:
                yield from narrator.of_snapshot(received.snapshot)
            yield from narrator.of_output()
            yield None
    yield from narrator.of_result(received)


def recorded(run: Run) -> Iterator[Event]:
    """Yield the events that a run's journal holds. There is no result among them while it goes on."""
    narrator = Narrator(run)
    yield Started(run)
    for snapshot in sample_table.snapshots(run):
        yield from narrator.of_snapshot(snapshot)
    if run.status() != "running":
        yield from narrator.of_result(run.final_result())


def follow_sequence(first: Run, record: SequenceRecord) -> Iterator[Event | None]:
    """Follow its runs from `first` on."""
    told = [member.run_id for member in record.members].index(first.id)
    while True:
        # In this order, because the process writes its end before it exits.
        going, record = record.is_live(), sequence.of(first) or record
        if told < len(record.members):
            members = [record.members[at] for at in record.at_once(told)]
            told = record.at_once(told).stop
            caption = "all groups together" if record.mix and members[0].together else members[0].caption
            yield NextRun(caption, brief=record.kind in ("sweep", "qualification", "mix"))
            streams = [follow_run(Run(first.path.with_name(member.run_id))) for member in members]
            for event in chain.from_iterable(zip_longest(*streams)):
                yield RunEnded(event) if isinstance(event, Result) else event
        elif going:
            yield None
            time.sleep(_PAUSE_S)
        else:
            yield SequenceEnded(sequence.result_of(record, first.path.parent), record)
            return


def wait_for_sequence(first: Run, record: SequenceRecord) -> SequenceEnded:
    while record.is_live():
        time.sleep(_PAUSE_S)
    record = sequence.of(first) or record
    return SequenceEnded(sequence.result_of(record, first.path.parent), record)
