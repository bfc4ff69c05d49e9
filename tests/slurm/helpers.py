"""Short ways to ask what the Slurm commands say."""

import os
import pwd
import re
import shlex

USER = pwd.getpwuid(os.getuid()).pw_name


def shown(cluster, job, *keys):
    """Values from `scontrol show job`, joined by spaces."""
    record = cluster.ok("scontrol", "show", "job", job)
    return " ".join(re.search(rf"(?<!\S){key}=(.*?)(?= \S+=|$)", record, re.M)[1] for key in keys)


def listed(cluster, job, columns):
    return cluster.ok("squeue", "-h", "-t", "all", "-j", job, "-o", columns).strip()


def accounted(cluster, job, fields, *flags):
    return cluster.ok("sacct", "-nP", "-j", job, "-o", fields, *flags).splitlines()


def endings(cluster, lines):
    """For each command line, its exit status and the last line of its errors."""
    found = {}
    for line in lines:
        done = cluster.run(*shlex.split(line))
        found[line] = done.returncode, (done.stderr.strip().splitlines() or [""])[-1]
    return found


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
