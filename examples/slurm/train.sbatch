#!/bin/bash
# Trains across Slurm allocations until the run is done:
#
#     sbatch train.sbatch run.ini [--set SECTION.KEY=VALUE]...
#
# The tasks must number the product of the sizes of run.ini's [parallel.*] sections. Leave
# [checkpoint] resume at auto: with never, each allocation would start from step 1.
#
# This is for GPUs. For CPUs, drop --gpus-per-node and give srun --mpi=pmix.
#SBATCH --job-name=ctrain
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
# Not --gpus-per-task: NCCL needs each task to see all of its node's GPUs.
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#
# Five minutes before the limit, the ranks get SIGUSR1: they finish the step, save, and exit with
# status 75. Allow more if a step and a save take longer.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# The ranks end by themselves when one fails. Were srun to kill them as the first exits, it would
# turn status 75 into 137; it only clears away any that are left after two minutes.
srun --kill-on-bad-exit=0 --wait=120 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    ctrain -c "${1:?usage: sbatch train.sbatch run.ini}" "${@:2}"
status=$?

# The next allocation resumes from the newest checkpoint.
if [ "$status" -eq 75 ]; then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
