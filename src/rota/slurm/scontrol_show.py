"""scontrol show: jobs, nodes, queues and settings as `Key=value` records."""

from collections.abc import Awaitable, Callable, Iterable
from math import ceil

from rota.controller.call import Call, printable
from rota.controller.pacing import ordered
from rota.engine.hosts import Host
from rota.engine.scheduling.vectors import MEMORY, amount
from rota.model import hostlist
from rota.model.errors import Refused
from rota.model.indexes import MAX_INDEX
from rota.model.job import Job, Share
from rota.model.selector import Selector, split_list
from rota.model.units import exit_text, format_memory, long_duration
from rota.slurm import filters, job_json, node_facts, scontrol_reservations
from rota.slurm.assoc_mgr import show_assoc_mgr
from rota.slurm.command import SLURM_VERSION, Arguments, Failure
from rota.slurm.facts import Facts, Listing, group_name, tres_text
from rota.slurm.table import print_lines

NULL = "(null)"
_TASKS_WIDTH = 60

Record = list[str]


def _on_node(row: Facts, share: Share) -> str:
    host = row.listing.cluster.hosts.named.get(share.node)
    gres = node_facts.gres(host, set(share.gpus)) if host and share.gpus else ""
    return f"  Nodes={share.node} CPU_IDs= Mem={share.memory_mb} GRES={gres}"


def _job(row: Facts, has_details: bool) -> Record:
    job, spec, request, when = row.job, row.spec, row.spec.request, row.listing.clock.show
    array = ""
    if spec.array:
        tasks = job.task_text
        if len(tasks) > _TASKS_WIDTH + 3 and "SLURM_BITSTR_LEN" not in row.listing.environment:
            tasks = f"{tasks[:_TASKS_WIDTH]}..."
        array = f"ArrayJobId={job.array_id} ArrayTaskId={tasks} "
        array += f"ArrayTaskThrottle={spec.array.throttle} " if spec.array.throttle else ""
    elif row.het:
        array = f"HetJobId={row.het[0]} HetJobOffset={row.het[1]} "
    memory = "MinMemoryCPU" if request.memory_per_cpu_mb else "MinMemoryNode"
    widest = f"-{request.max_nodes}" if request.max_nodes and not row.shares else ""
    lines = [
        f"JobId={job.id} {array}JobName={job.work.name}",
        row.het and f"HetJobIdSet={row.het[2]}",
        f"UserId={spec.user}({spec.uid}) GroupId={group_name(spec.gid)}({spec.gid}) MCS_label=N/A",
        f"Priority={row.priority} Nice={spec.nice} Account={row.account} QOS={row.qos}"
        + (f" WCKey={spec.wckey}" if spec.wckey else ""),
        f"JobState={job.state} Reason={row.reason.word} Dependency={row.dependency or NULL}",
        f"Requeue={spec.requeue:d} Restarts={len(job.earlier_runs)} BatchFlag={spec.is_batch:d} "
        f"Reboot=0 ExitCode={exit_text(row.code)}",
        has_details and f"DerivedExitCode={exit_text(job.run.worst_step_code if job.run else 0)}",
        f"RunTime={long_duration(row.elapsed_s)} TimeLimit={long_duration(spec.time_limit_s)} "
        "TimeMin=N/A",
        f"SubmitTime={when(job.submitted_at)} EligibleTime={when(row.eligible_at, 'Unknown')}",
        f"AccrueTime={when(job.eligible_at, 'Unknown')}",
        f"StartTime={when(row.expected_start, 'Unknown')} "
        f"EndTime={when(row.expected_end, 'Unknown')} Deadline=N/A",
        row.preempted_at and f"PreemptTime={when(row.preempted_at)}",
        "SuspendTime=None SecsPreSuspend=0 "
        f"LastSchedEval={when(row.started_at or job.submitted_at)} Scheduler=Main",
        f"Partition={row.queue} AllocNode:Sid={spec.submit_host}:0",
        f"ReqNodeList={hostlist.compress(request.required_nodes) or NULL} "
        f"ExcNodeList={hostlist.compress(request.excluded_nodes) or NULL}",
        f"NodeList={row.node_list}"
        + (f" SchedNodeList={hostlist.compress(row.planned_nodes)}" if row.planned_nodes else ""),
        row.first_node and f"BatchHost={row.first_node}",
        f"NumNodes={row.node_count}{widest} NumCPUs={row.resources.cpus} NumTasks={row.task_count} "
        f"CPUs/Task={request.cpus_per_task or 1} ReqB:S:C:T=0:0:*:*",
        f"TRES={row.tres()}",
        f"Socks/Node=* NtasksPerN:B:S:C={request.tasks_per_node or 0}:0:*:* CoreSpec=*",
        *(_on_node(row, share) for share in row.shares if has_details),
        f"MinCPUsNode={row.min_cpus} {memory}={format_memory(row.asked_memory_mb)} "
        "MinTmpDiskNode=0",
        f"Features={request.constraint or NULL} DelayBoot=00:00:00",
        f"OverSubscribe={'NO' if request.exclusive else 'OK'} Contiguous=0 "
        f"Licenses={row.licences or NULL} Network={NULL}",
        request.reservation and f"Reservation={request.reservation}",
        f"Command={row.command or NULL}",
        f"WorkDir={row.directory}",
        job.detail and f"SystemComment={job.detail} ",
        job.work.comment and f"Comment={job.work.comment} ",
        spec.is_batch and f"StdErr={row.stream(2)}",
        spec.is_batch and f"StdIn={row.stream(0)}",
        spec.is_batch and f"StdOut={row.stream(1)}",
        "Power=",
        request.gpus and f"TresPerJob={row.gres(request.gpus)}",
        request.gpus_per_node and f"TresPerNode={row.gres(request.gpus_per_node)}",
        request.gpus_per_task and f"TresPerTask={row.gres(request.gpus_per_task)}",
        spec.mail
        and f"MailUser={spec.mail.address} MailType={','.join(spec.mail.occasions).upper()}",
    ]
    return [*(line for line in lines if line and isinstance(line, str)), ""]


