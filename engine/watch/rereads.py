"""Notice a rank whose busy readers go over the same few cached files again and again, which is no progress."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping

# A file has to be found open this often before it is taken for what the rank is reading.
_LEAST_SIGHTINGS = 2
_LEAST_PASSES = 2
_FORGET_AFTER_S = 30


class Rereads:
    def __init__(self) -> None:
        self.bytes = 0
        self.file: str | None = None
        self._sightings: Counter[str] = Counter()
        self._seen_at: dict[str, float] = {}
        # What has been read since a file was last seen for the first time.
        self._since_new = 0

    def saw(self, paths: Iterable[str]) -> None:
        now = time.monotonic()
        for path in paths:
            self._since_new *= path in self._sightings
            self._sightings[path] += 1
            self._seen_at[path] = now
        for path in [path for path, at in self._seen_at.items() if now - at > _FORGET_AFTER_S]:
            del self._sightings[path], self._seen_at[path]

    def add(self, read: int, fetched: int, busy: bool, sizes: Mapping[str, int]) -> None:
        self._since_new = 0 if fetched > read / 2 else self._since_new + read
        self.file = None
        if busy and read and self._sightings and all(path in sizes for path in self._sightings):
            path, sightings = self._sightings.most_common(1)[0]
            if sightings >= _LEAST_SIGHTINGS and self._since_new > _LEAST_PASSES * sum(
                map(sizes.__getitem__, self._sightings)
            ):
                self.bytes, self.file = self.bytes + read, path
