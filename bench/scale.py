"""Thousands of agents over CURVE: how long they take to come in, and what they cost when idle."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import zmq

from bench import peers
from bench.light_agents import agents_for
from rota.agent import dial
from rota.model.membership import Membership, Token

NODES, IDLE_S = int(os.environ.get("BENCH_NODES", 5000)), int(os.environ.get("BENCH_IDLE_S", 30))
CPUS, JOINING_AT_ONCE = 32, 32


def _enrol(token: Token) -> list[Membership]:
    """What `rota join` does on each host before it starts the agent."""

    def join(number: int) -> Membership:
        return dial.join(token, f"n{number}", zmq.curve_keypair()[1].decode())

    with ThreadPoolExecutor(JOINING_AT_ONCE) as pool:
        return list(pool.map(join, range(1, NODES + 1)))


def _cpu_share(process: psutil.Process) -> float:
    """In percent of one core, over all its threads."""
    before, start = sum(process.cpu_times()[:2]), time.perf_counter()
    time.sleep(IDLE_S)
    return 100 * (sum(process.cpu_times()[:2]) - before) / (time.perf_counter() - start)


def main() -> None:
    with peers.rota_listening() as commands:
        controller = commands.daemons()[0]
        token = Token.parse(commands.run(peers.ROTA, "token"))
        start = time.perf_counter()
        members = _enrol(token)
        enrolled = time.perf_counter()
        with agents_for(members, CPUS) as agents:
            peers.wait_until(lambda: sum(agent.is_admitted for agent in agents) == NODES)
            connected = time.perf_counter()
            share = _cpu_share(controller)
            # A node that is torpid or offline would show as idle*.
            states = commands.run("sinfo", "-ho", "%D %t")
            assert states == f"{NODES} idle\n", states
            memory_mb = controller.memory_info().rss / 2**20
    rows = {
        "Enrolling a key for each": f"{enrolled - start:.1f} s",
        "Connecting, until all are admitted": f"{connected - enrolled:.1f} s",
        "Both": f"{connected - start:.1f} s",
        f"The controller, idle for {IDLE_S} s": f"{share:.1f}% of a core",
        "The controller's memory": f"{memory_mb:.0f} MiB",
    }
    print(f"\n| {NODES:,} agents | Measured |\n|---|---|")
    for name, value in rows.items():
        print(f"| {name} | {value} |", flush=True)