def _step(row: Facts) -> Record:
    return [
        f"StepId={row.job.label}{row.step_suffix} UserId={row.spec.uid} "
        f"StartTime={row.listing.clock.show(row.started_at)} "
        f"TimeLimit={long_duration(row.time_limit_s)}",
        f"State=RUNNING Partition={row.queue} NodeList={row.node_list}",
        f"Nodes={row.node_count} CPUs={row.resources.cpus} Tasks={row.task_count} "
        f"Name={row.name} Network={NULL}",
        f"TRES={row.tres('cpu', 'gres/gpu', 'mem', 'node')}",
    ]


def _node(listing: Listing, host: Host) -> Record:
    cluster, machine, drain = listing.cluster, host.node.machine, host.node.drain
    cpus, memory_mb = node_facts.booked_cpus(host), node_facts.booked_memory_mb(host)
    queues = (q for q in cluster.config.queues if cluster.queues.nodes[q] >> host.index & 1)
    has = node_facts.all_cpus(host)
    size = tres_text(has, machine.memory_mb, len(machine.gpus), billing=has)
    by = f" [{drain.user}@{listing.clock.show(drain.at)}]" if drain else ""
    return [
        f"NodeName={host.name} Arch={machine.architecture} CoresPerSocket={has} ",
        f"CPUAlloc={cpus} CPUEfctv={has} CPUTot={has} CPULoad={node_facts.load(listing, host)}",
        f"AvailableFeatures={node_facts.features(host)}",
        f"ActiveFeatures={node_facts.features(host)}",
        f"Gres={node_facts.gres(host)}",
        f"NodeAddr={machine.hostname} NodeHostName={machine.hostname} Version={SLURM_VERSION}",
        f"OS={machine.system}",
        f"RealMemory={machine.memory_mb} AllocMem={memory_mb} "
        f"FreeMem={node_facts.free_memory_mb(listing, host)} Sockets=1 Boards=1",
        f"State={node_facts.flagged_state(host)} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A "
        "MCS_label=N/A",
        f"Partitions={','.join(queues)} ",
        f"BootTime={listing.clock.show(machine.booted_at)}",
        f"CfgTRES={size}",
        f"AllocTRES={tres_text(cpus, memory_mb, len(host.booked_gpus()))}",
        *([f"Reason={node_facts.outage(host)}{by}"] if node_facts.outage(host) else []),
    ]


