#!/bin/sh
# Qualify a file system from the nodes of a Slurm job, and leave report.html here.
#   sbatch qualify.sbatch /mnt/test
#SBATCH --job-name=feedbench
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --time=20
set -eu
folder=$1
shift
feedbench doctor --data-dir "$folder"
feedbench qualify --data-dir "$folder" --html report.html --batch "$@"
