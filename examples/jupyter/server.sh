#!/bin/sh
# A Jupyter server on a node: sbatch server.sh. jupyter.log says how to reach it, and scancel ends
# it. With JupyterLab installed, write `jupyter lab`.
#SBATCH --job-name=jupyter --cpus-per-task=2 --mem=2G --time=4h --output=/dev/null

umask 077 # The log holds the token.
exec >jupyter.log 2>&1
port=$((20000 + SLURM_JOB_ID % 10000))
JUPYTER_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export JUPYTER_TOKEN
echo "Run 'ssh -NL $port:localhost:$port $SLURMD_NODENAME', and open"
echo "http://127.0.0.1:$port/?token=$JUPYTER_TOKEN"
exec jupyter server --no-browser --ip=127.0.0.1 --port=$port --port-retries=0 "$@"
