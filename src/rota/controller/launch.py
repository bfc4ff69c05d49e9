"""Turns the engine's decision to start a step into the order that a node can carry out."""

import os
from functools import lru_cache

from msgspec.msgpack import decode

from rota.controller import environment
from rota.engine.cluster import Cluster, Start
from rota.engine.lifecycle import timing
from rota.model import filenames, gpu_binding
from rota.model.chore import Chore
from rota.model.job import Job, Run, Share, Step, StepId
from rota.model.messages import Launch, Task, Tenant, Timing
from rota.model.spec import Context, Spec
from rota.store.store import Store

NO_FILE = b"/dev/null"
COMMANDS_FOLDER = "bin"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CHORE_LOG = b"/logs/hooks.log"


@lru_cache(256)
def _common_variables(
    name: str, spec: Spec, queue: str, shares: tuple[Share, ...], share: Share, is_script: bool
) -> bytes:
    """These travel as text, which a shepherd need not read again for the next like job."""
    variables = environment.of_likes(name, spec, queue, shares, share)
    return environment.as_entries(
        variables | environment.of_script(share) if is_script else variables
    )


class Launcher:
    def __init__(self, store: Store, multi_user: bool) -> None:
        self._store, self._multi_user = store, multi_user
        self._context = lru_cache(maxsize=32)(self._load_context)

    def prepare(self, cluster: Cluster, node: str, effect: Start | Chore) -> Launch:
        if isinstance(effect, Start):
            return self._of_step(cluster, node, *effect)
        home = cluster.hosts.named[node].node.machine.home
        variables = environment.of_chore(cluster.config.cluster.name, effect, node)
        path = b"%s/%s:%s" % (home, COMMANDS_FOLDER.encode(), SYSTEM_PATH.encode())
        log = home + _CHORE_LOG
        return Launch(
            step=effect.id,
            mark=self._mark(effect.id),
            node=node,
            argv=tuple(map(os.fsencode, effect.command)),
            environment=b"PATH=%s\0ROTA_HOME=%s" % (path, home),
            search_path=path,
            tasks=[Task(0, environment.encode(variables), NO_FILE, log, log)],
            timing=Timing(effect.id, effect.deadline),
            kill_after_s=int(cluster.config.cluster.kill_after),
        )

    def _mark(self, step: StepId) -> str:
        return "{}.{}.{}.{}".format(self._store.identity, *step)

    def _load_context(self, digest: bytes, home: bytes) -> tuple[Context, bool]:
        """The submitter's context, changed so that the job can always reach its cluster, and
        whether it names a temporary folder."""
        context = decode(self._store.blob(digest), type=Context)
        commands = os.path.join(home, COMMANDS_FOLDER.encode())

        def with_commands(path: bytes) -> bytes:
            return b":".join([commands, *(part for part in path.split(b":") if part != commands)])

        paths = (entry[5:] for entry in context.environment.split(b"\0") if entry[:5] == b"PATH=")
        path = with_commands([os.defpath.encode(), *paths][-1])
        additions = b"\0PATH=%s\0ROTA_HOME=%s" % (path, home)
        changed = Context(
            b"TMPDIR=/tmp\0" + context.environment + additions,  # The last of a name wins.
            with_commands(context.search_path or path),
            context.umask,
            context.limits,
        )
        return changed, b"\0TMPDIR=" in b"\0" + context.environment

    def _of_step(self, cluster: Cluster, node: str, job: Job, run: Run, step: Step) -> Launch:
        work, program = (step.spec or job).work, (step.spec or job.spec).program
        machine = cluster.hosts.named[node].node.machine
        context, has_tmp = self._context(program.context, machine.home)
        position = next(at for at, share in enumerate(step.shares) if share.node == node)
        share = step.shares[position]
        whole = next(each for each in run.shares if each.node == node)
        name = cluster.config.cluster.name
        common = _common_variables(name, job.spec, run.queue, run.shares, whole, step.id.number < 0)
        variables = environment.of_itself(job)
        if job.spec.parts:
            variables |= environment.of_parts(cluster, job)
        if step.id.number < 0:
            ranks, gpus = range(1), [share.gpus]
        else:
            first = step.first_rank + sum(each.tasks for each in step.shares[:position])
            ranks = range(first, first + share.tasks)
            each = (step.spec or job.spec).request.gpus_per_task
            gpus = gpu_binding.visible(program.gpu_binding, each, share.gpus, share.tasks)
            variables |= environment.of_step(step, program, position, ranks, context.umask)

        def task(local: int, rank: int) -> Task:
            stdin, stdout, stderr = filenames.of_task(
                job, work, program.directory, step.id.number, node, position, rank
            )
            if program.stdin_rank not in (None, rank):
                stdin = NO_FILE
            own = environment.encode(variables | environment.of_task(rank, local, gpus[local]))
            return Task(rank, own, stdin, stdout, stderr)

        devices, spec = machine.gpus if step.spec is None else (), job.spec
        # Another user's job never runs as the agent, even if the cluster is no longer multi-user.
        is_tenant = self._multi_user or spec.uid != os.geteuid()
        return Launch(
            step=step.id,
            mark=self._mark(step.id),
            node=node,
            argv=work.argv,
            script=work.script and self._store.blob(work.script),
            directory=program.directory,
            environment=context.environment + common,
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
            gpu_locks=tuple(gpu.uuid for gpu in devices if gpu.uuid and gpu.index in share.gpus),
            tenant=Tenant(spec.uid, spec.gid, int(whole.cpus), whole.memory_mb, not has_tmp)
            if is_tenant
            else None,
            world=(step.world or tuple(each.tasks for each in step.shares)) * program.serves_pmi,
        )
