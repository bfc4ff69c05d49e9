"""What sampling costs, and how the terminal view and the web cope with many jobs."""

import asyncio
import json
import os
import random
import re
import subprocess
import time
from collections.abc import Callable
from multiprocessing import get_context
from statistics import median
from urllib.request import Request, urlopen

import psutil
import zmq
from msgspec.msgpack import decode

from bench import peers
from bench.light_agents import LightAgent
from rota.agent.sampler import PERIOD_S
from rota.client.request import Controller
from rota.model import messages as m
from rota.model.job import Exit
from rota.model.node import Machine
from rota.monitor.columns import SHEETS
from rota.monitor.sources.source import Own
from rota.monitor.terminal.app import Top

SAMPLED, RUNNING, FINISHED, NODES = 200, 10_000, 100_000, 100
WINDOW_S = int(os.environ.get("BENCH_IDLE_S", 30))

Rows = dict[str, str]


def _cpu_share(pids: list[int]) -> str:
    def cpu_s() -> float:
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)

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


def sampling() -> Rows:
    with peers.rota(SAMPLED) as commands:
        status = json.loads(commands.run("rota", "status", "--json"))
        daemons = [status["controller"]["pid"], status["agents"][0]["pid"]]
        idle = _cpu_share(daemons)
        _array(commands, SAMPLED, "sleep 900 | cat")
        _await_samples(commands, SAMPLED)
        shepherds = [process.pid for process in psutil.Process(daemons[1]).children()]
        return {
            "Controller and agent, idle": idle,
            f"The same and the shepherds, with {SAMPLED} jobs": _cpu_share(daemons + shepherds),
        }


class Pretender(LightAgent):
    """It ends a short job at once, and makes up samples for a long one."""

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self._steps = {}

    def _on_orders(self, data: bytes) -> None:
        super()._on_orders(data)
        exits = []
        for order in decode(data, type=m.Orders).messages:
            if isinstance(order, m.Launch) and b"sleep" in order.script:
                self._steps[order.step] = time.time(), random.Random(order.step.job).random()
            elif isinstance(order, m.Launch):
                exits.append(m.Exited(order.step, Exit(time.time(), (0,))))
        if exits:
            self._report(*exits)

    async def keep_sampling(self) -> None:
        await asyncio.sleep(PERIOD_S * random.Random(self.machine.name).random())
        while True:
            steps = [
                m.StepSample(step, (time.time() - began) * rate, 2**30, 2**30)
                for step, (began, rate) in self._steps.items()
            ]
            self._report(m.Sample(1.0, 2**30, steps))
            await asyncio.sleep(PERIOD_S)


def _pretend(address: str) -> None:
    async def serve() -> None:
        context = zmq.Context()
        machines = (Machine(f"n{n}", RUNNING // NODES, 2**20) for n in range(NODES))
        await asyncio.gather(
            *(Pretender(context, each, address).keep_sampling() for each in machines)
        )

    asyncio.run(serve())


def _median_ms(work: Callable[[], object]) -> str:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return f"{1000 * median(once() for _ in range(5)):,.0f} ms"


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


def _web(commands: peers.Commands) -> Rows:
    argv = commands.argv(peers.ROTA, "web", "--port=0", "--json")
    with subprocess.Popen(argv, env=commands.environment, stdout=subprocess.PIPE) as server:
        origin, token = json.loads(server.stdout.readline())["link"].split("/?token=")

        def get(path: str):
            return urlopen(Request(origin + path, headers={"Authorization": f"Bearer {token}"}))

        try:
            start, path, ids = time.perf_counter(), "/api/v1/jobs?limit=1000", set()
            while path:
                with get(path) as answer:
                    ids.update(job["id"] for job in json.load(answer))
                    path = "".join(re.findall("<(.*)>", answer.headers.get("Link", "")))
            assert len(ids) == FINISHED + RUNNING
            rows = {"REST, every job, 1,000 a page": f"{time.perf_counter() - start:.1f} s"}
            for path in ("/jobs", f"/jobs?page={len(ids) // 100}", "/", "/metrics"):
                rows[f"`{path}`"] = _median_ms(lambda path=path: get(path).read())
            return rows
        finally:
            server.terminate()


def showing() -> Rows:
    with peers.rota_controller() as commands:
        home = commands.environment["ROTA_HOME"]
        agents = get_context("spawn").Process(target=_pretend, args=[f"ipc://{home}/agents.sock"])
        agents.start()
        try:
            peers.wait_until(lambda: commands.run("sinfo", "-ho", "%D %t") == f"{NODES} idle\n")
            _array(commands, FINISHED, "true", "--wait")
            _array(commands, RUNNING, "sleep 900", "--time=15")
            _await_samples(commands, RUNNING)
            controller = json.loads(commands.run("rota", "status", "--json"))["controller"]["pid"]
            return {
                f"The controller, with {RUNNING:,} jobs": _cpu_share([controller]),
                "`rota top --once`": _median_ms(lambda: commands.run("rota", "top", "--once")),
                "`rota top`, longest stall": f"{asyncio.run(_longest_stall_ms(home)):.0f} ms",
                **_web(commands),
            }
        finally:
            agents.terminate()
            agents.join()


def main() -> None:
    print("\n| Monitoring | Measured |\n|---|---|")
    for part in (sampling, showing):
        for name, value in part().items():
            print(f"| {name} | {value} |", flush=True)
