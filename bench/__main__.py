"""python -m bench [NAME...]. It needs root, for Slurm and for a network namespace."""

import os
import sys
from importlib import import_module

from bench.peers import SLURM_PEER

BENCHMARKS = (
    "throughput",
    "latency",
    "interfaces",
    "steps",
    "scale",
    "planning",
    "replay",
    "long_queue",
    "limits",
    "shares",
    "kubernetes",
    "growth",
    "history",
    "monitor",
)

if __name__ == "__main__":
    names = sys.argv[1:] or BENCHMARKS
    if not set(names) <= set(BENCHMARKS) or os.geteuid():
        sys.exit(f"{__doc__}\nThe names are {', '.join(BENCHMARKS)}.")
    # The peers listen on every interface, so leave them only loopback.
    if "BENCH_ISOLATED" not in os.environ:
        os.environ["BENCH_ISOLATED"] = "1"
        os.execv(SLURM_PEER, [SLURM_PEER, "isolate", sys.executable, "-m", "bench", *names])
    for name in names:
        import_module(f"bench.{name}").main()
