"""What a real cluster costs as its history grows, and after very many jobs."""

import os
import time
from contextlib import chdir, closing
from pathlib import Path
from statistics import median

from msgspec.structs import replace

import rota
from bench import peers
from rota.controller.configuration import STORE
from rota.model.job import Job, State, Step
from rota.model.records import Changes
from rota.store.history import History
from rota.store.store import Store

HISTORIES, BATCH, ROUNDS = (50_000, 500_000, 5_000_000), 10_000, 21
WAVES, WAVE = 10, 20_000
_YEAR_S = 365 * 86400


def _extend_history(path: Path, total: int) -> None:
    """With copies of the first job, its step and its events, as of long ago."""
    with closing(Store(path)) as store:
        history, first = History(path), store.load(time.time()).next_id
        (job,), (step,), events = history.jobs([1]), history.steps([1])[1], history.events([1])
        del history  # Its connection would keep the controller out.
        assert job.state is State.COMPLETED

        def copy(n: int) -> tuple[Job, Step]:
            ended_at = job.ended_at - _YEAR_S + n
            return replace(job, id=n, ended_at=ended_at), replace(step, id=step.id._replace(job=n))

        for start in range(first, total + 1, BATCH):
            changes = Changes(next_id=min(start + BATCH, total + 1))
            for n in range(start, changes.next_id):
                changes.jobs[n], own = copy(n)
                changes.steps[own.id] = own
                changes.events += [event._replace(job=n) for event in events]
            store.commit(changes, {})


def as_history_grows() -> None:
    rows: dict[str, list[float]] = {}
    with peers.rota(2) as commands:
        commands.run("sbatch", "-W", "--wrap=true")
        for total in HISTORIES:
            commands.run(peers.ROTA, "down")
            _extend_history(Path(commands.environment["ROTA_HOME"], STORE), total)
            os.sync()
            rows.setdefault("`rota up`", []).append(commands.time_ms(peers.ROTA, "up"))
            assert "COMPLETED" in commands.run("sacct", "-j", str(total))
            lines = "sbatch --hold --wrap=true", "sbatch -W --wrap=true", "sacct -j {}", "sacct"
            for line in lines:
                ids = range(1, total, total // ROUNDS)
                times = [commands.time_ms(*line.format(job).split()) for job in ids]
                rows.setdefault(f"`{line.format('ID')}`", []).append(median(times))
            with peers.web(commands) as get:
                times = [peers.ms(get, "/jobs") for _ in range(ROUNDS)]
                rows.setdefault("The dashboard's jobs", []).append(median(times))
    print(f"\n| ms | {' | '.join(f'{n:,} finished' for n in HISTORIES)} |")
    print("|---" * (len(HISTORIES) + 1) + "|")
    for name, times in rows.items():
        print(f"| {name} | {' | '.join(f'{ms:,.0f}' for ms in times)} |", flush=True)


def after_many_jobs() -> None:
    print("\n| Jobs | Jobs/s | Controller, MB | Agent, MB | Open files | Store, bytes a job |")
    print("|---" * 6 + "|")
    with peers.rota(16) as commands:
        client, daemons = commands.client(), commands.daemons()
        for done in range(WAVE, WAVES * WAVE + 1, WAVE):
            start = time.perf_counter()
            for first in range(done - WAVE, done, BATCH):
                numbers = range(first, first + BATCH)
                jobs = [rota.JobSpec(f"echo {n}", name=f"job{n}") for n in numbers]
                ended = client.wait(client.submit_many(jobs, output="/dev/null"))
                assert sum(job.succeeded for job in ended) == BATCH
            rate = WAVE / (time.perf_counter() - start)
            controller, agent = (each.memory_info().rss / 1e6 for each in daemons)
            size = sum(path.stat().st_size for path in client.home.glob(f"{STORE}*"))
            figures = done, rate, controller, agent, sum(d.num_fds() for d in daemons), size / done
            print(f"| {' | '.join(f'{figure:,.0f}' for figure in figures)} |", flush=True)


def main() -> None:
    with peers.scratch() as work, chdir(work):
        as_history_grows()
        after_many_jobs()
