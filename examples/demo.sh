#!/bin/sh
# Estimates pi on a throw-away cluster: an array of samplers, then a job that adds them up.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
export ROTA_HOME="$scratch/cluster"
trap 'rota down --cancel && rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
cd "$scratch"
cp "$examples"/pi/* .

show() { printf '\n$ %s\n' "$*"; "$@"; }

show rota up --cpus 2
show rota submit sample.sh
show rota submit --dependency=afterok:1 combine.sh
combine=$(rota squeue --noheader --name=combine --format=%i)
show rota jobs
while [ -n "$(rota squeue --noheader --name=sample)" ]; do
    sleep 2
    show rota jobs
done
show rota wait "$combine"
show rota sacct --allocations --format=JobID,JobName,State,Elapsed,TotalCPU
show rota logs "$combine"
echo
