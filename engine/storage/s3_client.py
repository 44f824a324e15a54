"""One process's connection to an object store. It sends failed requests again itself, so that they can be counted."""

import errno
import os
import random
import time
from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store

from feedbench.engine.storage import s3_errors, s3_settings
from feedbench.engine.storage.base import Caller
from feedbench.engine.system import linux
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan

Answer = TypeVar("Answer")
ERRORS = (BaseError, OSError, ValueError)
# How long a failing request is sent again: in a run, and in a look at the storage that somebody is waiting for.
_RUN_PATIENCE_S, _LOOK_PATIENCE_S = 90, 8
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 3
# An answer is given up after this much silence. The clock of an upload also runs while it is being sent.
_SILENCE_S, _UPLOAD_S = 15, 120
_FEWEST_THREADS, _MOST_THREADS = 2, 8


class S3Client:
    def __init__(self, plan: OwnPlan, caller: Caller) -> None:
        self._plan, self._caller = plan, caller
        self.bucket = plan.folder.split("/")[2]
        known = s3_settings.endpoints()
        self.endpoint = known[caller.rank % len(known)] if known else None
        self._url, self._keys = s3_settings.bucket_url(plan, self.endpoint), s3_settings.keys(plan)
        # obstore reads these variables too, and crashes on one that is set and empty.
        linux.set_variables({name: "" for name, value in os.environ.items() if name.startswith("AWS_") and not value})
        # Left to itself, obstore starts a thread for each core in every rank.
        share = len(os.sched_getaffinity(0)) // caller.ranks_here
        os.environ.setdefault("TOKIO_WORKER_THREADS", str(min(_MOST_THREADS, max(_FEWEST_THREADS, share))))
        self.store = self._connect(_SILENCE_S, own_retries=0)

    @cached_property
    def for_large_puts(self) -> S3Store:
        return self._connect(_UPLOAD_S, own_retries=0)

    @cached_property
    def for_parts(self) -> S3Store:
        """Only obstore can send one part of an upload again, and it does not tell when it has."""
        if self._caller.page:
            self._caller.page.hide_retries()
        return self._connect(_UPLOAD_S, own_retries=1000)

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
            if failure.errno not in s3_errors.PASSING or hopeless or time.monotonic() > deadline:
                raise failure
            if self._caller.page:
                self._caller.page.count_retry()
            time.sleep(random.uniform(pause_s / 2, pause_s))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def translated(self, error: Exception, key: str) -> OSError:
        return s3_errors.translated(error, f"s3://{self.bucket}/{key}", self.endpoint or "AWS", self._keys)

    def _connect(self, silence_s: float, own_retries: int) -> S3Store:
        client: Any = {
            "allow_http": True,
            "allow_invalid_certificates": not self._plan.verifies_tls,
            "connect_timeout": timedelta(seconds=5),
            "read_timeout": timedelta(seconds=silence_s),
            "timeout": timedelta(minutes=10),
        }
        if certificates := s3_settings.certificates():
            client["root_certificate"] = certificates
        proxy, exempt = s3_settings.proxy_for(self._url)
        if proxy:
            # Said outright, so that the `proxy` caveat cannot disagree with what obstore does.
            client |= {"proxy_url": proxy, "proxy_excludes": f"{urlsplit(self._url).hostname}" if exempt else ""}
        pauses = {"init_backoff": _FIRST_PAUSE_S, "max_backoff": _LONGEST_PAUSE_S}
        retry: Any = {
            "max_retries": own_retries,
            "retry_timeout": timedelta(seconds=_UPLOAD_S + 1),
            "backoff": {name: timedelta(seconds=seconds) for name, seconds in pauses.items()} | {"base": 2},
        }
        try:
            return S3Store(self.bucket, config=self._config(), client_options=client, retry_config=retry)
        except ERRORS as error:
            raise Refusal(f"Cannot use the AWS_* variables: {self.translated(error, '').strerror}.") from None

    def _config(self) -> Any:
        key, secret, token = self._keys
        if not (key and secret) and not self._plan.instance_credentials:
            raise Refusal(
                "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or an AWS profile. "
                "On a cloud instance with a role, pass --instance-credentials."
            )
        if not (key + token).isascii() or not (key + token).isprintable():
            raise Refusal("AWS_ACCESS_KEY_ID or AWS_SESSION_TOKEN holds a character that no key has. Set it again.")
        in_path = urlsplit(self._url).path.endswith(f"/{self.bucket}")
        server = self._url.removesuffix(f"/{self.bucket}") if in_path else self._url
        config: dict[str, str | bool] = {
            **dict.fromkeys(("endpoint", "aws_endpoint_url_s3"), server),
            "region": s3_settings.region(),
            "virtual_hosted_style_request": not in_path,
            "s3_express": not self.endpoint and self.bucket.endswith("--x-s3"),
            # We remove one object at a time, and some stores, such as Google's, have no bulk delete.
            "disable_bulk_delete": True,
        }
        config |= {"access_key_id": key, "secret_access_key": secret} if key and secret else {}
        return config | ({"session_token": token} if token else {})
