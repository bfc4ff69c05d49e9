"""What an idle cluster and sampling cost, and how the terminal view copes with many jobs."""

import asyncio
import json
import os
import time

import psutil

from bench import peers
from bench.pretenders import pretenders
from rota.client.request import Controller
from rota.monitor.columns import SHEETS
from rota.monitor.sources.source import Own
from rota.monitor.terminal.app import Top

SAMPLED, RUNNING, FINISHED, NODES = 200, 10_000, 100_000, 100
WINDOW_S = int(os.environ.get("BENCH_IDLE_S", 30))

Rows = dict[str, str]


def _cpu_share(processes: list[psutil.Process]) -> str:
    def cpu_s() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before, start = cpu_s(), time.perf_counter()
    time.sleep(WINDOW_S)
    return f"{100 * (cpu_s() - before) / (time.perf_counter() - start):.2f}% of a core"


def _await_samples(commands: peers.Commands, count: int) -> None:
    def measured() -> int:
        rows = json.loads(commands.run("rota", "top", "--json"))
        return sum(row["cpu_efficiency"] is not None for row in rows)

    peers.wait_until(lambda: measured() == count)


def _array(commands: peers.Commands, count: int, script: str, *options: str) -> None:
    commands.run("sbatch", f"--array=1-{count}", "--output=/dev/null", f"--wrap={script}", *options)


def idle() -> Rows:
    with peers.rota(2) as commands:
        commands.run("srun", "true")
        processes = _with_shepherds(commands)
        share, memory = _cpu_share(processes), [each.memory_full_info() for each in processes]
        return {
            "A personal cluster, idle": share,
            "Its memory, with shared pages once": f"{sum(m.pss for m in memory) / 1e6:.0f} MB",
            "The sum of its resident sets": f"{sum(m.rss for m in memory) / 1e6:.0f} MB",
        }


def sampling() -> Rows:
    with peers.rota(SAMPLED) as commands:
        _array(commands, SAMPLED, "sleep 900 | cat")
        _await_samples(commands, SAMPLED)
        return {f"The same, sampling {SAMPLED} jobs": _cpu_share(_with_shepherds(commands))}


def _with_shepherds(commands: peers.Commands) -> list[psutil.Process]:
    controller, agent = commands.daemons()
    return [controller, agent, *agent.children()]


async def _longest_stall_ms(home: str) -> float:
    """How long a key may have to wait, while the view refreshes, sorts, filters and scrolls."""
    app, stalls = Top([Own(Controller(home))], dict(SHEETS), "running"), []

    async def tick() -> None:
        while True:
            start = time.perf_counter()
            await asyncio.sleep(0.001)
            stalls.append(time.perf_counter() - start)

    async with app.run_test(size=(160, 50)) as pilot:
        while len(app.tables["running"].rows) < RUNNING:
            await pilot.pause(0.1)
        ticker = asyncio.create_task(tick())
        for keys in (["pagedown", "end", "i", "n", "e"], ["slash", "7", "7", "escape"]) * 3:
            await pilot.press("f5", *keys)
        ticker.cancel()
    return 1000 * max(stalls)


def showing() -> Rows:
    with peers.rota_controller() as commands, pretenders(commands, NODES, RUNNING // NODES):
        _array(commands, FINISHED, "true", "--wait")
        _array(commands, RUNNING, "sleep 900", "--time=15")
        _await_samples(commands, RUNNING)
        stall_ms = asyncio.run(_longest_stall_ms(commands.environment["ROTA_HOME"]))
        return {
            f"The controller, with {RUNNING:,} jobs": _cpu_share(commands.daemons()[:1]),
            "`rota top`, longest stall": f"{stall_ms:.0f} ms",
        }


def main() -> None:
    print("\n| Monitoring | Measured |\n|---|---|")
    for part in (idle, sampling, showing):
        for name, value in part().items():
            print(f"| {name} | {value} |", flush=True)
