#!/bin/sh
#SBATCH --job-name=sample
#SBATCH --array=1-6
#SBATCH --time=5m
#SBATCH --output=samples/%a.txt

# Throw darts at a square, and count those that land inside its circle.
python3 - <<'END'
import os, random

darts = 6_000_000
uniform = random.Random(int(os.environ["SLURM_ARRAY_TASK_ID"])).random
print(sum(uniform() ** 2 + uniform() ** 2 <= 1 for _ in range(darts)), darts)
END
