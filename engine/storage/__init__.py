"""Back ends, which move byte ranges. Other code asks a back end what it can do, and never which one it is."""

from msgspec.structs import replace

from feedbench.engine.storage import s3_settings
from feedbench.engine.storage.base import Backend, Caller, Store
from feedbench.engine.telemetry import counter_page
from feedbench.workloads.plan import OwnPlan

_A_LOOK = Caller()


def _mounted_store(plan: OwnPlan, caller: Caller) -> Store:
    from feedbench.engine.storage.posix import Access, FileSystem

    # A look at the storage is not measured, and has no need of direct I/O or eviction.
    return FileSystem(Access.of(plan) if caller.page else Access())


def _s3_store(plan: OwnPlan, caller: Caller) -> Store:
    from feedbench.engine.storage.s3 import Bucket

    return Bucket(plan, caller)


def _with_s3_settings(plan: OwnPlan) -> OwnPlan:
    endpoints = tuple(s3_settings.endpoints())
    routes = (s3_settings.proxy_for(s3_settings.bucket_url(plan, each)) for each in endpoints or [""])
    proxy = next((proxy for proxy, exempt in routes if proxy and not exempt), None)
    # Less any user and password.
    return replace(plan, endpoints=endpoints, proxy=proxy and proxy.partition("://")[2].rpartition("@")[2].rstrip("/"))


_MOUNTED = Backend(
    name="file",
    official_name="file",
    open_store=_mounted_store,
    with_settings=lambda plan: replace(plan, verifies_tls=True),
    variables=lambda plan: {},
    split=lambda path: ("", path),
    is_mounted=True,
    has_page_cache=True,
    has_direct_io=True,
    has_locks=True,
    uploads=False,
    operations=counter_page.OPERATIONS,
    usual_depth=1,
)
_S3 = Backend(
    name="s3",
    official_name="object",
    open_store=_s3_store,
    with_settings=_with_s3_settings,
    variables=s3_settings.to_pass_on,
    split=lambda url: url.removeprefix("s3://").partition("/")[::2],
    is_mounted=False,
    has_page_cache=False,
    has_direct_io=False,
    has_locks=False,
    uploads=True,
    operations={counter_page.READ: "get", counter_page.WRITE: "put"},
    usual_depth=64,
)


def backend_of(location: str) -> Backend:
    """`location` is a path or a URL."""
    return _S3 if location.startswith("s3://") else _MOUNTED


def store_of(plan: OwnPlan, caller: Caller = _A_LOOK) -> Store:
    return backend_of(plan.folder).open_store(plan, caller)