def _queue(listing: Listing, name: str) -> Record:
    cluster, config = listing.cluster, listing.cluster.config.queues[name]
    machines = [host.node.machine for host in cluster.hosts.among(cluster.queues.nodes[name])]
    names = sorted((machine.name for machine in machines), key=hostlist.natural_order)
    cpus, memory_mb = sum(ceil(m.cpus) for m in machines), sum(m.memory_mb for m in machines)
    defaults = {
        "DefCpuPerGPU": config.default_cpus_per_gpu,
        "DefMemPerGPU": config.default_mem_per_gpu,
    }
    is_preempted = any(name in other.preempts for other in cluster.config.queues.values())
    per_cpu = config.default_mem_per_cpu
    tres = tres_text(cpus, memory_mb, sum(len(m.gpus) for m in machines), len(names), cpus)
    return [
        f"PartitionName={name}",
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if name == cluster.config.default_queue else 'NO'} "
        f"QoS={config.qos or 'N/A'}",
        f"DefaultTime={long_duration(config.default_time or None, 'NONE')} "
        f"DisableRootJobs=NO ExclusiveUser=NO GraceTime={config.grace_time} Hidden=NO",
        f"MaxNodes={config.max_nodes or 'UNLIMITED'} "
        f"MaxTime={long_duration(config.max_time or None)} "
        "MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED",
        f"Nodes={hostlist.compress(names) or NULL}",
        f"PriorityJobFactor={config.priority or 1} PriorityTier=1 RootOnly=NO "
        "ReqResv=NO OverSubscribe=NO",
        f"OverTimeLimit=NONE PreemptMode={config.preempt_mode.upper() if is_preempted else 'OFF'}",
        f"State={node_facts.queue_state(cluster, name)} TotalCPUs={cpus} "
        f"TotalNodes={len(names)} SelectTypeParameters=NONE",
        f"JobDefaults={','.join(f'{key}={n}' for key, n in defaults.items() if n) or NULL}",
        f"DefMemPer{f'CPU={per_cpu}' if per_cpu else 'Node=UNLIMITED'} MaxMemPerNode=UNLIMITED",
        f"TRES={tres or NULL}",
    ]


async def _print(call: Call, args: Arguments, records: Iterable[Record]) -> None:
    joint, end = (" ", "\n") if "oneliner" in args else ("\n   ", "\n\n")
    await print_lines(call, (joint.join(map(printable, record)) + end for record in records))


def _array_first(job: Job) -> tuple[int, int]:
    return job.array_id or job.id, -job.id if job.id != job.array_id else -(2**63)


def _named(text: str) -> list[Selector] | None:
    try:
        return list(map(Selector.parse, split_list(text))) or None
    except Refused:
        raise Failure("scontrol_print_job error: Invalid job id specified") from None


async def show_jobs(call: Call, args: Arguments, text: str) -> None:
    listing = Listing(call, call.service.cluster)
    jobs = await listing.recent_jobs(_named(text))
    if text and not jobs:
        raise Failure("slurm_load_jobs error: Invalid job id specified")
    rows = (Facts(listing, job) for job in await ordered(jobs, _array_first))
    if "json" in args:
        return await job_json.print_jobs(call, rows)
    if not jobs:
        call.say("No jobs in the system")
    return await _print(call, args, (_job(row, "details" in args) for row in rows))


async def show_steps(call: Call, args: Arguments, text: str) -> None:
    listing, named = Listing(call, call.service.cluster), _named(text)
    rows = filters.running_steps(listing, listing.current_jobs(named), named)
    if not rows:
        call.say(f"Job step {text} not found" if text else "No job steps in the system")
    if text and not rows:
        raise Failure
    await _print(call, args, map(_step, rows))


