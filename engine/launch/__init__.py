"""Starting processes on other hosts with MPICH, Open MPI, Slurm or ssh, and cleaning up after them."""
