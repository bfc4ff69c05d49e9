"""squeue: list jobs."""

import asyncio
from collections.abc import Callable, Container, Iterable
from functools import partial
from math import inf
from operator import attrgetter

from rota.controller.call import Call
from rota.controller.pacing import gathered, ordered, sifted
from rota.engine.accounting.priority import place_of
from rota.engine.cluster import Cluster
from rota.model import hostlist
from rota.model.errors import Refused
from rota.model.job import LIVE, Job, State
from rota.model.selector import split_list
from rota.model.units import wait_status
from rota.slurm import filters
from rota.slurm.clock import Clock, short_duration
from rota.slurm.command import UNREACHABLE, Arguments, Command, Failure
from rota.slurm.facts import (
    STATE_CODES,
    Facts,
    Listing,
    each_task,
    group_name,
    id_order,
    state_named,
)
from rota.slurm.getopt import Option
from rota.slurm.options import hidden, refused
from rota.slurm.table import Column, Columns, Spared, constant, constants, print_table
from rota.slurm.values import listed, positive

NULL = "(null)"
_STATE_ORDER = {name: position for position, name in enumerate(STATE_CODES)}
_ID_WIDTH = 31
_EXPLAINED = {State.PENDING, State.FAILED, State.TIMEOUT}
_PENDING = State.PENDING  # To look it up takes as long as to show a column.
_OF_WAITING_SPEC = frozenset("aCDlmMPqtTu")  # columns that it alone decides

Getter = Callable[[Facts], float | None]

_FORMATS = {
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
}


def _id(row: Facts) -> str:
    label = row.job.label + row.step_suffix if row.step else row.job.label
    return label if "SLURM_BITSTR_LEN" in row.listing.environment else label[:_ID_WIDTH]


def _id_order(row: Facts) -> tuple[int, int]:
    return id_order(row.job)


def _where_or_why(row: Facts) -> str:
    job = row.job
    return f"({row.listing.reasons.of(job).word})" if job.state in _EXPLAINED else row.node_list


def _moment(letter: str, names: str, header: str, get: Getter) -> Column[Facts]:
    return Column(
        letter, names, header, lambda r: r.listing.clock.show(get(r)), lambda r: get(r) or inf
    )


def _length(letter: str, names: str, header: str, get: Getter) -> Column[Facts]:
    return Column(
        letter,
        names,
        header,
        lambda r: short_duration(get(r)),
        lambda r: inf if get(r) is None else get(r),
        spared=Spared.VALUE,
    )


