"""What an import leaves out, sorted by how much it matters."""

import re
from enum import Enum
from typing import NamedTuple

from rota.importer.lines import Setting


class Weight(Enum):
    PROTECTION = "Protections that are lost"
    OTHER = "Other settings that were left out"
    UNNEEDED = "Not needed: they concern Slurm's own daemons, or ask for nothing"


class Omission(NamedTuple):
    weight: Weight
    what: str
    why: str = ""
    owner: str = ""  # the partition, nodes or account that had it


_IDLE_VALUES = {"", "0", "-1", "all", "no", "none", "off", "up", "infinite", "unlimited"}
_ENFORCED = "it holds only in a cluster started with `rota up --multi-user`"
# By key, or by key and value.
_PROTECTIONS = {
    r"(allow|deny)(groups|accounts|qos)=|rootonly=|reqresv=": "anyone can use the queue",
    r"allocnodes=": "jobs can be submitted from any host of the cluster",
    r"disablerootjobs=": "root can run jobs on the controller's own node",
    r"(oversubscribe|shared)=exclusive|exclusive(user|topo)=|selecttype=.*linear": (
        "jobs share nodes unless they say --exclusive"
    ),
    r"state=(down|drain|inactive)": "the queue starts open; see `rota queue disable` and `stop`",
    r"max(mem|cpus)per\w+=|minnodes=": "a queue limits only a job's totals, such as max_mem",
    r"defmempernode=": "a job that names no memory books none; set default_mem_per_cpu",
    r"(memspeclimit|corespeccount|cpuspeclist)=": "join with a smaller --mem or --cpus instead",
    r"constrain(cores|ramspace|devices)=|(taskplugin|proctracktype)=.*cgroup": _ENFORCED,
    r"constrain\w+=|(allowed|max|min)(ram|swap|kmem)\w+=|vsizefactor=": (
        "a job is held to the memory that it booked, and to no other bound"
    ),
    r"(task|srun|resv)?(prolog|epilog)(slurmctld)?=|unkillablestepprogram=": "it is not run",
    r"healthcheckprogram=": "it is not run",
    r"healthchecknodestate=(?!any)": "the check runs on busy nodes too",
    r"(jobsubmit|clifilter)plugins=|plugstackconfig=": "what these plugins enforce is not enforced",
    r"usepam=|prologflags=.*contain": "Rota neither uses PAM nor confines ssh sessions",
    r"jobcontainertype=(?!.*none)|mcsplugin=(?!.*none)": "jobs are not kept apart in this way",
    r"preemptexempttime=": "a job can be preempted as soon as it starts",
    r"propagateresourcelimits(except)?=": "jobs get all of their submitter's resource limits",
    r"max(jobcount|arraysize|stepcount|taskspernode)=": "Rota has its own, higher limits",
    r"jobrequeue=0": "a job whose node fails runs again, unless it says --no-requeue",
    r"(max|min|grp)\w+=(?<!maxjobid=)": "the limit does not hold",
}
_UNNEEDED = re.compile(
    r"""slurm(ctld|d|user|sched).*|(control|backup)(machine|controller|addr)|auth.*|cred.*|crypto.*
    |jobcredential.*|statesavelocation|plugindir|switchtype|proctracktype|taskplugin.*|selecttype
    |accountingstorage.*|jobacctgather.*|acctgather.*|jobcomp.*|debugflags|logtimeformat|grestypes
    |(message|batchstart|unkillablestep|tcp)timeout|fastschedule|routeplugin|treewidth|cachegroups
    |prioritycalcperiod|privatedata|communicationparameters|cgroup.*|maxjobid|autodetect|completewait
    |nodeaddr|nodehostname|port|boards|sockets(perboard)?|corespersocket|threadspercore|state""",
    re.VERBOSE,
)


def of(setting: Setting, owner: str = "") -> Omission:
    key, text = setting.key.lower(), setting.text.lower()
    is_idle = text in _IDLE_VALUES and key != "jobrequeue"
    for pattern, why in () if is_idle else _PROTECTIONS.items():
        if re.match(pattern, f"{key}={text}"):
            return Omission(Weight.PROTECTION, str(setting), why, owner)
    if is_idle or _UNNEEDED.fullmatch(key):
        return Omission(Weight.UNNEEDED, setting.key)
    return Omission(Weight.OTHER, str(setting), owner=owner)


def report(omissions: list[Omission]) -> list[str]:
    """Each is said once, with all that had it."""
    lines = []
    for weight in Weight:
        owners: dict[tuple[str, str], dict[str, None]] = {}
        for each in (each for each in omissions if each.weight is weight):
            owners.setdefault((each.what, each.why), {})[each.owner] = None
        items = [
            what + (f" ({_some([*names])})" if any(names) else "") + (f": {why}" if why else "")
            for (what, why), names in owners.items()
        ]
        if weight is Weight.UNNEEDED:
            items = [" ".join(items[at : at + 4]) for at in range(0, len(items), 4)]
        lines += ["", f"{weight.value}:", *(f"  {item}" for item in items)] * bool(items)
    return lines


def _some(names: list[str]) -> str:
    return ", ".join(filter(None, names[:8])) + f" and {len(names) - 8} more" * (len(names) > 8)
