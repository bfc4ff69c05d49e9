#!/bin/sh
# One task for each GPU, on two nodes: sbatch train.sh
#SBATCH --nodes=2 --ntasks-per-node=2 --gpus-per-node=2 --time=10m --output=train.log

MASTER_ADDR=$(scontrol show hostnames | head -n 1)
MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export MASTER_ADDR MASTER_PORT
srun --kill-on-bad-exit python3 train.py
