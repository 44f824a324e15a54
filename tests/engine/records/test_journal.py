import pytest

from feedbench.engine.records import journal
from feedbench.engine.telemetry.samples import HostSample, RankSample, Tick
from feedbench.workloads.errors import Refusal


def test_a_journal_cut_at_any_byte_gives_its_whole_entries(tmp_path):
    path = tmp_path / "journal"
    writer, ticks, ends = journal.JournalWriter(path), [], []
    for second in range(3):
        ticks.append(Tick(second, "training", [HostSample("a", second, [RankSample(0, step=second)])]))
        writer.append(second, ticks[-1])
        ends.append(path.stat().st_size)
    whole = path.read_bytes()
    for cut in range(len(whole) + 1):
        path.write_bytes(whole[:cut])
        assert list(journal.JournalReader(path).ticks) == ticks[: sum(end <= cut for end in ends)]
    path.write_bytes(whole + bytes(100))
    assert len(journal.JournalReader(path).ticks) == 3


def test_another_file_is_refused(tmp_path):
    (tmp_path / "journal").write_text("feedbench journal 99\n")
    with pytest.raises(Refusal, match="Upgrade"):
        journal.JournalReader(tmp_path / "journal")
