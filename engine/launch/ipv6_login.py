"""Let MPICH and Open MPI start ranks over IPv6.

Neither can read an IPv6 address in a host list, so each such host gets a stand-in name, which a script in place of ssh
turns back. MPICH's helpers can also call back only over IPv4, so that one connection is tunnelled through ssh.
"""

import ipaddress
import shlex
import socket
from collections.abc import Sequence
from pathlib import Path

from feedbench.workloads import hosts

# Reserved addresses, which belong to no host and which nobody looks up in DNS.
_STAND_INS = ipaddress.ip_network("240.0.0.0/16")


def stand_ins(names: Sequence[str]) -> dict[str, str]:
    return {name: str(_STAND_INS[nth + 1]) for nth, name in enumerate(names) if not hosts.is_this_one(name)}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def write_script(folder: Path, ssh: list[str], known_as: dict[str, str], tunnel_port: int | None = None) -> str:
    """Write the script, and return its path. Launchers know from its name, ssh, which options it takes."""
    tunnel = ["-o", "ExitOnForwardFailure=yes", "-R", f"{tunnel_port}:127.0.0.1:{tunnel_port}"] if tunnel_port else []
    cases = "".join(f"    {stand_in}) word={shlex.quote(name)};;\n" for name, stand_in in known_as.items())
    (path := folder / "ssh").write_text(
        f'#!/bin/sh\nfor word; do\n  shift\n  case "$word" in\n{cases}  esac\n  set -- "$@" "$word"\ndone\n'
        f'exec {shlex.join([*ssh, *tunnel])} "$@"\n'
    )
    path.chmod(0o700)
    return str(path)
