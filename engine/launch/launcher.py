"""The one place that knows how MPICH, Open MPI, Slurm and ssh start a process."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from feedbench.engine.launch import ipv6_login, slurm
from feedbench.engine.launch.placement import Launching
from feedbench.engine.storage import SCHEMES
from feedbench.engine.system import installed
from feedbench.workloads import hosts as host_lists
from feedbench.workloads.errors import Refusal
from feedbench.workloads.hosts import Host

RANK_VARIABLES = {"mpich": "PMI_RANK", "openmpi": "OMPI_COMM_WORLD_RANK", "slurm": "SLURM_PROCID"}
_SSH_OPTIONS = ("-x", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=15")
_LIBRARIES = {"mpich": ("libmpi.so.12", "libmpich.so.12"), "openmpi": ("libmpi.so.40",), "slurm": ()}
_REMEDIES = {
    r"Host key verification failed": "Its host key is not known. Log in to it once with ssh, or use ssh-keyscan",
    r"Permission denied \(": "ssh wants a password. Install your key with ssh-copy-id, or load it into an agent",
    r"Could not resolve hostname|unable to get host address": "Check the name in --hosts",
    r"unable to connect from": "The hosts cannot call back to this one. Choose the network with --interface",
    r"Connection refused": "Nothing listens there. Check sshd, and any firewall between the hosts",
    r"No route to host|timed out|Network is unreachable": (
        "Check that the hosts reach each other, past any firewall, and choose the network with --interface"
    ),
    r"No module named '?feedbench|python[\d.]*: (No such file|not found)|hydra_pmi_proxy: (No such|not found)": (
        "Install feedbench at the same path on every host, or on a file system that they share"
    ),
    r"(orted|prted): (command )?not found": "Open MPI is not on that host's PATH. Give --mpi-bin its full path",
    r"cannot load MPI library": "The launcher's MPI library was not found. Set LD_LIBRARY_PATH on every host",
    r"Invalid MPI (plugin|type)|Couldn't find the specified plugin name": "This Slurm lacks pmi2. Use --launcher mpich",
    r"Unable to create step|Requested node configuration": "The allocation does not hold these hosts. Check --hosts",
    r"unrecognized (argument|option)|unknown option": "The launcher does not know one of --mpi-params",
}


class Command(NamedTuple):
    words: list[str]
    environment: dict[str, str]


def on_host(how: Launching, host: str, program: list[str]) -> list[str]:
    """Return the command that runs `program` on a host, with its standard streams passed through and no prompt."""
    if host_lists.is_this_one(host):
        return program
    if how.kind == "slurm":
        where = f"--nodelist={slurm.node_names([host])[0]}"
        return [_found("srun"), *slurm.FLAGS, "--mpi=none", "--unbuffered", "-N1", "-n1", where, *program]
    return [_found("ssh"), *_SSH_OPTIONS, "--", host, f"exec {shlex.join(program)}"]


def ranks(how: Launching, hosts: Sequence[Host], count: int, program: list[str], scratch: Path) -> Command:
    """Return the command that starts ranks on `hosts` in order, or else here. `scratch` may get a hostfile."""
    command = {"slurm": _srun, "openmpi": _open_mpi, "mpich": _mpich}[how.kind](how, hosts, count, scratch)
    return Command([*command.words, *how.params, "-n", str(count), *program], environment() | command.environment)


def _srun(how: Launching, hosts: Sequence[Host], count: int, scratch: Path) -> Command:
    names = [host.name for host in hosts for _ in range(host.ranks)] or [os.uname().nodename] * count
    (hostfile := scratch / "hostfile").write_text("".join(f"{name}\n" for name in slurm.node_names(names)))
    words = [_found("srun"), *slurm.FLAGS, "--mpi=pmi2", "--label", "--distribution=arbitrary", "--kill-on-bad-exit=0"]
    return Command(words, {"SLURM_HOSTFILE": str(hostfile)})


def _open_mpi(how: Launching, hosts: Sequence[Host], count: int, scratch: Path) -> Command:
    known_as = _stand_ins(how, hosts)
    words = [how.program or "mpirun", "--allow-run-as-root", "--oversubscribe", "--tag-output"]
    words += ["--wdir", "/", "--host", _slots(hosts, known_as) or f"localhost:{count}"]
    words += [] if "--bind-to" in how.params else ["--bind-to", "none"]
    settings = {"plm_rsh_no_tree_spawn": "1", "plm_rsh_args": " ".join(_SSH_OPTIONS)}
    settings |= {"oob_tcp_if_include": how.interface} if how.interface else {}
    if known_as:
        settings["plm_rsh_agent"] = ipv6_login.write_script(scratch, [_found("ssh")], known_as)
        settings["oob_tcp_disable_ipv4_family"] = "1"
    # Open MPI 5 starts its ranks through PRRTE, which has other names for these. Each release ignores the other's.
    renamed = {name.replace("rsh", "ssh").replace("oob_tcp_if", "prte_if"): value for name, value in settings.items()}
    renamed |= {"prte_disable_ipv4_family": "1"} if known_as else {}
    variables = {f"OMPI_MCA_{name}": value for name, value in settings.items()}
    return Command(words, variables | {f"PRTE_MCA_{name}": value for name, value in renamed.items()})


def _mpich(how: Launching, hosts: Sequence[Host], count: int, scratch: Path) -> Command:
    words = [how.program or str(_embedded("mpiexec")), "-rmk", "user", "-prepend-rank"]
    if not hosts:
        # Named outright, so that a scheduler's variables do not send it looking for other hosts.
        return Command([*words, "-launcher", "fork", "-hosts", "localhost"], {})
    ssh, address, variables = _found("ssh"), how.address, {}
    if known_as := _stand_ins(how, hosts):
        port = ipv6_login.free_port()
        ssh, address = ipv6_login.write_script(scratch, [ssh], known_as, port), "127.0.0.1"
        variables["MPIEXEC_PORT_RANGE"] = f"{port}:{port}"
    words += ["-launcher", "ssh", "-launcher-exec", ssh, "-hosts", _slots(hosts, known_as), "-wdir", "/"]
    return Command([*words, *(["-localhost", address] if address else [])], variables)


def _stand_ins(how: Launching, hosts: Sequence[Host]) -> dict[str, str]:
    return ipv6_login.stand_ins([host.name for host in hosts]) if ":" in (how.address or "") else {}


def _slots(hosts: Sequence[Host], known_as: dict[str, str]) -> str:
    return ",".join(f"{known_as.get(host.name, host.name)}:{host.ranks}" for host in hosts)


def environment() -> dict[str, str]:
    """Return the environment for what starts processes on other hosts. Keys in it would travel in the clear."""
    secret = tuple(scheme.variables for scheme in SCHEMES.values())
    return {k: v for k, v in os.environ.items() if not k.startswith(secret) and not slurm.is_request(k)}


def rank_variables(how: Launching) -> dict[str, str]:
    """Return what a rank on this host must have set before it loads MPI."""
    variables = {
        "MPI4PY_LIBMPI": _library(how),
        # One host needs only shared memory. Left to itself, UCX listens on every interface.
        "UCX_TLS": "self,sm",
        "FI_PROVIDER": "shm",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "^tcp,openib,ofi,uct,usnic",
        # UCX's own handlers would hide a crash from Python's, and turn SIGHUP into a debugging aid.
        "UCX_ERROR_SIGNALS": ",",
        "UCX_DEBUG_SIGNO": "0",
        # Ranks do no linear algebra, and numpy would start a thread for each core.
        "OPENBLAS_NUM_THREADS": "1",
    }
    if how.address:
        from feedbench.engine.system import network

        # A sync is a few bytes. TCP on the one network that is known to work beats a faster one that might hang.
        interface = network.interface_for(how.address, how.interface)
        variables |= {"UCX_TLS": "self,tcp", "FI_PROVIDER": "tcp", "OMPI_MCA_btl": "^openib,ofi,uct,usnic"}
        variables["UCX_TCP_BRIDGE_ENABLE"] = "y"
        if ":" in how.address:
            variables |= {"UCX_TCP_AF_PRIO": "inet6", "OMPI_MCA_btl_tcp_disable_family": "4"}
        variables |= dict.fromkeys(("UCX_NET_DEVICES", "FI_TCP_IFACE", "OMPI_MCA_btl_tcp_if_include"), interface)
    return variables


def explain(output: str) -> str:
    """Return the line of a launcher's or of ssh's that tells most, and its remedy if there is a usual one."""
    lines = [line.strip()[:300] for line in output.splitlines()[-200:] if re.search(r"\w", line)]
    for pattern, remedy in _REMEDIES.items():
        if telling := next((line for line in lines if re.search(pattern, line)), None):
            return f"{telling.rstrip('.')}. {remedy}"
    return lines[-1].rstrip(".") if lines else "it printed nothing"


def _library(how: Launching) -> str:
    """Return the MPI library: a site's own beside its launcher, or the embedded one for any MPICH and for Slurm."""
    prefix = Path(how.program).resolve().parents[1] if how.program else None
    beside = (prefix / folder / name for folder in ("lib", "lib64") for name in _LIBRARIES[how.kind] if prefix)
    if found := next(filter(Path.exists, beside), None):
        return str(found)
    return _LIBRARIES[how.kind][0] if how.kind == "openmpi" else str(_embedded("libmpi.so.12"))


def site_path() -> str:
    """PATH less our own environment's folder, whose mpirun would hide the site's."""
    ours = installed.file("mpich", "mpiexec")
    return os.pathsep.join(folder for folder in os.get_exec_path() if not ours or Path(folder).resolve() != ours.parent)


def _found(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise Refusal(f"There is no {name} on PATH. Install it, or choose another --launcher.")


def _embedded(name: str) -> Path:
    if path := installed.file("mpich", name):
        return path
    raise Refusal(f"The embedded MPI has no {name}. Install it with: pip install mpich")