# fmt: off
COLUMNS = Columns[Facts](
    Column("a", "Account", "ACCOUNT", lambda r: r.account),
    Column("A", "JobID", "JOBID", lambda r: r.job.id),
    Column("b", "tres-per-node gres", "TRES_PER_NODE",
           lambda r: r.gres(r.spec.request.gpus_per_node)),
    Column("B", "BatchHost", "EXEC_HOST", lambda r: r.first_node or "n/a"),
    Column("c", "MinCPUs", "MIN_CPUS", lambda r: r.min_cpus),
    Column("C", "NumCPUs", "CPUS", lambda r: r.resources.cpus),
    Column("D", "NumNodes", "NODES", attrgetter("node_count")),
    Column("E", "Dependency", "DEPENDENCY", lambda r: r.dependency or NULL),
    Column("f", "Feature", "FEATURES", lambda r: r.spec.request.constraint or NULL),
    Column("F", "ArrayJobID", "ARRAY_JOB_ID", lambda r: r.job.array_id or r.job.id),
    Column("g", "GroupName", "GROUP", lambda r: group_name(r.spec.gid)),
    Column("G", "GroupID", "GROUP", lambda r: r.spec.gid),
    Column("h", "OverSubscribe", "OVER_SUBSCRIBE",
           lambda r: "NO" if r.spec.request.exclusive else "OK"),
    Column("i", "JobArrayID StepID", "JOBID", _id, _id_order),
    Column("j", "Name StepName", "NAME", attrgetter("name")),
    Column("k", "Comment", "COMMENT", lambda r: r.job.work.comment or NULL),
    Column("K", "ArrayTaskID", "ARRAY_TASK_ID", lambda r: r.job.task_text or "N/A", _id_order),
    Column("m", "MinMemory", "MIN_MEMORY",
           lambda r: r.listing.size(r.asked_memory_mb), lambda r: r.asked_memory_mb),
    Column("n", "ReqNodes", "REQ_NODES",
           lambda r: hostlist.compress(r.spec.request.required_nodes)),
    Column("N", "NodeList Nodes", "NODELIST", lambda r: r.node_list, spared=Spared.HEADER),
    Column("o", "Command", "COMMAND", lambda r: r.command or NULL),
    Column("p", "Priority", "PRIORITY",
           lambda r: f"{r.priority / (2**32 - 1):.14f}", lambda r: r.priority),
    Column("P", "Partition", "PARTITION", attrgetter("queue")),
    Column("q", "QOS", "QOS", lambda r: r.qos),
    Column("Q", "PriorityLong", "PRIORITY", lambda r: r.priority),
    Column("r", "Reason", "REASON", lambda r: r.reason.word),
    Column("R", "ReasonList", "NODELIST(REASON)", _where_or_why, spared=Spared.HEADER),
    Column("t", "StateCompact", "ST",
           lambda r: STATE_CODES[r.job.state], lambda r: _STATE_ORDER[r.job.state]),
    Column("T", "State StepState", "STATE",
           lambda r: r.job.state, lambda r: _STATE_ORDER[r.job.state]),
    Column("u", "UserName", "USER", attrgetter("spec.user")),
    Column("U", "UserID", "UID", lambda r: r.spec.uid),
    Column("v", "Reservation", "RESERVATION", lambda r: r.spec.request.reservation or NULL),
    Column("w", "WCKey", "WCKEY", lambda r: r.spec.wckey or NULL),
    Column("W", "Licenses", "LICENSES", lambda r: r.licences or NULL),
    Column("Y", "SchedNodes", "SCHEDNODES", lambda r: hostlist.compress(r.planned_nodes) or NULL),
    Column("x", "ExcNodes", "EXC_NODES",
           lambda r: hostlist.compress(r.spec.request.excluded_nodes)),
    Column("y", "Nice", "NICE", lambda r: r.spec.nice),
    Column("Z", "WorkDir", "WORK_DIR", lambda r: r.directory),
    Column("", "AllocNodes", "ALLOC_NODES", lambda r: r.spec.submit_host),
    Column("", "BatchFlag", "BATCH_FLAG", lambda r: int(r.spec.is_batch)),
    Column("", "Cluster", "CLUSTER", lambda r: r.listing.cluster.config.cluster.name),
    Column("", "cpus-per-task", "CPUS_PER_TASK", lambda r: r.spec.request.cpus_per_task or 1),
    Column("", "cpus-per-tres", "CPUS_PER_TRES", lambda r: r.gres(r.spec.request.cpus_per_gpu)),
    Column("", "mem-per-tres", "MEM_PER_TRES", lambda r: r.gres(r.spec.request.memory_per_gpu_mb)),
    Column("", "DerivedEC", "DERIVED_EC",
           lambda r: wait_status(r.run.worst_step_code if r.run else 0)),
    Column("", "exit_code", "EXIT_CODE", lambda r: wait_status(r.code)),
    Column("", "HetJobID", "HET_JOB_ID", lambda r: r.het[0] if r.het else "N/A"),
    Column("", "HetJobOffset", "HET_JOB_OFFSET", lambda r: r.het[1] if r.het else "N/A"),
    Column("", "HetJobIDSet", "HET_JOB_ID_SET", lambda r: r.het[2] if r.het else "N/A"),
    Column("", "MaxCPUs", "MAX_CPUS", lambda r: r.resources.cpus),
    Column("", "MaxNodes", "MAX_NODES", lambda r: r.spec.request.max_nodes or r.node_count),
    Column("", "NTPerNode", "NTASKS_PER_NODE", lambda r: r.spec.request.tasks_per_node or 0),
    Column("", "NumTasks", "TASKS", lambda r: r.task_count),
    Column("", "PendingTime", "PENDING_TIME", lambda r: int(r.waited_s)),
    Column("", "Requeue", "REQUEUE", lambda r: int(r.spec.requeue)),
    Column("", "RestartCnt", "RESTART_COUNT", lambda r: len(r.job.earlier_runs)),
    Column("", "STDIN", "STDIN", lambda r: r.stream(0) or "N/A"),
    Column("", "STDOUT", "STDOUT", lambda r: r.stream(1) or "N/A"),
    Column("", "STDERR", "STDERR", lambda r: r.stream(2) or "N/A"),
    Column("", "system_comment", "SYSTEM_COMMENT", lambda r: r.job.detail or NULL),
    Column("", "tres-alloc tres", "TRES_ALLOC", lambda r: r.tres(size=r.listing.size)),
    Column("", "tres-per-job", "TRES_PER_JOB", lambda r: r.gres(r.spec.request.gpus)),
    Column("", "tres-per-task", "TRES_PER_TASK", lambda r: r.gres(r.spec.request.gpus_per_task)),
    _moment("e", "EndTime", "END_TIME", lambda r: r.expected_end),
    _moment("S", "StartTime", "START_TIME", lambda r: r.expected_start),
    _moment("V", "SubmitTime", "SUBMIT_TIME", lambda r: r.job.submitted_at),
    _moment("", "AccrueTime", "ACCRUE_TIME", lambda r: r.job.eligible_at),
    _moment("", "EligibleTime", "ELIGIBLE_TIME", lambda r: r.eligible_at),
    _moment("", "LastSchedEval", "LAST_SCHED_EVAL", lambda r: r.started_at or r.job.submitted_at),
    _moment("", "PreemptTime", "PREEMPT_TIME", lambda r: r.preempted_at),
    _length("l", "TimeLimit", "TIME_LIMIT", lambda r: r.time_limit_s),
    _length("L", "TimeLeft", "TIME_LEFT", lambda r: r.time_left_s),
    _length("M", "TimeUsed", "TIME", attrgetter("elapsed_s")),
    constant("s", "", "", ""),
    *constants("""
        d/MinTmpDisk:MIN_TMP_DISK=0 H/Sockets:SOCKETS_PER_NODE=* I/Cores:CORES_PER_SOCKET=*
        J/Threads:THREADS_PER_CORE=* O/Contiguous:CONTIGUOUS=0
        X/CoreSpec:CORE_SPEC=N/A
        z/SCT:S:C:T=*:*:* admin_comment:ADMIN_COMMENT=(null) AssocID:ASSOC_ID=0
        BoardsPerNode:BOARDS_PER_NODE=0 BurstBuffer:BURST_BUFFER=(null)
        BurstBufferState:BURST_BUFFER_STATE=(null) ClusterFeature:CLUSTER_FEATURES=(null)
        Container:CONTAINER=(null) Deadline:DEADLINE=N/A DelayBoot:DELAY_BOOT=0:00
        MCSLabel:MCSLABEL=(null) MinTime:TIME_MIN=0:00 Network:NETWORK=(null)
        NTPerBoard:NTASKS_PER_BOARD=0 NTPerCore:NTASKS_PER_CORE=N/A
        NTPerSocket:NTASKS_PER_SOCKET=N/A Origin:ORIGIN=NA OriginRaw:ORIGIN_RAW=NA
        Profile:PROFILE=NotSet Reboot:REBOOT=0 ReqSwitch:REQ_SWITCH=0
        ResizeTime:RESIZE_TIME=N/A SiblingsActive:ACTIVE_SIBLINGS=NA SPerBoard:SOCKETS_PER_BOARD=0
        tres-bind:TRES_BIND=N/A tres-freq:TRES_FREQ=N/A tres-per-socket:TRES_PER_SOCKET=N/A
        Wait4Switch:WAIT4SWITCH=0:00
    """),
)
_STEP_COLUMNS = Columns[Facts](
    *COLUMNS.all,
    Column("i", "StepID", "STEPID", _id, _id_order),
    Column("A", "NumTasks", "TASKS", lambda r: r.task_count),
)
# fmt: on


