"""rota controller and rota agent: the daemons themselves."""

import asyncio
import gc
import logging
import os
import resource
import signal
from pathlib import Path

from msgspec.structs import replace

from rota.cli import shims
from rota.cli.daemons import Daemon
from rota.cli.home import (
    Settings,
    claim,
    open_to_users,
    read_membership,
    read_settings,
)
from rota.controller.call import Call
from rota.controller.configuration import read_config, store_of
from rota.controller.launch import COMMANDS_FOLDER
from rota.model.config import NAME
from rota.model.errors import Refused
from rota.model.membership import Membership, Role
from rota.model.node import Machine
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option
from rota.store.database import StoreError

_USUAL_OPEN_FILES = 1024
_MOST_CONTROLLERS = 1024  # in one home


def _begin(daemon: Daemon, is_shared: bool, most: int = 1) -> int:
    """Become the daemon, and return its number."""
    os.umask(0o077)
    gc.set_threshold(50_000)  # Little is garbage, and a long queue would be walked again and again.
    claim(daemon.home)
    number = daemon.become(most)
    shims.write_all(daemon.home / COMMANDS_FOLDER, daemon.home)
    if is_shared:
        open_to_users(daemon.home, daemon.folder)
    os.chdir("/")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.info("%s is starting", daemon)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    return number


def _stop_on_signal(stopping: asyncio.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    gc.freeze()  # What start-up made stays for good, so collections need not look at it.


def _allow_open_files(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))


async def controller(call: Call, args: Arguments) -> None:
    from rota.cli.commands import dispatch
    from rota.controller.daemon import serve
    from rota.controller.service import Service
    from rota.store.store import Store

    home = call.home
    if read_membership(home):
        raise Refused(f"{home} belongs to a host that has joined another's cluster")
    settings, location = read_settings(home), store_of(home)
    most = _MOST_CONTROLLERS if isinstance(location, str) else 1
    number = _begin(Daemon(home), settings.multi_user, most)
    _allow_open_files(2**16)
    if isinstance(location, str):
        from rota.cli.standby import Candidate

        service, public_address = await Candidate(home, location, number, settings).win()
    else:
        try:
            service = Service(home, Store(location), read_config(home), settings.multi_user)
        except StoreError as error:
            raise Refused(f"cannot open {location}: {error}") from None
        public_address = settings.listen or ""
    service.paused = "paused" in args
    _stop_on_signal(service.stopping)
    await serve(service, public_address, dispatch)


def _describe(
    daemon: Daemon, name: str, settings: Settings, membership: Membership | None
) -> Machine:
    from rota.agent import enforcement, gpus, hardware

    machine = replace(hardware.describe(name), home=os.fsencode(daemon.home))
    if membership and membership.role is not Role.COMPUTE:
        return replace(
            machine,
            cpus=0,
            memory_mb=0,
            only_uid=os.geteuid() or None if membership.multi_user else None,
        )
    memory = None if settings.nodes else daemon.folder / "gpus.json"
    machine = replace(
        machine,
        cpus=settings.cpus or machine.cpus,
        memory_mb=settings.memory_mb or machine.memory_mb,
        gpus=gpus.choose(settings.gpus, settings.gpu_ids, memory),
    )
    if not (membership or settings).multi_user:
        return machine
    if os.geteuid():
        return replace(machine, only_uid=os.geteuid())
    refuses_root = membership is not None and not membership.allows_root
    return replace(
        machine,
        has_tenants=True,
        refuses_root=refuses_root,
        enforces=tuple(enforcement.hierarchies()),
    )


async def agent(call: Call, args: Arguments) -> None:
    from rota.agent.daemon import Agent
    from rota.agent.uplink import Uplink

    home: Path = call.home
    settings, membership = read_settings(home), read_membership(home)
    name = membership.name if membership else args.get("name") or "".join(settings.node_names[:1])
    if not NAME.fullmatch(name):
        raise Refused(f"{name!r} is not a usable node name")
    daemon, is_shared = Daemon(home, name), (membership or settings).multi_user and not os.geteuid()
    _begin(daemon, is_shared)
    machine = _describe(daemon, name, settings, membership)
    # Only on a large or a login node: jobs start fastest when their limits are the same as ours.
    _allow_open_files(max(_USUAL_OPEN_FILES, 4 * int(machine.cpus)) if machine.cpus else 2**16)
    stopping = asyncio.Event()
    _stop_on_signal(stopping)
    has_standbys = not membership and isinstance(store_of(home), str)
    # On a controller's host, the first agent stands in for a controller that has gone.
    forwards = bool(membership) or (has_standbys and name in settings.node_names[:1])
    route = None if has_standbys else membership or home
    await Agent(machine, daemon.folder, Uplink(home, route, forwards, is_shared)).serve(stopping)


COMMANDS = [
    Command(
        "controller", "Run the controller in the foreground", "", [Option("--paused")], controller
    ),
    Command(
        "agent",
        "Run a node's agent in the foreground",
        "",
        [Option("--name=NODE", "the node's name, instead of the host's")],
        agent,
    ),
]
