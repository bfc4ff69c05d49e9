#!/bin/sh
# Four ranks of MPICH on two nodes: sbatch pi.sh. With Open MPI, write mpirun for srun.
#SBATCH --nodes=2 --ntasks=4 --time=10m --output=pi.log

"${MPICC:-mpicc}" -o pi pi.c && srun ./pi
