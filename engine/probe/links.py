"""Each network link's traffic, and its speed."""

import contextlib
import glob
import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from feedbench.engine.system import cgroup, procfs
from feedbench.engine.telemetry.samples import LinkLoad
from feedbench.workloads.units import MIB

_RDMA_WORD_BYTES = 4
_INFINIBAND = b"32\n"
# A link that has carried less since the run began is not listed.
_LEAST_BYTES = MIB


class Links:
    def __init__(self) -> None:
        names = [os.path.basename(path) for path in glob.glob("/sys/class/net/*")]
        # A bond, a bridge or a VLAN would count the bytes of its members again.
        self._left_out = {name for name in names if glob.glob(f"/sys/class/net/{glob.escape(name)}/lower_*")}
        # RDMA, over InfiniBand or RoCE, goes round the interfaces' counters. Each port has counters of its own.
        ports = map(Path, glob.glob("/sys/class/infiniband/*/ports/*"))
        self._ports = {f"{port.parents[1].name}/{port.name}": port for port in ports}
        if self._ports:
            # Those hold IP over InfiniBand too.
            self._left_out |= {name for name in names if procfs.read(f"/sys/class/net/{name}/type") == _INFINIBAND}
        self._speed = cache(self._read_speed)
        self._first = self._read()

    def since_start(self) -> dict[str, tuple[int, int]]:
        """Return the bytes that each link has received and sent."""
        return {
            name: (received - first[0], sent - first[1])
            for name, (received, sent) in self._read().items()
            if (first := self._first.get(name, (0, 0)))
        }

    def busy(self, moved: dict[str, tuple[int, int]]) -> list[LinkLoad]:
        return [LinkLoad(name, *both, self._speed(name)) for name, both in moved.items() if max(both) > _LEAST_BYTES]

    def _read(self) -> dict[str, tuple[int, int]]:
        lines = (procfs.read("/proc/net/dev") or b"").decode(errors="replace").splitlines()[2:]
        rows = (line.replace(":", " ", 1).split() for line in lines)
        found = {row[0]: (int(row[1]), int(row[9])) for row in rows if row[0] not in self._left_out}
        for name, port in self._ports.items():
            found[name] = _port_bytes(port, "rcv", "rx"), _port_bytes(port, "xmit", "tx")
        return found

    def _read_speed(self, name: str) -> float | None:
        """Return a link's speed in bytes a second. Most virtual interfaces have none, or say -1."""
        if port := self._ports.get(name):
            return float((procfs.read(f"{port}/rate") or b"0").split()[0]) * 1e9 / 8 or None
        megabits = int(procfs.read(f"/sys/class/net/{name}/speed") or 0)
        return min((speed for speed in (megabits * 1e6 / 8, _shaped_rate(name)) if speed > 0), default=None)


def _port_bytes(port: Path, way: str, efa_way: str) -> int:
    """Return an RDMA port's count of bytes in one direction. AWS's EFA has only counters of its own."""
    words = cgroup.number(port / f"counters/port_{way}_data")
    return _RDMA_WORD_BYTES * words if words else cgroup.number(port / f"hw_counters/{efa_way}_bytes") or 0


def _shaped_rate(name: str) -> float:
    """Return the rate to which tbf or netem holds an interface, or 0."""
    if not (program := shutil.which("tc") or shutil.which("tc", path="/usr/sbin:/sbin")):
        return 0
    # Before iproute2 4.15, and for some queues after it, there is no JSON. The link then has its own speed.
    with contextlib.suppress(subprocess.SubprocessError, ValueError):
        command = [program, "-json", "qdisc", "show", "dev", name, "root"]
        for queue in json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=0.5)):
            rate = queue.get("options", {}).get("rate", 0)
            return float(rate["rate"] if isinstance(rate, dict) else rate)
    return 0
