import os
import time

import pytest
from support.cache_load import SHARD_BYTES, access, churn, content, size_now

from feedbench.engine.storage.cache import cache_folder
from feedbench.engine.storage.cache.shared_cache import Cache, clear
from feedbench.workloads.errors import Refusal


def limit_for(shards):
    return cache_folder.FIXED_BYTES + shards * cache_folder.charge(SHARD_BYTES)


def kept(folder):
    return sorted(int(entry.name, 16) for entry in cache_folder.entries(folder / cache_folder.ROOT, "shards"))


def test_kills_leave_nothing_pinned_half_read_or_over_the_limit(tmp_path):
    _, largest = churn(tmp_path, limit_for(40), shards=150, processes=4, kills=25, accesses_a_kill=800, looks=25)
    assert 0 < largest <= limit_for(40)
    cache = Cache(str(tmp_path), limit_for(40))
    scan = cache_folder.scan(tmp_path / cache_folder.ROOT)
    assert (scan.pinned_shards, scan.orphaned_shards) == (0, 0)
    held = [access(cache, number) for number in range(1000, 1040)]
    assert [os.pread(fd, 9999, 0) for fd in held] == list(map(content, range(1000, 1040)))


def test_what_is_in_use_or_was_used_again_outlasts_the_rest(tmp_path):
    cache = Cache(str(tmp_path), limit_for(4))
    pinned = access(cache, 0)
    for number in (1, 2, 3):
        os.close(access(cache, number))
    time.sleep(0.02)
    for number in (1, 4, 5):
        os.close(access(cache, number))
    assert kept(tmp_path) == [0, 1, 4, 5]
    (mine := tmp_path / cache_folder.ROOT / "shards/notes.txt").write_text("mine")
    assert (clear(str(tmp_path)), mine.exists()) == ((3 * SHARD_BYTES, 1), True)
    assert os.pread(pinned, 9999, 0) == content(0)
    assert size_now(tmp_path) <= limit_for(4)


def test_users_must_agree_on_the_limit(tmp_path):
    Cache(str(tmp_path), limit_for(4))
    with pytest.raises(Refusal, match=f"--cache-size {limit_for(4)}"):
        Cache(str(tmp_path), limit_for(5))


def test_nothing_from_before_a_reboot_is_trusted(tmp_path):
    churn(tmp_path, limit_for(9), shards=9, processes=1, kills=1, accesses_a_kill=50)
    (tmp_path / cache_folder.ROOT / "users").write_text("another-boot 1")
    Cache(str(tmp_path), limit_for(9))
    assert kept(tmp_path) == []
