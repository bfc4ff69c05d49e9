"""Environments hold secrets, so they are kept only for jobs that may still run."""

import asyncio
import logging
import time
from typing import TYPE_CHECKING

from rota.store.database import StoreError

if TYPE_CHECKING:
    from rota.controller.service import Service

_PERIOD_S = 60


async def delete_old_environments(service: "Service") -> None:
    """A job can be requeued for as long as the engine holds it, or has it shelved."""
    swept = None
    while True:
        await asyncio.sleep(max(1, min(_PERIOD_S, service.config.cluster.keep_finished)))
        cluster = service.cluster
        shelved = cluster.finished.shelved_contexts(time.time())
        state = service.generation, len(cluster.jobs), len(shelved)
        if swept == state or service.stopping.is_set():
            continue
        steps = (step for steps in cluster.steps.values() for step in steps.values())
        needed = shelved | {job.spec.program.context for job in cluster.jobs.values()}
        needed |= {step.spec.program.context for step in steps if step.spec}
        try:
            service.store.keep_only_environments(needed)
            swept = state
        except StoreError as error:
            logging.warning("could not delete finished jobs' environments: %s", error)
