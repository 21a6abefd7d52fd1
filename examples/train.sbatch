#!/bin/bash
# Trains under Slurm for as many allocations as it takes:
#
#   sbatch --nodes=4 --ntasks-per-node=2 --cpus-per-task=16 train.sbatch job.yaml --out runs/job
#
#SBATCH --job-name=lockstep
#SBATCH --time=12:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

lockstep=${LOCKSTEP:-lockstep}

# The plugin of srun that suits Lockstep's MPI, unless SLURM_MPI_TYPE names one.
mpi=${SLURM_MPI_TYPE:-$("$lockstep" doctor --device cpu | sed -n 's/.*--mpi=\(\w*\).*/\1/p')}

# Without --cpus-per-task, the ranks divide all of the job's cores on their node.
cores=--cpu-bind=none
[[ ! $SLURM_CPUS_PER_TASK ]] || cores=--cpus-per-task=$SLURM_CPUS_PER_TASK

# Before the time is up, Slurm signals the ranks, which save and exit with 75. Should one rank fail
# instead, --wait ends the others.
srun --mpi="$mpi" --wait=30 "$cores" "$lockstep" train "$@"
status=$?
if ((status == 75)); then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
