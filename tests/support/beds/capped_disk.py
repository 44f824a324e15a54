"""ext4 on a loop device, and a cgroup that holds its members to so many requests or bytes a second."""

import tempfile
from pathlib import Path

from support.beds.sandbox import AS_NOBODY, has

NEEDS = "root, loop devices, mkfs.ext4 and the cgroup controller for block I/O"
_CGROUPS = Path("/sys/fs/cgroup")
_JOIN = 'echo $$ > "$0/cgroup.procs"; exec "$@"'


def available():
    unified = _CGROUPS / "cgroup.subtree_control"
    can_cap = (_CGROUPS / "blkio").is_dir() or (unified.exists() and "io" in unified.read_text().split())
    return has("mkfs.ext4", "losetup") and Path("/dev/loop-control").exists() and can_cap


class CappedDisk:
    def __init__(self, sandbox, mount_options="defaults"):
        self._sandbox, self.folder, self.env = sandbox, sandbox.folder / "disk", {}
        # The device goes with its mount, and that with the sandbox. Its file is in memory, so only the cap limits it.
        sandbox.run(
            "mkdir disk; truncate -s 2G /run/image; mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 /run/image;"
            f"mount -o loop,{mount_options} /run/image disk; chmod 777 disk"
        )
        self._number = sandbox.run("findmnt -n -o MAJ:MIN disk").strip()
        self._version = 1 if (_CGROUPS / "blkio").is_dir() else 2
        self._group = Path(tempfile.mkdtemp(prefix="bed-", dir=_CGROUPS / "blkio" if self._version == 1 else _CGROUPS))
        self.wrapper = ["sh", "-c", _JOIN, str(self._group), *sandbox.inside, *AS_NOBODY]

    def cap(self, iops=0, bps=0):
        """0 takes a cap away."""
        for unit, most in (("iops", iops), ("bps", bps)):
            for way in ("read", "write"):
                if self._version == 1:
                    (self._group / f"blkio.throttle.{way}_{unit}_device").write_text(f"{self._number} {most}")
                else:
                    (self._group / "io.max").write_text(f"{self._number} {way[0]}{unit}={most or 'max'}")

    def served_bytes(self):
        return 512 * int(Path(f"/sys/dev/block/{self._number}/stat").read_text().split()[2])

    def close(self):
        """Call this after the sandbox has closed, when the cgroup has no members."""
        self._group.rmdir()
