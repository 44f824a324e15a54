from pathlib import Path

from feedbench.engine.system import procfs


def test_a_table_that_the_kernel_gives_a_page_at_a_time_is_read_whole():
    def starts(text):
        return {line.split(b"-")[0] for line in text.splitlines() if b".so" in line}

    whole = Path("/proc/self/smaps").read_bytes()
    assert len(whole) > 1 << 16
    assert starts(procfs.read("/proc/self/smaps")) == starts(whole)
