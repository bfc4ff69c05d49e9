#!/bin/sh
# Dask's driver and its two workers get their room together or not at all: sh gang.sh
set -e
rota gang create dask --group driver:1:cpus=1,mem=1G --group workers:2:cpus=1,mem=1G \
    --style hard --timeout 1h --time 30m
rota submit --gang dask:driver --output driver.log --wait --wrap 'python driver.py'
cat driver.log
