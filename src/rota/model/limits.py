"""The table of limits that an association or a QOS can have.

A limit is stored under a key such as `GrpJobs` or `GrpTRES:cpu`. Memory is in megabytes, wall time
in seconds, and resource time in minutes.
"""

from enum import Enum, auto
from typing import NamedTuple

RESOURCES = ("cpu", "gres/gpu", "mem", "node")
Limits = dict[str, int]


class Per(Enum):
    """Whose use a limit bounds."""

    GROUP = auto()
    USER = auto()
    ACCOUNT = auto()
    JOB = auto()
    NODE = auto()  # one job's, on one node


class Span(Enum):
    NOW = auto()  # what is held
    AHEAD = auto()  # that, times what remains of the jobs' time limits
    EVER = auto()  # that, plus all that has been used: a budget


class Limit(NamedTuple):
    name: str
    per: Per
    span: Span
    counts: str  # empty for a limit that is set for each resource
    # Slurm's reasons, with the resource left out. Only a kind of scope that has one has the limit.
    qos_reason: str
    association_reason: str = ""
    yields_to: tuple[str, ...] = ()  # a QOS's limits that replace this one


# fmt: off
LIMITS = {limit.name: limit for limit in (
    Limit("GrpJobs", Per.GROUP, Span.NOW, "jobs", "QOSGrpJobsLimit", "AssocGrpJobsLimit"),
    Limit("GrpSubmitJobs", Per.GROUP, Span.NOW, "submitted",
          "QOSGrpSubmitJobsLimit", "AssocGrpSubmitJobsLimit"),
    Limit("GrpWall", Per.GROUP, Span.EVER, "jobs", "QOSGrpWallLimit", "AssocGrpWallLimit"),
    Limit("MaxJobsPA", Per.ACCOUNT, Span.NOW, "jobs", "MaxJobsPerAccount"),
    Limit("MaxJobsPU", Per.USER, Span.NOW, "jobs", "QOSMaxJobsPerUserLimit"),
    Limit("MaxSubmitJobsPA", Per.ACCOUNT, Span.NOW, "submitted", "MaxSubmitJobsPerAccount"),
    Limit("MaxSubmitJobsPU", Per.USER, Span.NOW, "submitted", "QOSMaxSubmitJobPerUserLimit"),
    Limit("MaxWall", Per.JOB, Span.AHEAD, "jobs",
          "QOSMaxWallDurationPerJobLimit", "AssocMaxWallDurationPerJobLimit"),
    Limit("GrpTRESMins", Per.GROUP, Span.EVER, "", "QOSGrp{}Minutes", "AssocGrp{}Minutes"),
    Limit("GrpTRES", Per.GROUP, Span.NOW, "", "QOSGrp{}", "AssocGrp{}"),
    Limit("GrpTRESRunMins", Per.GROUP, Span.AHEAD, "",
          "QOSGrp{}RunMinutes", "AssocGrp{}RunMinutes"),
    Limit("MaxTRESMins", Per.JOB, Span.AHEAD, "",
          "QOSMax{}MinutesPerJob", "AssocMax{}MinutesPerJob"),
    Limit("MaxTRES", Per.JOB, Span.NOW, "", "QOSMax{}PerJob", "AssocMax{}PerJob"),
    Limit("MaxTRESPerNode", Per.NODE, Span.NOW, "", "QOSMax{}PerNode", "AssocMax{}PerNode"),
    Limit("MinTRES", Per.JOB, Span.NOW, "", "QOSMin{}"),
    Limit("MaxTRESPA", Per.ACCOUNT, Span.NOW, "", "Max{}PerAccount"),
    Limit("MaxTRESPU", Per.USER, Span.NOW, "", "QOSMax{}PerUser"),
    Limit("MaxJobs", Per.USER, Span.NOW, "jobs", "", "AssocMaxJobsLimit",
          ("MaxJobsPU", "MaxJobsPA")),
    Limit("MaxSubmitJobs", Per.USER, Span.NOW, "submitted", "", "AssocMaxSubmitJobLimit",
          ("MaxSubmitJobsPU", "MaxSubmitJobsPA")),
)}
# fmt: on

_NOUNS = {"cpu": "Cpu", "gres/gpu": "GRES", "mem": "Mem", "node": "Node"}
# Tools read these words, so their irregular spelling is kept.
_IRREGULAR = {
    f"{owner}{regular}": f"{owner}{spelled}"
    for owner in ("QOS", "Assoc")
    for regular, spelled in {
        "GrpCpu": "GrpCpuLimit",
        "GrpMem": "GrpMemLimit",
        "GrpNode": "GrpNodeLimit",
        "GrpCpuMinutes": "GrpCPUMinutesLimit",
        "GrpCpuRunMinutes": "GrpCPURunMinutesLimit",
        "MaxCpuPerJob": "MaxCpuPerJobLimit",
        "MaxNodePerJob": "MaxNodePerJobLimit",
        "MaxCpuMinutesPerJob": "MaxCpuMinutesPerJobLimit",
        "MaxCpuPerUser": "MaxCpuPerUserLimit",
        "MaxNodePerUser": "MaxNodePerUserLimit",
        "MinCpu": "MinCpuNotSatisfied",
    }.items()
}


class Rule:
    """A limit for one resource."""

    def __init__(self, limit: Limit, resource: str) -> None:
        self.limit, self.resource = limit, resource
        self.name, self.per, self.span = limit[:3]
        self.key = f"{limit.name}:{resource}" if resource else limit.name
        self.counts = resource or limit.counts
        self.is_per_job = self.per in (Per.JOB, Per.NODE)
        self.is_floor = self.name == "MinTRES"
        self.is_distinct = resource == "node" and self.span is Span.NOW and not self.is_per_job
        self.unit_s = 60 if resource else 1

    def reason(self, of_qos: bool) -> str:
        pattern = self.limit.qos_reason if of_qos else self.limit.association_reason
        word = pattern.format(_NOUNS.get(self.resource))
        return _IRREGULAR.get(word) or (word.replace("Mem", "Memory") if of_qos else word)


RULES = {
    rule.key: rule
    for limit in LIMITS.values()
    for rule in (Rule(limit, resource) for resource in ([""] if limit.counts else RESOURCES))
}
