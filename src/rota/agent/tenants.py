"""What each job has on a node of a multi-user cluster: control groups and a temporary folder.

One thread does all of it, in order, so a job's memory is returned before the next one takes it.
A file for each job lets the next agent carry on.
"""

import asyncio
import os
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from rota.agent import cgroups
from rota.agent.enforcement import Enforcer
from rota.model.job import StepId
from rota.model.messages import Launch, Tenant
from rota.model.node import PRIVATE_TMP_PREFIX, Machine


class Holding(msgspec.Struct):
    memory_mb: int
    groups: list[str]
    tmp: str | None = None


class Tenants:
    def __init__(self, folder: Path, machine: Machine) -> None:
        self._folder, self._enforcer = folder, Enforcer(machine)
        self._thread, self._sweeper = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._holdings: dict[str, Holding] = {}
        for path in folder.glob("*"):
            try:
                self._holdings[path.name] = msgspec.json.decode(path.read_bytes(), type=Holding)
            except msgspec.DecodeError:
                path.unlink()  # A power cut can leave it empty.

    def present(self) -> list[tuple[int, int]]:
        pairs = (name.split(".") for name in list(self._holdings))
        return [(int(job), int(attempt)) for job, attempt in pairs]

    async def admit(self, launch: Launch, tenant: Tenant) -> dict[str, Any]:
        return await asyncio.wrap_future(self._thread.submit(self._admit, launch, tenant))

    def forget_step(self, step: StepId) -> None:
        if self._holdings and (holding := self._holdings.get(f"{step.job}.{step.attempt}")):
            for group in holding.groups:
                self._thread.submit(cgroups.remove, f"{group}/{Enforcer.step_name(step.number)}", 1)

    def vacate(self, job: int, attempt: int) -> None:
        self._thread.submit(self._vacate, f"{job}.{attempt}")

    async def close(self) -> None:
        await asyncio.to_thread(self._thread.shutdown)
        await asyncio.to_thread(self._sweeper.shutdown)
        if not self._holdings:
            self._enforcer.close()

    def _admit(self, launch: Launch, tenant: Tenant) -> dict[str, Any]:
        name = f"{launch.step.job}.{launch.step.attempt}"
        holding = self._holdings.get(name)
        if is_new := holding is None:
            groups = self._enforcer.job_groups(name, is_booked=bool(tenant.memory_mb))
            holding = self._holdings[name] = Holding(tenant.memory_mb, groups)
        assert holding
        if makes_tmp := tenant.wants_tmp and holding.tmp is None:
            holding.tmp = f"{PRIVATE_TMP_PREFIX}{launch.step.job}-{secrets.token_hex(6)}"
        if is_new or makes_tmp:
            self._save(name, holding)
        if is_new:
            self._enforcer.limit_job(name, tenant)
            self._share_out_memory()
        if makes_tmp and holding.tmp:
            os.mkdir(holding.tmp, 0o700)
            os.chown(holding.tmp, tenant.uid, -1)
        for task in launch.tasks if tenant.wants_tmp and holding.tmp else ():
            task.variables[b"TMPDIR"] = os.fsencode(holding.tmp or "")
        return self._enforcer.prepare_step(name, launch, tenant)

    def _save(self, name: str, holding: Holding) -> None:
        if not os.path.isdir(self._folder):
            os.mkdir(self._folder)
        with open(f"{self._folder}/{name}", "wb", buffering=0) as file:
            file.write(msgspec.json.encode(holding))

    def _share_out_memory(self) -> None:
        self._enforcer.limit_unbooked(sum(each.memory_mb for each in self._holdings.values()))

    def _vacate(self, name: str) -> None:
        if holding := self._holdings.pop(name, None):
            self._share_out_memory()
            self._sweeper.submit(self._sweep, name, holding)

    def _sweep(self, name: str, holding: Holding) -> None:
        for group in holding.groups:
            cgroups.remove(group)
        if holding.tmp:
            try:
                os.rmdir(holding.tmp)
            except OSError:
                shutil.rmtree(holding.tmp, ignore_errors=True)  # It follows no link of the user's.
        (self._folder / name).unlink(missing_ok=True)
