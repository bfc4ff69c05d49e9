#!/bin/sh
#SBATCH --job-name=combine
#SBATCH --time=1m

awk '{ hits += $1; darts += $2 }
     END { printf "pi is about %.4f, from %d darts in %d tasks\n", 4 * hits / darts, darts, NR }' \
    samples/*.txt
