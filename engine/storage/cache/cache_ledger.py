"""What a node-local cache has set room aside for, in the order of eviction.

Every file in the cache has a row: the row is written before the file and removed after it. So a kill at any
moment can only make the ledger count too much, and eviction then mends that. Nothing here counts readers.
"""

import contextlib
import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

_SCHEMA = """
PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF; PRAGMA wal_autocheckpoint=32; PRAGMA journal_size_limit=0;
CREATE TABLE IF NOT EXISTS shards (turn INTEGER PRIMARY KEY, key TEXT UNIQUE, bytes INTEGER, queued_ns INTEGER);
CREATE TABLE IF NOT EXISTS total (id INTEGER PRIMARY KEY, bytes INTEGER);
INSERT OR IGNORE INTO total VALUES (0, 0);
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON shards BEGIN UPDATE total SET bytes = bytes + new.bytes; END;
CREATE TRIGGER IF NOT EXISTS gone AFTER DELETE ON shards BEGIN UPDATE total SET bytes = bytes - old.bytes; END;
"""
FILES = ("ledger", "ledger-wal", "ledger-shm")


class Ledger:
    def __init__(self, root: Path) -> None:
        self._path, self._threads = root / FILES[0], threading.Lock()
        self._lock_fd = os.open(root / "lock", os.O_RDWR | os.O_CREAT, 0o600)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the ledger, as every other call needs. It is a kernel lock, so it dies with its holder."""
        with self._threads:
            fcntl.flock(self._lock_fd, fcntl.LOCK_EX)
            try:
                yield
            except sqlite3.Error as error:
                raise OSError(
                    None, f"its ledger failed ({error}). Free space, or use `feedbench cache clear`"
                ) from None
            finally:
                fcntl.flock(self._lock_fd, fcntl.LOCK_UN)

    def connect(self) -> None:
        self._db = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        self._db.executescript(_SCHEMA)

    @property
    def used_bytes(self) -> int:
        return int(self._db.execute("SELECT bytes FROM total").fetchone()[0])

    def add(self, key: str, charge: int, now_ns: int) -> None:
        self._db.execute("INSERT INTO shards VALUES (NULL, ?, ?, ?)", (key, charge, now_ns))

    def remove(self, key: str) -> None:
        self._db.execute("DELETE FROM shards WHERE key = ?", (key,))

    def oldest(self) -> tuple[str, int] | None:
        """Return the oldest shard's key, and when it was queued."""
        row: tuple[str, int] | None = self._db.execute(
            "SELECT key, queued_ns FROM shards ORDER BY turn LIMIT 1"
        ).fetchone()
        return row

    def requeue(self, key: str, now_ns: int) -> None:
        last = "(SELECT max(turn) + 1 FROM shards)"
        self._db.execute(f"UPDATE shards SET turn = {last}, queued_ns = ? WHERE key = ?", (now_ns, key))
