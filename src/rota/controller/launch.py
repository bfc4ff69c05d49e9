"""Turns the engine's decision to start a step into the order that a node can carry out."""

import os
from functools import lru_cache
from pathlib import Path

from msgspec.msgpack import decode

from rota.controller import environment
from rota.engine.cluster import Cluster
from rota.engine.lifecycle import timing
from rota.model import filenames
from rota.model.job import BATCH_STEP, Job, Run, Step
from rota.model.messages import Launch, Task
from rota.model.spec import Context
from rota.store.store import Store

NO_FILE = b"/dev/null"
COMMANDS_FOLDER = "bin"


class Launcher:
    def __init__(self, home: Path, store: Store) -> None:
        self._home, self._store = os.fsencode(home), store
        self._context = lru_cache(maxsize=32)(self._load_context)

    def _load_context(self, digest: bytes) -> Context:
        """The submitter's context, changed so that the job can always reach its cluster."""
        context = decode(self._store.blob(digest), type=Context)
        commands = os.path.join(self._home, COMMANDS_FOLDER.encode())

        def with_commands(path: bytes) -> bytes:
            return b":".join([commands, *(part for part in path.split(b":") if part != commands)])

        paths = (entry[5:] for entry in context.environment.split(b"\0") if entry[:5] == b"PATH=")
        path = with_commands([os.defpath.encode(), *paths][-1])
        additions = b"\0PATH=%s\0ROTA_HOME=%s" % (path, self._home)
        return Context(
            b"TMPDIR=/tmp\0" + context.environment + additions,  # The last of a name wins.
            with_commands(context.search_path or path),
            context.umask,
            context.limits,
        )

    def prepare(self, cluster: Cluster, node: str, job: Job, run: Run, step: Step) -> Launch:
        program = (step.spec or job.spec).program
        context = self._context(program.context)
        position = next(at for at, share in enumerate(step.shares) if share.node == node)
        share = step.shares[position]
        whole = next(each for each in run.shares if each.node == node)
        variables = environment.of_job(cluster.config.cluster.name, job, run, whole)
        if step.id.number == BATCH_STEP:
            ranks, gpus_each = range(1), None
            variables |= environment.of_script(share)
        else:
            first = sum(each.tasks for each in step.shares[:position])
            ranks = range(first, first + share.tasks)
            gpus_each = (step.spec or job.spec).request.gpus_per_task
            gpus_each = gpus_each if (gpus_each or 0) * share.tasks <= len(share.gpus) else None
            variables |= environment.of_step(step, position, ranks, context.umask)

        def task(local: int, rank: int) -> Task:
            gpus = share.gpus[local * gpus_each :][:gpus_each] if gpus_each else share.gpus
            stdin, stdout, stderr = (
                pattern
                and filenames.expand(pattern, job, program, step.id.number, node, position, rank)
                for pattern in (program.stdin, program.stdout, program.stderr or program.stdout)
            )
            if program.stdin_rank not in (None, rank):
                stdin = NO_FILE
            own = environment.encode(variables | environment.of_task(rank, local, gpus))
            return Task(rank, own, stdin, stdout, stderr)

        devices = cluster.hosts.named[node].node.machine.gpus if step.spec is None else ()
        return Launch(
            step=step.id,
            mark="{}.{}.{}.{}".format(self._store.identity, *step.id),
            node=node,
            argv=program.argv,
            script=program.script and self._store.blob(program.script),
            directory=program.directory,
            environment=context.environment,
            search_path=context.search_path,
            umask=context.umask,
            limits=context.limits,
            tasks=[task(local, rank) for local, rank in enumerate(ranks)],
            # A requeued job adds to its log, since the earlier run's output cannot be had again.
            append=bool(job.earlier_runs) if program.append is None else program.append,
            label=program.label,
            unbuffered=program.unbuffered,
            terminal=program.terminal,
            kill_on_bad_exit=program.kill_on_bad_exit,
            timing=timing(job, run, step),
            kill_after_s=int(cluster.config.cluster.kill_after),
            gpus=share.gpus,
            gpu_locks=[gpu.uuid for gpu in devices if gpu.uuid and gpu.index in share.gpus],
        )
