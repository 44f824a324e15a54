"""Back ends, which move byte ranges. Other code asks a back end what it can do, and never which one it is."""

from feedbench.engine.storage import s3_settings
from feedbench.engine.storage.base import Backend, Store
from feedbench.workloads.plan import OwnPlan


def _mounted_store(plan: OwnPlan, direct: bool) -> Store:
    from feedbench.engine.storage.posix import FileSystem

    return FileSystem(direct, plan.file_system)


def _s3_store(plan: OwnPlan, direct: bool) -> Store:
    from feedbench.engine.storage.s3 import Bucket

    return Bucket(plan.folder, plan.instance_credentials)


_MOUNTED = Backend(
    name="file",
    official_name="file",
    open_store=_mounted_store,
    variables=dict,
    is_mounted=True,
    has_page_cache=True,
    has_direct_io=True,
    has_locks=True,
    uploads=False,
    usual_depth=1,
)
_S3 = Backend(
    name="s3",
    official_name="object",
    open_store=_s3_store,
    variables=s3_settings.to_pass_on,
    is_mounted=False,
    has_page_cache=False,
    has_direct_io=False,
    has_locks=False,
    uploads=True,
    usual_depth=64,
)


def backend_of(location: str) -> Backend:
    """`location` is a path or a URL."""
    return _S3 if location.startswith("s3://") else _MOUNTED


def store_of(plan: OwnPlan, buffered: bool = False) -> Store:
    return backend_of(plan.folder).open_store(plan, plan.direct and not buffered)
