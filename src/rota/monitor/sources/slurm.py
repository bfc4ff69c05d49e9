"""A Slurm cluster, read from `squeue`, `sinfo`, `sstat` and `sacct`."""

import re
import secrets
from collections import defaultdict
from contextlib import suppress

from rota.model import hostlist
from rota.model.errors import Refused
from rota.model.usage import percent
from rota.monitor.rows import JobRow, NodeRow, Submission, unknown_job, unknown_node
from rota.monitor.sources.remote import Remote, Survey, count, epoch, number, seconds

Fields = dict[str, str]

_JOB_FIELDS = """
    JobID JobArrayID UserName Name Partition State Reason NodeList NumCPUs NumNodes tres-alloc
    tres-per-node SubmitTime StartTime TimeUsed TimeLimit BatchFlag WorkDir Command
"""
_NODE_FIELDS = "NodeList StateLong Reason CPUsState CPUsLoad Memory AllocMem"
_IDS_PER_COMMAND = 5000
_STEP = re.compile(r"^([0-9]+)\.(\w+)\|(.*)$", re.MULTILINE)


class Slurm(Remote):
    async def fill(self, survey: Survey) -> None:
        running = {}  # by the number that sstat knows it by
        for fields in await self._table("squeue -ah -t R,PD", _JOB_FIELDS):
            job = _job(self.name, fields)
            survey.jobs[job["id"]] = job
            survey.submissions[job["id"]] = Submission(
                directory=fields["WorkDir"],
                submit_arguments=None if fields["Command"] == "(null)" else fields["Command"],
                interactive=fields["BatchFlag"] == "0",
            )
            if job["state"] == "RUNNING" and re.fullmatch("[0-9]+", fields["JobID"]):
                running[fields["JobID"]] = job
        with survey.noting_failure():
            nodes = (_node(self.name, f) for f in await self._table("sinfo -aNh", _NODE_FIELDS))
            survey.nodes = {node["name"]: node for node in nodes}
        if running:
            await self._measure(running)

    async def _table(self, program: str, names: str) -> list[Fields]:
        # Users put bars and line breaks in names, but cannot guess this.
        end, keys = f"@{secrets.token_hex(4)}", names.split()
        columns = ",".join(f"{key}:{end}" for key in keys)
        output = await self.shell.run(f"env SLURM_TIME_FORMAT=%s {program} -O {columns}")
        cells = output.decode(errors="backslashreplace").split(end)
        cells[:: len(keys)] = [cell.rpartition("\n")[2] for cell in cells[:: len(keys)]]
        return [
            dict(zip(keys, row, strict=True))
            for row in zip(*[iter(cells)] * len(keys), strict=False)
        ]

    async def _measure(self, jobs: dict[str, JobRow]) -> None:
        """sstat has the running steps, and sacct, where there is accounting, the finished ones."""
        ids, command = list(jobs), ""
        for at in range(0, len(ids), _IDS_PER_COMMAND):
            some = ",".join(ids[at : at + _IDS_PER_COMMAND])
            command += f"sacct -nP -o JobIDRaw,TotalCPU -j {some}; "
            command += f"sstat -anP --noconvert -o JobID,TRESUsageInTot -j {some}; "
        steps: defaultdict[str, dict[str, str]] = defaultdict(dict)
        output = await self.shell.run(command + "true")
        for job_id, step, use in _STEP.findall(output.decode(errors="replace")):
            steps[job_id][step] = use
        for job_id in steps.keys() & jobs.keys():
            _add_up(jobs[job_id], steps[job_id])

    async def submission(self, job_id: str, listed: Submission) -> Submission:
        with suppress(Refused):  # Only accounting has the whole line.
            line = await self.shell.run(f"sacct -nPX -o SubmitLine -j {_plain(job_id)}")
            if text := line.decode(errors="backslashreplace").strip():
                return {**listed, "submit_arguments": text}
        return listed

    async def script(self, job_id: str) -> bytes:
        return await self.shell.run(f"scontrol write batch_script {_plain(job_id)} -")


def _plain(job_id: str) -> str:
    """Without the range of an array's waiting tasks."""
    if match := re.match("[0-9]+(?:_[0-9]+)?", job_id):
        return match[0]
    raise Refused("its id is not one that can go in a command")


def _add_up(job: JobRow, steps: dict[str, str]) -> None:
    # sstat answers only for one's own jobs, and has nothing where Slurm gathers nothing.
    live = [dict(re.findall(r"([\w/]+)=([^,]*)", use)) for use in steps.values() if "=" in use]
    times = [seconds(use.get("cpu")) for use in live]
    numbers = [int(step) for step in steps if step.isdecimal()]
    if live and None not in times and max(numbers, default=-1) < len(numbers):
        times += [seconds(use) for use in steps.values() if "=" not in use]
        reserved_s = (job["cpus"] or 0) * (job["elapsed_s"] or 0)
        job["cpu_efficiency"] = percent(sum(filter(None, times)), reserved_s)
    sizes = [re.fullmatch(r"([0-9.]+)([KMGT]?)", use.get("mem", "")) for use in live]
    if live and all(sizes):
        amounts = (count(s[1], 1024 ** " KMGT".index(s[2] or " ")) for s in sizes if s)
        job["memory_used_bytes"] = sum(filter(None, amounts))


def _job(cluster: str, fields: Fields) -> JobRow:
    row: JobRow = {
        **unknown_job(cluster, fields["JobArrayID"], fields["State"]),
        "user": fields["UserName"],
        "name": fields["Name"],
        "queue": fields["Partition"],
        "cpus": count(fields["NumCPUs"]) or None,
        "gpus": _gpus(fields),
        "submit_time": epoch(fields["SubmitTime"]),
    }
    if row["state"] != "RUNNING":
        return {**row, "reason": fields["Reason"], "start_estimate": epoch(fields["StartTime"])}
    elapsed_s, limit_s = seconds(fields["TimeUsed"]), seconds(fields["TimeLimit"])
    with suppress(Refused):
        row["nodes"] = hostlist.expand(fields["NodeList"])
    return {
        **row,
        "start_time": epoch(fields["StartTime"]),
        "elapsed_s": elapsed_s,
        "remaining_s": limit_s - (elapsed_s or 0) if limit_s else None,
    }


def _gpus(fields: Fields) -> int:
    """The first field has them only where the site keeps accounts of GPUs."""
    if booked := re.search(r"gres/gpu=([0-9]{1,9})", fields["tres-alloc"]):
        return int(booked[1])
    each = re.search(r"gpu[^,]*?(?:[:=]([0-9]{1,9}))?(?:,|$)", fields["tres-per-node"])
    return int(each[1] or 1) * (count(fields["NumNodes"]) or 1) if each else 0


def _node(cluster: str, fields: Fields) -> NodeRow:
    counts = fields["CPUsState"].split("/")  # allocated, idle, other and all
    is_heard = not fields["StateLong"].endswith("*") and not fields["StateLong"].startswith("down")
    return {
        **unknown_node(cluster, fields["NodeList"]),
        "state": fields["StateLong"],
        "reason": None if fields["Reason"] == "none" else fields["Reason"],
        "cpus": count(counts[-1]),
        "booked_cpus": count(counts[0]),
        "load": number(fields["CPUsLoad"]) if is_heard else None,
        "memory_bytes": count(fields["Memory"], 2**20),
        "booked_memory_bytes": count(fields["AllocMem"], 2**20),
    }