def _states(args: Arguments) -> set[str]:
    names = args.get("states") or (["PENDING"] if "start" in args else list(LIVE))
    if any(name.lower() == "all" for name in names):
        return set(STATE_CODES)
    try:
        return set(map(state_named, names))
    except Refused as refusal:
        valid = f"Valid job states include: {','.join(STATE_CODES)}"
        raise Failure(*args.command.error(str(refusal), valid).lines, "") from None


def _in_common(rows: list[Facts]) -> Container[str]:
    spec = rows[0].spec
    differs = rows[0].run or any(r.spec is not spec or r.job.state is not _PENDING for r in rows)
    return () if differs else _OF_WAITING_SPEC


def _default_order(cluster: Cluster) -> Callable[[Job], tuple[object, ...]]:
    order_of, now = cluster.waiting.order_of, cluster.now

    def key(job: Job) -> tuple[object, ...]:
        if job.state is _PENDING and not job.hold:
            rank, time, arrival = order_of(job, now)
        else:
            rank, (time, arrival) = inf if job.hold else -job.priority, place_of(job)
        queue = job.run.queue if job.run else job.spec.queues[0]
        return queue, _STATE_ORDER[job.state], rank, time, arrival, job.task or 0

    return key


async def _select(call: Call, args: Arguments) -> Iterable[Facts]:
    texts = [*args.get("jobs", ()), *args.get("steps", ()), *split_list(",".join(args.operands))]
    selectors = filters.selectors(texts, "squeue: error: Invalid job id: ") or None
    states, wanted = _states(args), filters.job_filter(call, args)
    listing = Listing(call, call.service.cluster)
    if "noconvert" in args:
        listing.size = "{}M".format
    if unknown := [n for n in args.get("nodelist", ()) if n not in listing.cluster.hosts.named]:
        raise args.command.error(f"Invalid node name {unknown[0]}")
    # `-j "$IDS"` with no ids in it selects nothing.
    named = [] if args.operands and not selectors else selectors
    is_absent = selectors and len(selectors) == 1 and not listing.knows(selectors[0].job)
    only_live = states <= LIVE and not is_absent
    jobs = listing.current_jobs(named) if only_live else await listing.recent_jobs(named)
    if is_absent and not jobs:
        raise Failure("slurm_load_jobs error: Invalid job id specified")
    jobs = await sifted([job for job in jobs if job.state in states], wanted)
    jobs = await ordered(jobs, _default_order(listing.cluster))
    if "steps" in args:
        return filters.running_steps(listing, jobs, selectors)
    # Rows are made as they are printed, since -r can turn one job into millions.
    return map(partial(Facts, listing), each_task(jobs) if "array" in args else jobs)


