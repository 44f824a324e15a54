"""Python's part in native GETs: obstore signs their URLs, and makes each request that the native path cannot."""

from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from feedbench.engine.telemetry.counter_page import ENGINE_BITS, HTTP_BIT, CounterPage

if TYPE_CHECKING:
    from feedbench.engine.storage.objects import Prefix

# How a native try can end without an HTTP status. The native engine reads these constants when it is loaded.
NOT_SENT, UNANSWERED, NOT_HTTP = range(3)
# The server is throttling or failing, and the same request may yet succeed.
_PASSING = {UNANSWERED, 408, 429, *range(500, 600)} - {501}
# The object is missing or short. obstore is asked only so that it words the error.
_FINAL = (404, 416)
# An older URL is signed again before it is used. obstore renews temporary keys five minutes before they expire.
FRESH_NS = 240 * 10**9
# A server that only ever hangs up on signed URLs refuses them too. One that restarts does so once for each lane.
_MOST_UNANSWERED = 256


class Gets:
    def __init__(self, prefix: "Prefix", page: CounterPage) -> None:
        self._prefix, self._page = prefix, page
        self._is_doubted, self._unanswered = False, 0
        # The signature covers the host as obstore spells it.
        origin = urlsplit(prefix.client.signed_urls(["any"])[0] if prefix.client.is_plain else "")
        self.server = (origin.hostname or "", str(origin.port or 80), origin.netloc)

    def urls(self, names: Iterable[bytes]) -> list[str] | None:
        """Sign a URL for each object, unless obstore is to read them.

        A store that has turned such a URL down, and has never served one, gets no more of them.
        """
        if not self._prefix.client.is_plain or (self._is_doubted and not self._has_served):
            return None
        return self._prefix.client.signed_urls(list(map(self._prefix.key, names)))

    def through_obstore(self, name: bytes, start: int, stop: int, with_size: bool, outcome: int) -> tuple[int, int]:
        """Make a GET whose native try has ended like this. Return the count of its bytes, and the object's size."""
        if outcome not in (NOT_SENT, *_FINAL):
            if outcome in _PASSING or self._has_served:
                self._prefix.client.before_retry()
            self._unanswered += outcome == UNANSWERED
            self._is_doubted |= outcome not in _PASSING or self._unanswered > _MOST_UNANSWERED
        self._page.note_engine("obstore")
        data, size = self._prefix.get(name, start, stop, with_size)
        return len(data), size or 0

    @property
    def _has_served(self) -> bool:
        return bool(self._page.words[ENGINE_BITS] & HTTP_BIT)
