"""What all object stores have in common. Each kind adds only how its server is found, and its own error codes."""

import os
import re
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from feedbench.engine.storage import proxies
from feedbench.engine.storage.base import Backend, Caller, Store
from feedbench.engine.storage.target import Target
from feedbench.engine.telemetry import counter_page
from feedbench.workloads.errors import Refusal

if TYPE_CHECKING:
    from obstore.store import ObjectStore

# A pattern in obstore's message, the errno that it stands for, and our words, in which {where} is the server.
ErrorKind = tuple[str, int, str]


class Route(NamedTuple):
    """How one process reaches a bucket."""

    # For messages.
    name: str
    # The address that requests go to.
    url: str
    # Takes obstore's `client_options` and `retry_config`.
    connect: "Callable[..., ObjectStore]"
    # The values that must not appear in a message.
    keys: tuple[str, ...]
    errors: tuple[ErrorKind, ...]
    certificates: str = ""
    # Like `connect`, where objects have to be removed by another way.
    connect_to_remove: "Callable[..., ObjectStore] | None" = None
    # Whether obstore can sign a URL without asking the server for anything.
    signs_urls: bool = False


class ObjectBackend(Backend):
    """Its modules import obstore only when they connect, because every command asks what a back end can do."""

    is_mounted = has_page_cache = has_direct_io = has_locks = False
    uploads = True
    operations = {counter_page.READ: "get", counter_page.WRITE: "put", counter_page.METADATA: "metadata"}  # noqa: RUF012
    usual_depth = 64

    @abstractmethod
    def endpoints(self) -> list[str]:
        """Return the servers that the environment names. With none, the store is the cloud's own."""

    @abstractmethod
    def url(self, target: Target, endpoint: str | None) -> str:
        """Return the address that requests for the target go to. This needs no keys."""

    @abstractmethod
    def route(self, target: Target, endpoint: str | None) -> Route: ...

    @abstractmethod
    def own_variables(self, target: Target) -> dict[str, str]:
        """Return the settings as variables that need no file. An empty one is to be unset, so that all hosts agree."""

    def open(self, target: Target, caller: Caller) -> Store:
        from feedbench.engine.storage.objects import Bucket

        endpoint = replace(target, endpoints=tuple(self.endpoints())).endpoint_of(caller.rank)
        return Bucket(self.route(target, endpoint), target, caller)

    def settled(self, target: Target) -> Target:
        endpoints = tuple(self.endpoints())
        routes = (proxies.proxy_for(self.url(target, each)) for each in endpoints or [None])
        proxy = next((proxy for proxy, exempt in routes if proxy and not exempt), None)
        # Less any user and password.
        shown = proxy and proxy.partition("://")[2].rpartition("@")[2].rstrip("/")
        return replace(target, endpoints=endpoints, proxy=shown)

    def variables(self, target: Target) -> dict[str, str]:
        return {name: os.environ.get(name, "") for name in proxies.VARIABLES} | self.own_variables(target)

    def split(self, location: str) -> tuple[str, str]:
        return location.partition("://")[2].partition("/")[::2]


def checked_endpoint(url: str, source: str) -> str:
    """Return a server's URL, or refuse it. `source` says where the user wrote it."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isascii() or re.search(r"[@{} ]", url):
        raise Refusal(f"An endpoint in {source} must look like https://HOST:PORT, with no user or password in it.")
    return url.rstrip("/")
