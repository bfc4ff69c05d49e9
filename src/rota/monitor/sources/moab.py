"""A Moab cluster, read from the XML of `checkjob` and `checknode`."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from shlex import quote
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from rota.controller.call import printable
from rota.model.errors import Refused
from rota.model.usage import percent
from rota.monitor.rows import JobRow, NodeRow, Submission, unknown_job, unknown_node
from rota.monitor.sources.remote import Remote, Survey, count, epoch, number, seconds
from rota.monitor.sources.shell import Shell

SCRIPT_COMMAND = "cat /var/spool/torque/server_priv/jobs/{number}.*.SC"

_JOB, _NODES = "checkjob -v --xml", "checknode --xml ALL"
_WAITING = "Idle Starting Staging Deferred Hold BatchHold SystemHold UserHold NotQueued Blocked"
_STATES = {"Running": "RUNNING"} | dict.fromkeys(_WAITING.split(), "PENDING")
_NODE_STATES = {"Busy": "allocated", "Running": "mixed"}
_PLAIN_ID = re.compile(r"\w[\w.@+\[\]-]*", re.ASCII)
# Chained commands print a document each, and a login shell may print anything around them.
_DOCUMENT = re.compile(r"<Data\b(?:[^<>]*/>|.*?(?:</Data>|\Z))", re.DOTALL)
# Users choose names that XML forbids, and one of those must not hide the whole cluster.
_FORBIDDEN = re.compile(
    r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
    r"|&(?!(?:amp|lt|gt|quot|apos);)(?:#(x[0-9a-fA-F]{1,6}|[0-9]{1,7});)?"
)


class Moab(Remote):
    def __init__(self, shell: Shell, script_command: str = SCRIPT_COMMAND) -> None:
        super().__init__(shell)
        self._script_command = script_command

    async def fill(self, survey: Survey) -> None:
        jobs = await self._ask(f"{_JOB} ALL", "job")
        with survey.noting_failure():
            nodes = (_node(self.name, node) for node in await self._ask(_NODES, "node"))
            survey.nodes = {node["name"]: node for node in nodes}
        # An array's parent is no job. It names its children, which `ALL` leaves out.
        listed = {job.get("JobID") for job in jobs}
        children = [c for job in jobs for c in _children(job) if c.get("JobID") not in listed]
        jobs += [child for child in children if child.get("State") != "Running"]
        names = [c.attrib["JobID"] for c in children if c.get("State") == "Running"]
        if chain := "".join(f"{_JOB} {quote(name)}; " for name in names if name[:1].isalnum()):
            with survey.noting_failure():
                # A child may have ended meanwhile, which is no failure.
                jobs += await self._ask(f"{chain}echo '<Data/>'", "job")
        for job in jobs:
            job_id = job.get("JobID")
            if job_id and job.get("State") in _STATES and job.find("ArrayInfo") is None:
                survey.jobs[job_id] = _job(self.name, job, survey.nodes)
                survey.submissions[job_id] = Submission(
                    directory=job.get("IWD"),
                    submit_arguments=job.get("SubmitArgs"),
                    interactive="INTERACTIVE" in job.get("Flags", "").split(","),
                )

    async def script(self, job_id: str) -> bytes:
        # The command may pass it through a second shell, where quotes would not hold.
        if not _PLAIN_ID.fullmatch(job_id):
            raise Refused("its id is not one that can go in a command")
        command = self._script_command.replace("{number}", re.split(r"[.\[]", job_id)[0])
        return await self.shell.run(command.replace("{id}", quote(job_id)))

    async def _ask(self, command: str, tag: str) -> list[Element]:
        output = await self.shell.run(command)
        try:
            return await asyncio.to_thread(elements, output, tag)
        except ParseError as error:
            raise self.shell.failure(command, f"printed XML that cannot be read: {error}") from None


def elements(output: bytes, tag: str) -> list[Element]:
    text = output.decode(errors="backslashreplace")
    documents = [fromstring(_FORBIDDEN.sub(_spelled, found)) for found in _DOCUMENT.findall(text)]
    if text.strip() and not documents:
        raise ParseError(f"there is no <Data> in {text.strip()[:100]!r}")
    return [element for document in documents for element in document.iter(tag)]


def _spelled(match: re.Match[str]) -> str:
    if match[0] == "&":
        return "&amp;"
    code = int(match[1].lstrip("x"), 16 if "x" in match[1] else 10) if match[1] else ord(match[0])
    if code in (9, 10, 13) or 0x20 <= code < 0xD800 or 0xFFFF < code <= 0x10FFFF:
        return match[0]
    return printable(chr(code)) if code < 0xFFFE else "\ufffd"


def _children(parent: Element) -> Iterator[Element]:
    """What is known of them without asking."""
    shared = "User", "JobName", "Class", "SubmissionTime", "IWD", "SubmitArgs"
    inherited = {key: parent.attrib[key] for key in shared if key in parent.attrib}
    for child in parent.iterfind("ArrayInfo/child"):
        yield Element("job", inherited, JobID=child.get("Name", ""), State=child.get("State", ""))


def _job(cluster: str, job: Element, nodes: Mapping[str, NodeRow]) -> JobRow:
    state, requests = job.attrib["State"], job.findall("req")
    needs = [_processors(request, nodes) for request in requests] or [count(job.get("ReqProcs"))]
    cpus = sum(filter(None, needs)) if all(needs) else None
    elapsed_s, limit_s = seconds(job.get("AWDuration")), seconds(job.get("ReqAWDuration"))
    hosts = [host for request in requests for host in _hosts(request)]
    row: JobRow = {
        **unknown_job(cluster, job.attrib["JobID"], _STATES[state]),
        "user": job.get("User"),
        "name": job.get("JobName"),
        "queue": job.get("Class"),
        "nodes": list(dict.fromkeys(hosts or job.get("MasterHost", "").split())),
        "cpus": cpus,
        "submit_time": epoch(job.get("SubmissionTime")),
    }
    if state != "Running":
        held = f"{job.get('Hold')}Hold" if job.get("Hold") else ""
        row["reason"] = held or job.get("BlockReason") or state
        return row
    return {
        **row,
        "start_time": epoch(job.get("StartTime")),
        "elapsed_s": elapsed_s,
        "remaining_s": limit_s - (elapsed_s or 0) if limit_s else None,
        # Not StatPSDed, which jobs of whole nodes lack.
        "cpu_efficiency": percent(number(job.get("StatPSUtl")), (cpus or 0) * (elapsed_s or 0)),
    }


def _hosts(request: Element) -> list[str]:
    entries = filter(None, request.get("AllocNodeList", "").split(","))
    return list(dict.fromkeys(entry.partition(":")[0].strip() for entry in entries))


def _processors(request: Element, nodes: Mapping[str, NodeRow]) -> float | None:
    each = request.get("ReqProcPerTask", "1")
    if each.rstrip("*") == "-1":  # every processor of each node
        sizes = [nodes[host]["cpus"] if host in nodes else None for host in _hosts(request)]
        return sum(filter(None, sizes)) if all(sizes) else None
    return (count(request.get("TCReqMin")) or 0) * (count(each) or 0)


def _node(cluster: str, node: Element) -> NodeRow:
    state, cpus, free = (
        node.get("NODESTATE", ""),
        count(node.get("RCPROC")),
        count(node.get("RAPROC")),
    )
    is_in_use = state not in ("Down", "Drained") and cpus is not None and free is not None
    return {
        **unknown_node(cluster, node.get("NODEID", "")),
        "state": _NODE_STATES.get(state, state.lower()) or None,
        "cpus": cpus,
        "booked_cpus": max(0, (cpus or 0) - (free or 0)) if is_in_use else None,
        "load": None if state == "Down" else number(node.get("LOAD")),  # Moab keeps the last one.
        "memory_bytes": count(node.get("RCMEM"), 2**20),
    }
