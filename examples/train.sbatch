#!/bin/bash
# One rank a GPU on two nodes:
#
#   sbatch examples/train.sbatch python train.py --epochs 3
#
# Options given to sbatch before the script's name override those below. With
# --ntasks-per-node, gorun starts that many ranks on each node instead.
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=24:00:00
# Every rank gets SIGUSR1 five minutes before the time limit, to save a checkpoint.
# Drop this line if the program does not handle that signal.
#SBATCH --signal=USR1@300

# No srun, node list or address: gorun takes them from the allocation.
exec gorun --max-restarts 3 --report "report-$SLURM_JOB_ID.json" "$@"
