"""One process's connection to an object store. It sends failed requests again itself, so that they can be counted."""

import errno
import os
import random
import time
from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

import obstore
from obstore.exceptions import BaseError
from obstore.store import ObjectStore, S3Store

from feedbench.engine.storage import object_errors, proxies
from feedbench.engine.storage.base import CONNECT_S, LONGEST_REQUEST_S, SILENCE_S, Caller
from feedbench.engine.storage.object_backend import Route
from feedbench.engine.storage.target import Target
from feedbench.engine.system import linux
from feedbench.workloads.errors import Refusal

Answer = TypeVar("Answer")
ERRORS = (BaseError, OSError, ValueError)
# How long a failing request is sent again: in a run, and in a look at the storage that somebody is waiting for.
_RUN_PATIENCE_S, _LOOK_PATIENCE_S = 90, 8
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 3
# In place of SILENCE_S, because the clock of an upload also runs while it is being sent.
_UPLOAD_S = 120
_FEWEST_THREADS, _MOST_THREADS = 2, 8
# As long as S3 takes a request that is signed in its headers, so a URL that is overheard is worth no more than that.
_SIGNED_FOR = timedelta(minutes=15)


class ObjectClient:
    def __init__(self, route: Route, target: Target, caller: Caller) -> None:
        self._route, self._target, self._caller = route, target, caller
        # The scheme and the bucket.
        self.root = "/".join(target.folder.split("/")[:3])
        # Left to itself, obstore starts a thread for each core in every rank.
        share = len(os.sched_getaffinity(0)) // caller.ranks_here
        os.environ.setdefault("TOKIO_WORKER_THREADS", str(min(_MOST_THREADS, max(_FEWEST_THREADS, share))))
        proxy, exempt = proxies.proxy_for(route.url)
        # Whether a GET can be made with a signed URL and a bare socket.
        self.is_plain = route.signs_urls and route.url.startswith("http://") and (exempt or not proxy)
        self.store = self._connect(SILENCE_S, own_retries=0)

    @cached_property
    def for_large_puts(self) -> ObjectStore:
        return self._connect(_UPLOAD_S, own_retries=0)

    @cached_property
    def for_parts(self) -> ObjectStore:
        """The connection for uploads in parts. Only obstore can send a part again, and it does not tell when it has."""
        if self._caller.page:
            self._caller.page.hide_retries()
            linux.reuse_freed_memory()
        return self._connect(_UPLOAD_S, own_retries=1000)

    @cached_property
    def for_removals(self) -> ObjectStore:
        return (
            self._connect(SILENCE_S, 0, self._route.connect_to_remove) if self._route.connect_to_remove else self.store
        )

    def ask(self, key: str, request: Callable[[], Answer]) -> Answer:
        """Make a request, and again while the server throttles, fails or is silent. Raise `OSError` in the end."""
        deadline, pause_s = 0.0, _FIRST_PAUSE_S
        while True:
            try:
                return request()
            except ERRORS as error:
                failure = self.translated(error, key)
            deadline = deadline or time.monotonic() + (_RUN_PATIENCE_S if self._caller.page else _LOOK_PATIENCE_S)
            # A wrong address should be named at once. During a run, a refusal is a server that is restarting.
            hopeless = failure.errno == errno.ECONNREFUSED and not self._caller.page and pause_s > 2 * _FIRST_PAUSE_S
            if failure.errno not in object_errors.PASSING or hopeless or time.monotonic() > deadline:
                raise failure
            self.before_retry(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def before_retry(self, pause_s: float = _FIRST_PAUSE_S) -> None:
        if self._caller.page:
            self._caller.page.count_retry()
        time.sleep(random.uniform(pause_s / 2, pause_s))

    def signed_urls(self, keys: list[str]) -> list[str]:
        """Return URLs with which anyone can GET these objects for a while. They are secrets."""
        return list(self.ask(keys[0], lambda: obstore.sign(cast(S3Store, self.store), "GET", keys, _SIGNED_FOR)))

    def translated(self, error: Exception, key: str) -> OSError:
        return object_errors.translated(error, f"{self.root}/{key}", self._route)

    def _connect(
        self, silence_s: float, own_retries: int, connect: Callable[..., ObjectStore] | None = None
    ) -> ObjectStore:
        client: Any = {
            "allow_http": True,
            "allow_invalid_certificates": not self._target.verifies_tls,
            "connect_timeout": timedelta(seconds=CONNECT_S),
            "read_timeout": timedelta(seconds=silence_s),
            "timeout": timedelta(seconds=LONGEST_REQUEST_S),
        }
        if self._route.certificates:
            client["root_certificate"] = self._route.certificates
        proxy, exempt = proxies.proxy_for(self._route.url)
        if proxy:
            # Said outright, so that the `proxy` caveat cannot disagree with what obstore does.
            client |= {"proxy_url": proxy, "proxy_excludes": f"{urlsplit(self._route.url).hostname}" if exempt else ""}
        pauses = {"init_backoff": _FIRST_PAUSE_S, "max_backoff": _LONGEST_PAUSE_S}
        retry: Any = {
            "max_retries": own_retries,
            "retry_timeout": timedelta(seconds=_UPLOAD_S + 1),
            "backoff": {name: timedelta(seconds=seconds) for name, seconds in pauses.items()} | {"base": 2},
        }
        try:
            return (connect or self._route.connect)(client_options=client, retry_config=retry)
        except ERRORS as error:
            raise Refusal(f"Cannot use the settings for {self.root}: {self.translated(error, '').strerror}.") from None