async def squeue(call: Call, args: Arguments) -> None:
    given, args = args, args.with_environment(call)
    if args.operands and not args.keys() & {"jobs", "steps"}:
        args.refuse_operands()

    def unknown(name: str) -> None:
        call.warn(f"squeue: error: Invalid job format specification: {name}")

    style = next((key for key in ("steps", "start", "long") if key in args), "")
    columns = _STEP_COLUMNS if style == "steps" else COLUMNS
    if "Format" in args and "format" not in given:
        cells = columns.parse_long(args["Format"], unknown)
    else:
        cells = columns.parse_short(args.get("format", _FORMATS[style]), unknown)
    header = "noheader" not in args
    while True:
        if "start" in args:
            await call.service.forecasts.refresh()
        rows = await _select(call, args)
        if order := args.get("sort", "S" if style == "start" else ""):
            rows = await columns.sorted(await gathered(rows), order)
        if header and args.keys() & {"long", "iterate"}:
            call.say(Clock(call.environment).banner())
        await print_table(call, cells, rows, header, _in_common)
        if "iterate" not in args:
            return
        call.say("")
        await call.persist("again")
        await asyncio.sleep(args["iterate"])


SQUEUE = Command(
    "squeue",
    "List jobs",
    "",
    [
        Option("-j --jobs[=IDS]", "only these jobs", split_list, repeats=True),
        Option("-u --user --users=USERS", "only these users' jobs", listed, "SQUEUE_USERS"),
        Option("--me", "only your jobs"),
        Option("-t --states=STATES", "only these states, or all", listed, "SQUEUE_STATES"),
        Option("-n --name --names=NAMES", "only jobs of these names", listed, "SQUEUE_NAMES"),
        Option(
            "-p --partition --partitions=QUEUES", "only these queues", listed, "SQUEUE_PARTITION"
        ),
        Option("-A --account --accounts=NAMES", "only these accounts", listed, "SQUEUE_ACCOUNT"),
        Option("-q --qos=NAMES", "only these QOS", listed, "SQUEUE_QOS"),
        Option("-w --nodelist --nodes=HOSTS", "only jobs on these nodes", hostlist.expand),
        Option("-R --reservation=NAME", "only jobs in this reservation", parse=listed),
        Option("-s --steps[=IDS]", "list steps instead of jobs", split_list, repeats=True),
        Option("-r --array", "one row for each array task", variables="SQUEUE_ARRAY"),
        Option("-l --long", "more columns"),
        Option("--start", "when pending jobs are expected to start"),
        Option("-o --format=FORMAT", 'columns by letter: "%.10i %j %T"', variables="SQUEUE_FORMAT"),
        Option(
            "-O --Format=FORMAT", "columns by name: JobID:10,Name,State", variables="SQUEUE_FORMAT2"
        ),
        Option("-S --sort=LETTERS", "sort by these columns; -t reverses", variables="SQUEUE_SORT"),
        Option("-h --noheader", "no header"),
        Option("-i --iterate=SECONDS", "list again and again", positive),
        Option("--noconvert", "show memory in megabytes"),
        *hidden("-a,--all --array-unique --federation --hide --local -M,--clusters,--cluster="),
        *hidden("--only-job-state --sibling -v,--verbose"),
        *refused("--json --yaml -L,--licenses="),
    ],
    squeue,
    is_slurm=True,
    unreachable=f"slurm_load_jobs error: {UNREACHABLE}",
)
