"""Turn options into hosts and a launcher."""

import os
import shlex
import shutil
import subprocess
from typing import Literal

from feedbench.engine.launch import slurm
from feedbench.engine.launch.placement import Launching, Placement
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.system import secrets
from feedbench.engine.system.child import run_briefly
from feedbench.workloads import hosts
from feedbench.workloads.errors import Refusal
from feedbench.workloads.hosts import Host

_OPEN_MPI_ONLY = ("--mca", "-mca", "--map-by", "--bind-to", "--rank-by", "-x", "--oversubscribe", "--allow-run-as-root")
_VERSION_DEADLINE_S = 20


def entries(options: RunOptions) -> list[str]:
    """Return the hosts that the options name, each as NAME or NAME:RANKS."""
    if options.hosts and options.hostfile:
        raise Refusal("Give either --hosts or --hostfile.")
    return hosts.load(options.hostfile) if options.hostfile else hosts.names(options.hosts)


def allocated(options: RunOptions) -> list[str]:
    """Return the hosts of the Slurm allocation that this command runs in, if it is to be used."""
    return slurm.allocation() if _uses_slurm(options) else []


def listed_ranks(named: list[str]) -> int | None:
    return sum(hosts.split(entry)[1] or 1 for entry in named) or None


def spread(options: RunOptions, named: list[str], ranks: int, in_a_run: bool) -> tuple[tuple[Host, ...], int]:
    """Divide the ranks among the hosts, and return the hosts and their count. An empty list means this host."""
    named = named or allocated(options)[:ranks]
    count = options.num_client_hosts or len(named) or 1
    if not in_a_run:
        return (), count
    if count > max(1, len(named)):
        raise Refusal(f"--num-client-hosts is {count}, and --hosts names {len(named) or 'none'}. Name each host.")
    if options.hostfile:
        named = hosts.within_slots(named[:count], ranks)
    # Other hosts could not reach this one as localhost.
    own = os.uname().nodename
    given = map(hosts.split, named[:count])
    placed = hosts.spread([hosts.entry(own if hosts.is_this_one(name) else name, n) for name, n in given], ranks)
    return ((), 1) if all(hosts.is_this_one(host.name) for host in placed) else (placed, len(placed))


def launching(options: RunOptions) -> Launching:
    try:
        params = tuple(word for text in options.mpi_params for word in shlex.split(text))
    except ValueError as error:
        raise Refusal(f"Cannot read --mpi-params: {error}.") from None
    if any(secrets.BLANK in word for word in params):
        raise Refusal("That plan's --mpi-params held a secret, which was not stored. Give --mpi-params again.")
    kind: Literal["mpich", "openmpi", "slurm"] = options.launcher or ("slurm" if _uses_slurm(options) else "mpich")
    program = None
    if options.mpi_bin not in ("mpirun", "mpiexec"):
        if not (program := shutil.which(options.mpi_bin)):
            raise Refusal(f"--mpi-bin {options.mpi_bin} is not a program. Give the path of an mpirun or an mpiexec.")
        kind = _kind_of(program := os.path.abspath(program))
        if options.launcher not in (None, kind):
            raise Refusal(f"{program} belongs to {kind}, and --launcher says {options.launcher}. Leave one out.")
    elif kind == "openmpi":
        from feedbench.engine.launch import launcher

        found = (shutil.which(name, path=launcher.site_path()) for name in ("mpirun.openmpi", "mpirun"))
        if not (program := next(filter(None, found), None)) or _kind_of(program) != kind:
            raise Refusal("There is no Open MPI on PATH. Load it, or give the path of its mpirun with --mpi-bin.")
    if kind == "slurm" and "SLURM_JOB_ID" not in os.environ:
        raise Refusal("--launcher slurm works inside an allocation. Start this under salloc or sbatch.")
    if kind != "openmpi" and (foreign := [word for word in params if word.partition("=")[0] in _OPEN_MPI_ONLY]):
        raise Refusal(f"--mpi-params {foreign[0]} is Open MPI's. Add --launcher openmpi, or leave it out.")
    return Launching(kind, program, params, options.interface)


def for_watch(options: RunOptions) -> Placement:
    names = dict.fromkeys(map(hosts.name_of, entries(options)))
    if not (others := [name for name in names if not hosts.is_this_one(name)]):
        return Placement()
    from feedbench.engine.planning import cluster

    how = Launching("slurm" if _uses_slurm(options) else "mpich", interface=options.interface)
    return cluster.reached(Placement(hosts=hosts.spread(others, len(others)), launching=how))


def _uses_slurm(options: RunOptions) -> bool:
    chosen = options.launcher or options.mpi_bin not in ("mpirun", "mpiexec")
    return bool(options.launcher == "slurm" or (not chosen and "SLURM_JOB_ID" in os.environ))


def _kind_of(program: str) -> Literal["mpich", "openmpi"]:
    try:
        printed = run_briefly([program, "--version"], b"", _VERSION_DEADLINE_S)[1]
    except subprocess.TimeoutExpired:
        raise Refusal(f"{program} --version has not answered for {_VERSION_DEADLINE_S} s.") from None
    if "HYDRA" in printed:
        return "mpich"
    if "open-mpi" in printed or "Open MPI" in printed:
        return "openmpi"
    raise Refusal(f"{program} is neither Open MPI's launcher nor MPICH's. Leave --mpi-bin out, for the embedded one.")
