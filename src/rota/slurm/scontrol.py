"""scontrol: show and change jobs, nodes and queues."""

import textwrap
from collections.abc import Awaitable, Callable
from functools import partial

from rota.client.home import short_hostname
from rota.controller.call import Call
from rota.engine import control
from rota.engine.admission import HELD_BY_ADMIN, HELD_BY_USER
from rota.model.job import LIVE
from rota.model.selector import split_list
from rota.slurm import scontrol_reservations
from rota.slurm.command import SLURM_VERSION, UNREACHABLE, Arguments, Command, Failure
from rota.slurm.getopt import Option, UsageError
from rota.slurm.options import hidden, refused
from rota.slurm.pairs import by_prefix
from rota.slurm.scontrol_show import ENTITIES
from rota.slurm.scontrol_update import JOB_KEYS, Batch, act_on_jobs, each, update

Verb = Callable[[Call, Arguments, list[str]], Awaitable[None]]

_HOLD_FAILED = "slurm_suspend error: "


async def _show(call: Call, args: Arguments, words: list[str]) -> None:
    word, _, text = words[0].partition("=")
    entity = by_prefix(word, ENTITIES)
    if entity is None:
        raise Failure(f"invalid entity:{word} for keyword:show ")
    if "json" in args and not entity.startswith("job"):
        raise UsageError("Rota supports --json only for `show job`")
    await ENTITIES[entity](call, args, text or ",".join(words[1:]))


def _on_jobs(batch: Batch, postscript: str = "") -> Verb:
    async def verb(call: Call, args: Arguments, words: list[str]) -> None:
        texts: list[str] = []
        for word in words:
            key, _, text = word.rpartition("=")
            if key.lower() in ("name", "jobname"):
                jobs = call.visible(call.service.cluster.jobs.values())
                ids = {j.array_id or j.id for j in jobs if j.work.name == text and j.state in LIVE}
                if not ids:
                    raise args.command.error(f"no job in the queue is named {text!r}")
                texts += map(str, sorted(ids))
            else:
                texts += split_list(text)
        await act_on_jobs(call, texts, batch, postscript)

    return verb


async def _hold(call: Call, args: Arguments, words: list[str]) -> None:
    by = (
        HELD_BY_ADMIN
        if call.is_admin and (call.uid == 0 or call.service.multi_user)
        else HELD_BY_USER
    )
    await _on_jobs(each(partial(control.hold, by=by)), _HOLD_FAILED)(call, args, words)


async def _reconfigure(call: Call, _args: Arguments, _words: list[str]) -> None:
    call.require_admin("reload the configuration")
    await call.service.reload()


async def _ping(call: Call, _args: Arguments, _words: list[str]) -> None:
    assert call.service
    call.say(f"Slurmctld(primary) at {short_hostname()} is UP")


async def _version(call: Call, _args: Arguments, _words: list[str]) -> None:
    call.say(f"slurm {SLURM_VERSION}")


_VERBS: dict[str, Verb] = {
    "show": _show,
    "update": update,
    "create": scontrol_reservations.create,
    "delete": scontrol_reservations.delete,
    "hold": _hold,
    "uhold": _on_jobs(each(partial(control.hold, by=HELD_BY_USER)), _HOLD_FAILED),
    "release": _on_jobs(each(partial(control.hold, by=None)), _HOLD_FAILED),
    "requeue": _on_jobs(each(control.requeue)),
    "requeuehold": _on_jobs(each(partial(control.requeue, hold_by=HELD_BY_USER))),
    "top": _on_jobs(control.move_to_top),
    "reconfigure": _reconfigure,
    "ping": _ping,
    "version": _version,
}


async def scontrol(call: Call, args: Arguments) -> None:
    if not args.operands:
        raise args.command.error(f"name one of {', '.join(_VERBS)}; there is no interactive mode")
    word, *words = args.operands
    verb = by_prefix(word, _VERBS)
    if verb is None:
        raise Failure(f"invalid keyword: {word}", f"Rota's scontrol has {', '.join(_VERBS)}")
    if not words and verb not in ("ping", "reconfigure", "version"):
        raise Failure(f"too few arguments for keyword:{word}")
    await _VERBS[verb](call, args, words)


SCONTROL = Command(
    "scontrol",
    "Show and change jobs, nodes and queues",
    "COMMAND",
    [
        Option("-o --oneliner", "one line for each record"),
        Option("-d --details", "show what a job has on each node"),
        Option("--json", "show jobs as JSON"),
        *hidden("-a,--all --federation -F,--future --hide --local"),
        *hidden("-M,--clusters,--cluster= -Q,--quiet --sibling -v,--verbose"),
        *refused("-u,--uid= --yaml"),
    ],
    scontrol,
    notes=f"""\
Commands:
  show job|step|node|partition [NAME]
  show config|licenses|reservation
  show assoc_mgr [users=NAME]
  show hostnames|hostlist|hostlistsorted HOSTS
  hold|release|requeue|requeuehold|top ID...
  update JobId=ID KEY=VALUE...
  update NodeName=HOSTS State=DRAIN|RESUME [Reason=TEXT]
  update PartitionName=QUEUE State=UP|DOWN|DRAIN|INACTIVE
  create reservation [ReservationName=NAME] [StartTime=TIME] Duration=TIME|EndTime=TIME
      Nodes=HOSTS|NodeCnt=N [Users=NAMES] [Accounts=NAMES] [Flags=MAINT,IGNORE_JOBS,OVERLAP]
  update ReservationName=NAME KEY=VALUE...
  delete ReservationName=NAME
  reconfigure
  ping

{textwrap.fill("The keys of a job are " + ", ".join(sorted(JOB_KEYS)) + ".", 90)}""",
    is_slurm=True,
    unreachable=f"slurm_load_jobs error: {UNREACHABLE}",
)
