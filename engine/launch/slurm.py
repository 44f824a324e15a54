"""What srun has to be told, so that a step of ours runs in any allocation."""

import os

from feedbench.workloads import hosts

# Steps of ours share the allocation's CPUs, and take none of its other resources.
FLAGS = (
    "--overlap",
    "--overcommit",
    "--cpu-bind=none",
    "--mem=0",
    "--gres=none",
    "--chdir=/",
    "--export=ALL",
    "--quiet",
)
# sbatch and salloc leave the job's request in these, and srun would repeat it for a step that has another shape.
_REQUESTS = (
    *("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NNODES", "SLURM_GPUS", "SLURM_GPU_", "SLURM_GRES"),
    *("SLURM_TRES_", "SLURM_CPUS_PER_GPU", "SLURM_MEM_PER_GPU", "SLURM_THREADS_PER_CORE"),
)


def is_request(variable: str) -> bool:
    return variable.startswith(_REQUESTS)


def allocation() -> list[str]:
    return hosts.names([os.environ.get("SLURM_JOB_NODELIST", "")])


def node_names(names: list[str]) -> list[str]:
    """Return Slurm's name for each host. It may lack the domain that the host's own has, or be quite another."""
    nodes = allocation()
    known = {node.lower().partition(".")[0]: node for node in nodes} | {node: node for node in nodes}
    own = os.environ.get("SLURMD_NODENAME") or known.get(os.uname().nodename.lower().partition(".")[0])
    return [
        (own if hosts.is_this_one(name) else known.get(name) or known.get(name.lower().partition(".")[0])) or name
        for name in names
    ]