async def show_nodes(call: Call, args: Arguments, text: str) -> None:
    listing = Listing(call, call.service.cluster)
    named = listing.cluster.hosts.named
    for name in hostlist.expand(text) or sorted(named, key=hostlist.natural_order):
        if name not in named:
            call.say(f"Node {name} not found")
            raise Failure
        await _print(call, args, [_node(listing, named[name])])


async def show_queues(call: Call, args: Arguments, text: str) -> None:
    listing = Listing(call, call.service.cluster)
    if text and text not in listing.cluster.config.queues:
        call.say(f"Partition {text} not found")
        raise Failure
    await _print(
        call,
        args,
        [_queue(listing, n) for n in ([text] if text else listing.cluster.config.queues)],
    )


async def show_config(call: Call, _args: Arguments, _text: str) -> None:
    listing = Listing(call, call.service.cluster)
    settings = listing.cluster.config.cluster
    accounts = listing.cluster.ledger.accounts
    enforced = (
        "associations,limits,qos,safe" if accounts.has_accounts or accounts.has_qos else "none"
    )
    values = {
        "AccountingStorageEnforce": enforced,
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStoreFlags": "job_comment",
        "ClusterName": settings.name,
        "FirstJobId": settings.first_job_id,
        "KillWait": f"{settings.kill_after} sec",
        "MaxArraySize": MAX_INDEX + 1,
        "MinJobAge": f"{settings.keep_finished} sec",
        "NEXT_JOB_ID": listing.cluster.next_id,
        "PriorityType": "priority/multifactor",
        "PrivateData": "none" if settings.open_queue else "accounts,jobs,usage,users",
        "SchedulerType": "sched/backfill",
        "SelectType": "select/cons_tres",
        "SLURM_VERSION": SLURM_VERSION,
    }
    call.say(f"Configuration data as of {listing.clock.show(listing.clock.now)}")
    call.say(*(f"{name:23} = {value}" for name, value in values.items()))


async def show_licences(call: Call, args: Arguments, text: str) -> None:
    cluster = call.service.cluster
    records = []
    for name, total in cluster.config.licenses.items():
        free = amount(cluster.hosts.timeline.free[cluster.hosts.licences[name]], MEMORY)
        if text.lower() in ("", name):
            counts = f"Total={total} Used={total - free} Free={max(0, free)} Reserved=0 Remote=no"
            records.append([f"LicenseName={name}", counts])
    if not records:
        call.say(f"License {text} not found" if text else "No licenses configured in Slurm.")
    await _print(call, args, records)


async def show_reservations(call: Call, args: Arguments, text: str) -> None:
    listing = Listing(call, call.service.cluster)
    found = [each for name, each in listing.cluster.reservations.items() if text in ("", name)]
    if not found:
        call.say(f"Reservation {text} not found" if text else "No reservations in the system")
    if text and not found:
        raise Failure
    await _print(call, args, (scontrol_reservations.record(listing, each) for each in found))


def _hosts(args: Arguments, text: str) -> list[str]:
    if hosts := hostlist.expand(text):
        return hosts
    raise args.command.error("host list is empty")


async def show_hostnames(call: Call, args: Arguments, text: str) -> None:
    own = call.environment.get("SLURM_JOB_NODELIST") or call.environment.get("SLURM_NODELIST", "")
    call.say(*_hosts(args, text or own))


async def show_hostlist(call: Call, args: Arguments, text: str) -> None:
    call.say(hostlist.compress(_hosts(args, text)))


async def show_sorted_hostlist(call: Call, args: Arguments, text: str) -> None:
    call.say(hostlist.compress_sorted(_hosts(args, text)))


ENTITIES: dict[str, Callable[[Call, Arguments, str], Awaitable[None]]] = {
    "assoc_mgr": show_assoc_mgr,
    "config": show_config,
    "hostnames": show_hostnames,
    "hostlist": show_hostlist,
    "hostlistsorted": show_sorted_hostlist,
    "jobs": show_jobs,
    "jobid": show_jobs,
    "licenses": show_licences,
    "nodes": show_nodes,
    "nodename": show_nodes,
    "partitions": show_queues,
    "partitionname": show_queues,
    "reservations": show_reservations,
    "reservationname": show_reservations,
    "steps": show_steps,
}
