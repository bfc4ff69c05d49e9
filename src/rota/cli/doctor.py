"""rota doctor: the usual faults in a cluster's set-up."""

import asyncio
import pwd
import time
from collections import defaultdict
from collections.abc import Iterator

from rota import __version__
from rota.agent.enforcement import CONTROLLERS
from rota.cli.output import JSON, print_json
from rota.controller import users
from rota.controller.call import Call
from rota.controller.service import Service
from rota.controller.tunnels import FORWARDER
from rota.model import hostlist
from rota.model.messages import VERSION, Examine
from rota.model.units import counted
from rota.slurm.command import Arguments, Command
from rota.wire.relay import Field

_ANSWER_S = 10
_MAX_SKEW_S = 2
_USERS_COMPARED = 200
_FIRST_ORDINARY_UID = 1000

Finding = tuple[str, str, str]  # the node, the check, and what is wrong


def _users() -> dict[int, str]:
    ordinary = {p.pw_uid: p.pw_name for p in pwd.getpwall() if p.pw_uid >= _FIRST_ORDINARY_UID}
    return dict(list((users.known_names() | ordinary).items())[:_USERS_COMPARED])


async def _examine(service: Service, node: str, names: dict[int, str]) -> list[Finding]:
    waiter = service.agents.examinations.setdefault(
        node, asyncio.get_running_loop().create_future()
    )
    asked_at = time.time()
    service.agents.send(node, [Examine(list(names))])
    await asyncio.wait([waiter], timeout=_ANSWER_S)
    if not waiter.done():
        service.agents.examinations.pop(node, None)
        return [(node, "connection", "its agent does not answer")]
    answer, findings = waiter.result(), []
    # Its clock was read at some moment between the question and the answer.
    skew_s = answer.time - min(max(answer.time, asked_at), time.time())
    if abs(skew_s) > _MAX_SKEW_S:
        words = f"its clock is {abs(skew_s):.0f} s {'ahead' if skew_s > 0 else 'behind'}"
        findings.append(
            (node, "clock", f"{words}, which shifts time limits; run NTP on every host")
        )
    for uid, name in names.items():
        if (there := answer.names.get(uid)) != name:
            problem = f"uid {uid} is {name} on the controller, but {there or 'unknown'} there"
            findings.append((node, "uids", f"{problem}; users need the same uid everywhere"))
    return findings


def _inspect(call: Call) -> Iterator[Finding]:
    service = call.service
    installed = call.fields.get(Field.RELEASE, b"").decode(errors="replace")
    if installed != __version__:
        yield (
            "controller",
            "version",
            f"it runs Rota {__version__}, but this command is {installed}",
        )
    for node, version in service.agents.other_versions.items():
        yield (
            node,
            "version",
            f"it speaks version {version} of the protocol, not {VERSION}; upgrade",
        )
    for name, peer in service.agents.peers.items():
        machine = peer.machine
        if machine.version != __version__:
            yield (
                name,
                "version",
                f"it runs Rota {machine.version}, but the controller {__version__}",
            )
        missing = [controller for controller in CONTROLLERS if controller not in machine.enforces]
        if service.multi_user and machine.cpus and missing:
            yield (
                name,
                "cgroups",
                f"it has no cgroup control of {', '.join(missing)}, so jobs are not held to those",
            )
    for job_id in sorted(service.store.damaged) if call.is_admin else ():
        yield "controller", "store", f"the record of job {job_id} is damaged, and was set aside"
    if service.kubernetes and service.kubernetes.problem:
        yield "kubernetes", "connection", service.kubernetes.problem
    for name, host in service.cluster.hosts.named.items():
        if not host.online and not host.node.machine.runs_pods:
            yield name, "connection", "its agent is not connected; run `rota up` there"
        elif host.health.fault:
            yield name, "health", host.health.fault


async def doctor(call: Call, args: Arguments) -> int:
    args.refuse_operands()
    service = call.service
    names = await asyncio.to_thread(_users) if service.multi_user else {}
    examined = await asyncio.gather(
        *(
            _examine(service, node, names)
            for node in list(service.agents.peers)
            if FORWARDER not in node
        )
    )
    findings = [*_inspect(call), *(finding for some in examined for finding in some)]
    if "json" in args:
        await print_json(
            call, (dict(zip(("node", "check", "problem"), f, strict=True)) for f in findings)
        )
    elif findings:
        alike = defaultdict(list)
        for node, check, problem in sorted(findings, key=lambda f: hostlist.natural_order(f[0])):
            alike[check, problem].append(node)
        call.say(
            *(f"{hostlist.compress(nodes)}: {problem}." for (_, problem), nodes in alike.items())
        )
    else:
        checks = "clocks, versions" + ", uids and cgroups" * service.multi_user
        call.say(f"No faults found in the {checks} of {counted(len(examined), 'connected host')}.")
    return int(bool(findings))


DOCTOR = Command(
    "doctor",
    "Look for clock skew, differing uids, missing cgroups and mixed versions",
    "",
    [JSON],
    doctor,
)
