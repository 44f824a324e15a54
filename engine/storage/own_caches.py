"""Which file systems have a cache on the client besides the page cache. Evicting a file does not reach such a cache."""

from enum import Enum, auto

from feedbench.engine.storage.target import Target
from feedbench.engine.system import mounts


class OwnCache(Enum):
    NONE = auto()
    # A FUSE file system that we do not know. Its daemon is taken to be the storage.
    POSSIBLE = auto()
    BYPASSED_BY_DIRECT_IO = auto()
    # It may answer direct I/O too, as ZFS does before 2.3, and as a gateway does from its folder on a local disk.
    ALWAYS_USED = auto()


_BYPASSED = {"ceph-fuse", "gpfs", "beegfs", "wekafs", "glusterfs", "daos"}
_ALWAYS_USED = {"zfs", "rclone", "s3fs", "gcsfuse", "juicefs", "blobfuse", "blobfuse2", "alluxio-fuse", "cvmfs2"}


def own_cache(target: Target) -> OwnCache:
    fuse = mounts.is_fuse(target.file_system)
    # A FUSE daemon gives its name either as the mount's subtype or as its source.
    names = {(target.file_system or "").removeprefix("fuse."), target.mount.source if target.mount and fuse else ""}
    if names & _ALWAYS_USED:
        return OwnCache.ALWAYS_USED
    # With the option fsc, NFS, SMB and CephFS keep what they read on a local disk.
    has_fs_cache = target.mount and any(option.partition("=")[0] == "fsc" for option in target.mount.options)
    if names & _BYPASSED or has_fs_cache:
        return OwnCache.BYPASSED_BY_DIRECT_IO
    return OwnCache.POSSIBLE if fuse else OwnCache.NONE


def write_doubt(target: Target) -> str | None:
    """Say why a write that has been synced may still be only on the client, if it may."""
    kept = own_cache(target) is OwnCache.ALWAYS_USED and mounts.is_fuse(target.file_system)
    return f"{target.file_system} may keep writes in a cache of its own" if kept else None
