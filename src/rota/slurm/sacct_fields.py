"""sacct's fields."""

from collections.abc import Callable

from rota.model.job import EXTERN_STEP, Cause, Exit, Job, Run, State, Step
from rota.model.units import exit_text, format_memory, long_duration
from rota.slurm.clock import cpu_duration
from rota.slurm.facts import Facts, Listing, group_name
from rota.slurm.fixed_table import Heading as Field

_TRES_ORDER = ("billing", "cpu", "gres/gpu", "mem", "node")


class Row(Facts):
    __slots__ = ("exits", "unit")

    def __init__(
        self,
        listing: Listing,
        job: Job,
        run: Run | None,
        step: Step | None,
        steps: list[Step],
        unit: str,
    ) -> None:
        super().__init__(listing, job, run, step)
        self.unit = unit
        self.exits: list[Exit] = [exit for each in steps for exit in each.exits.values()]

    @property
    def state(self) -> State:
        if self.step:
            if self.step.ended_at is None:
                return State.RUNNING
            if self.step.id.number == EXTERN_STEP:
                return State.COMPLETED
            if any(exit.cause is Cause.OUT_OF_MEMORY for exit in self.exits):
                return State.OUT_OF_MEMORY
            unnatural = any(exit.cause is Cause.TIMED_OUT for exit in self.exits)
            if self.code < 0 or unnatural or self.step.stopping:
                return State.CANCELLED
            return State.FAILED if self.code else State.COMPLETED
        if self.run is not self.job.run:
            return self.run.outcome or State.REQUEUED if self.run else self.job.state
        if self.job.state is State.COMPLETING and self.run:
            return State.CANCELLED if self.run.outcome is State.CANCELLED else State.RUNNING
        return self.job.state

    @property
    def state_text(self) -> str:
        by = self.job.cancelled_by
        says_who = not self.step and self.state is State.CANCELLED and by is not None
        return f"{self.state} by {by}" if says_who else self.state

    @property
    def exit_code(self) -> str:
        if self.state is State.OUT_OF_MEMORY:
            return "0:125"
        has_code = self.step.id.number != EXTERN_STEP if self.step else self.state is State.FAILED
        code = self.code if has_code else 0
        return exit_text(code - 128 if code > 128 else code)  # Slurm shows 137 as 9:0.

    def size(self, kilobytes: int) -> str:
        if not self.unit:
            return format_memory(kilobytes // 1024) if kilobytes % 1024 == 0 else f"{kilobytes}K"
        amount = kilobytes / 1024 ** "KMGTP".index(self.unit)
        return f"{amount:.{0 if amount.is_integer() else 2}f}{self.unit}"

    @property
    def sized_tres(self) -> str:
        return self.tres(*_TRES_ORDER, size=lambda megabytes: self.size(megabytes * 1024))

    @property
    def peak_memory(self) -> str:
        kilobytes = max((exit.max_rss_kb for exit in self.exits), default=0)
        if not self.step or not kilobytes:
            return ""
        return self.size(kilobytes) if self.unit else f"{kilobytes}K"

    def cpu_time(self, user: bool = True, system: bool = True) -> str:
        return cpu_duration(sum(exit.user_s * user + exit.system_s * system for exit in self.exits))

    def moment(self, time: float | None) -> str:
        return self.listing.clock.show(time, "Unknown")

    @property
    def cpu_seconds(self) -> int:
        return int(self.elapsed_s) * int(self.resources.cpus)


def _of_job(name: str, width: int, show: Callable[[Row], object]) -> Field:
    return Field(name, width, lambda row: "" if row.step else show(row))


def _of_step(name: str, width: int, show: Callable[[Row], object]) -> Field:
    return Field(name, width, lambda row: show(row) if row.step else "")


def unmeasured(_: Row) -> str:
    """For fields that tools ask for by name, and that Rota leaves empty."""
    return ""


def _unmeasured(listing: str) -> list[Field]:
    pairs = (word.split(":") for word in listing.split())
    return [Field(name, int(width), unmeasured) for name, width in pairs]


def _limit_minutes(row: Row) -> object:
    return -(-row.spec.time_limit_s // 60) if row.spec.time_limit_s else "UNLIMITED"


def _submit_line(row: Row) -> str:
    owner = row.step.spec if row.step else row.job
    return owner.work.submit_line if owner and row.is_own else ""


# fmt: off
FIELDS = sorted([
    Field("Account", 10, lambda r: r.account),
    Field("AllocCPUS", 10, lambda r: r.resources.cpus),
    Field("AllocNodes", 10, lambda r: len(r.shares)),
    Field("AllocTRES", 10, lambda r: r.sized_tres if r.shares else ""),
    Field("Cluster", 10, lambda r: r.listing.cluster.config.cluster.name),
    Field("CPUTime", 10, lambda r: long_duration(r.cpu_seconds)),
    Field("CPUTimeRAW", 10, lambda r: r.cpu_seconds),
    Field("Elapsed", 10, lambda r: long_duration(r.elapsed_s)),
    Field("ElapsedRaw", 10, lambda r: int(r.elapsed_s)),
    Field("Eligible", 19, lambda r: r.moment(r.eligible_at)),
    Field("End", 19, lambda r: r.moment(r.ended_at)),
    Field("ExitCode", 8, lambda r: r.exit_code),
    Field("JobID", -12, lambda r: r.job.label + r.step_suffix),
    Field("JobIDRaw", -12, lambda r: f"{r.job.id}{r.step_suffix}"),
    Field("JobName", 10, lambda r: r.name),
    Field("MaxRSS", 10, lambda r: r.peak_memory),
    Field("NCPUS", 10, lambda r: r.resources.cpus),
    Field("NNodes", 8, lambda r: r.node_count),
    Field("NodeList", 15, lambda r: r.node_list or "None assigned"),
    Field("ReqCPUS", 8, lambda r: r.resources.cpus),
    Field("ReqNodes", 8, lambda r: r.node_count),
    Field("Start", 19, lambda r: r.moment(r.started_at)),
    Field("State", 10, lambda r: r.state_text),
    Field("Submit", 19, lambda r: r.moment(r.started_at if r.step else r.job.submitted_at)),
    Field("SubmitLine", 20, _submit_line),
    Field("Suspended", 10, lambda r: "00:00:00"),
    Field("SystemCPU", 10, lambda r: r.cpu_time(user=False)),
    Field("TotalCPU", 10, lambda r: r.cpu_time()),
    Field("UserCPU", 10, lambda r: r.cpu_time(system=False)),
    _of_step("NTasks", 8, lambda r: r.task_count),
    _of_job("Comment", 14, lambda r: r.job.work.comment or ""),
    _of_job("Constraints", 19, lambda r: r.spec.request.constraint or ""),
    _of_job("DerivedExitCode", 15, lambda r: exit_text(r.run.worst_step_code if r.run else 0)),
    _of_job("GID", 6, lambda r: r.spec.gid),
    _of_job("Group", 9, lambda r: group_name(r.spec.gid)),
    _of_job("Partition", 10, lambda r: r.queue),
    _of_job("Priority", 10, lambda r: r.priority),
    _of_job("QOS", 10, lambda r: r.qos),
    _of_job("Reason", 22, lambda r: r.reason.word),
    _of_job("ReqMem", 10, lambda r: r.size(r.resources.memory_mb * 1024)),
    _of_job("ReqTRES", 10, lambda r: r.sized_tres),
    _of_job("Reservation", 20, lambda r: r.spec.request.reservation or ""),
    _of_job("Reserved", 10, lambda r: long_duration(r.waited_s)),
    _of_job("ResvCPU", 10, lambda r: long_duration(int(r.waited_s) * r.resources.cpus)),
    _of_job("ResvCPURAW", 10, lambda r: int(r.waited_s) * r.resources.cpus),
    _of_job("SystemComment", 15, lambda r: r.job.detail),
    _of_job("Timelimit", 10, lambda r: long_duration(r.spec.time_limit_s)),
    _of_job("TimelimitRaw", 10, _limit_minutes),
    _of_job("UID", 6, lambda r: r.spec.uid),
    _of_job("User", 9, lambda r: r.spec.user),
    _of_job("WCKey", 10, lambda r: r.spec.wckey or ""),
    _of_job("WorkDir", 20, lambda r: r.directory),
    *_unmeasured("""
        AdminComment:15 AssocID:7 AveCPU:10 AveCPUFreq:10 AveDiskRead:14 AveDiskWrite:14 AvePages:10
        AveRSS:10 AveVMSize:10 BlockID:16 ConsumedEnergy:14 ConsumedEnergyRaw:17 Container:19
        DBIndex:-10 Flags:19 Layout:9 MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15
        MaxDiskWrite:12 MaxDiskWriteNode:16 MaxDiskWriteTask:16 MaxPages:8 MaxPagesNode:12
        MaxPagesTask:14 MaxRSSNode:10 MaxRSSTask:10 MaxVMSize:10 MaxVMSizeNode:14 MaxVMSizeTask:14
        McsLabel:12 MinCPU:10 MinCPUNode:10 MinCPUTask:10 QOSRAW:6 ReqCPUFreq:10 ReqCPUFreqGov:13
        ReqCPUFreqMax:13 ReqCPUFreqMin:13 ReservationId:8 TRESUsageInAve:14
        TRESUsageInMax:14 TRESUsageInMaxNode:18 TRESUsageInMaxTask:18 TRESUsageInMin:14
        TRESUsageInMinNode:18 TRESUsageInMinTask:18 TRESUsageInTot:14 TRESUsageOutAve:15
        TRESUsageOutMax:15 TRESUsageOutMaxNode:19 TRESUsageOutMaxTask:19 TRESUsageOutMin:15
        TRESUsageOutMinNode:19 TRESUsageOutMinTask:19 TRESUsageOutTot:15 WCKeyID:10
    """),
], key=lambda field: field.name.lower())
# fmt: on
