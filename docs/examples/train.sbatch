#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
# Shared memory: Slurm has no setting for /dev/shm, but what DataLoader workers and NCCL put there
# counts against --mem. 0 asks for all of each node's memory.
#SBATCH --mem=0
# The job may go back in the queue, and its next run adds to the same output.
#SBATCH --requeue
#SBATCH --open-mode=append

# In some Slurm releases srun does not inherit --cpus-per-task from sbatch.
# --requeue warns the ranks 5 minutes before the limit, and requeues the job once they have saved and left.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" ddprun --requeue 5m main.py "$@"
