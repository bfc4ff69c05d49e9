"""What an agent must find out or set up before a shepherd can start a step."""

import asyncio
import os
import pwd
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from rota.agent.condition import Watch
from rota.agent.tenants import Tenants
from rota.model.chore import ChoreKind
from rota.model.job import Cause
from rota.model.messages import Launch, Tenant
from rota.model.node import Machine
from rota.wire import spool

_LOOKUP_DEADLINE_S, _LOOKUP_FRESH_S = 5, 30


class NotStarted(Exception):
    def __init__(self, cause: Cause, detail: str) -> None:
        self.cause, self.detail = cause, detail


class UnknownUser(Exception):
    """The directory did not answer, or does not know the user yet."""


class Account(NamedTuple):
    gid: int
    groups: list[int]


class Preparer:
    def __init__(self, machine: Machine, watch: Watch, tenants: Tenants) -> None:
        self._machine, self._watch, self.tenants = machine, watch, tenants
        self._lookups = ThreadPoolExecutor(4)
        self._accounts: dict[int, tuple[float, Account]] = {}

    def has_work(self, launch: Launch) -> bool:
        return bool(launch.gpus or launch.tenant or self._machine.refuses_root)

    async def prepare(self, launch: Launch) -> dict[str, Any]:
        """Returns what to add to the shepherd's order."""
        tenant, extra = launch.tenant, dict[str, Any]()
        self._check_identity(launch)
        account = await self._account(tenant.uid) if tenant and not os.geteuid() else None
        # Somebody may have taken a device since the last look.
        if launch.gpu_locks and (await self._watch.look_at_gpus(launch.gpus)).keys() & launch.gpus:
            raise NotStarted(Cause.DECLINED, spool.GPU_TAKEN)
        if tenant and account:
            try:
                extra = await self.tenants.admit(launch, tenant)
            except OSError as error:
                self._watch.set_fault(detail := f"cannot confine jobs: {error}")
                raise NotStarted(Cause.DECLINED, detail) from None
            extra["credentials"] = tenant.uid, _chosen_group(tenant, account), account.groups
        self._name_gpus(launch, hides_others=bool(extra.get("hides_gpus")))
        return extra

    def _check_identity(self, launch: Launch) -> None:
        machine, uid = self._machine, launch.tenant.uid if launch.tenant else os.geteuid()
        if uid == 0 and machine.refuses_root and launch.step.number not in tuple(ChoreKind):
            raise NotStarted(Cause.LAUNCH_FAILED, f"node {machine.name} does not run root's jobs")
        if os.geteuid() not in (0, uid):
            raise NotStarted(Cause.LAUNCH_FAILED, f"node {machine.name} serves only its own user")

    async def _account(self, uid: int) -> Account:
        if uid not in self._accounts or time.monotonic() - self._accounts[uid][0] > _LOOKUP_FRESH_S:
            lookup = asyncio.get_running_loop().run_in_executor(self._lookups, _look_up, uid)
            try:
                self._accounts[uid] = (
                    time.monotonic(),
                    await asyncio.wait_for(lookup, _LOOKUP_DEADLINE_S),
                )
            except (KeyError, OSError):
                raise UnknownUser(
                    f"node {self._machine.name} cannot look up uid {uid} at present"
                ) from None
        return self._accounts[uid][1]

    def _name_gpus(self, launch: Launch, hides_others: bool) -> None:
        """CUDA numbers only the devices that it can open, which need not be all that we know."""
        uuids = {gpu.index: gpu.uuid for gpu in self._machine.gpus}
        if not all(uuids.get(index) for index in launch.gpus):
            return
        if hides_others:
            names = {index: str(position) for position, index in enumerate(sorted(launch.gpus))}
        elif self._watch.has_lost_a_gpu:
            names = uuids
        else:
            return
        for task in launch.tasks:
            if listed := task.variables.get(b"CUDA_VISIBLE_DEVICES"):
                renamed = ",".join(names[int(index)] for index in listed.split(b","))
                task.variables[b"CUDA_VISIBLE_DEVICES"] = renamed.encode()


def _look_up(uid: int) -> Account:
    entry = pwd.getpwuid(uid)
    return Account(entry.pw_gid, os.getgrouplist(entry.pw_name, entry.pw_gid))


def _chosen_group(tenant: Tenant, account: Account) -> int:
    """The submitter's group, as after `newgrp`, but only if this node knows them to be in it."""
    return tenant.gid if tenant.gid in account.groups else account.gid
