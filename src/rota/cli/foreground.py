"""rota controller and rota agent: the daemons themselves."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sqlite3

from rota.cli.daemons import Daemon
from rota.cli.home import AGENTS_SOCKET, STORE, claim, read_settings
from rota.controller.call import Call
from rota.controller.configuration import read_config
from rota.model.config import NAME
from rota.model.errors import Refused
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option
from rota.wire.sockets import Address

_USUAL_OPEN_FILES = 1024


def _begin(daemon: Daemon) -> str:
    """Become the daemon, and return the address at which agents meet the controller."""
    os.umask(0o077)
    claim(daemon.home)
    daemon.become()
    os.chdir("/")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.info("%s is starting", daemon)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    return f"ipc://{Address(str(daemon.home), AGENTS_SOCKET).path}"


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

    home = call.home
    address = _begin(Daemon(home))
    _allow_open_files(2**16)
    try:
        service = Service(home, home / STORE, read_config(home), paused="paused" in args)
    except sqlite3.Error as error:
        raise Refused(f"cannot open {home / STORE}: {error}") from None
    _stop_on_signal(service.stopping)
    await serve(service, address, dispatch)


async def agent(call: Call, args: Arguments) -> None:
    from rota.agent import gpus, hardware
    from rota.agent.daemon import Agent

    settings = read_settings(call.home)
    name = args.get("name") or settings.node_names[0]
    if not NAME.fullmatch(name):
        raise Refused(f"{name!r} is not a usable node name")
    daemon = Daemon(call.home, name)
    address = _begin(daemon)
    devices = gpus.choose(settings.gpus, settings.gpu_ids, made_up=settings.nodes is not None)
    machine = hardware.describe(name, settings.cpus, settings.memory_mb, devices)
    # Only on a large node: jobs start fastest when their limits are the same as ours.
    _allow_open_files(max(_USUAL_OPEN_FILES, 4 * machine.cpus))
    stopping = asyncio.Event()
    _stop_on_signal(stopping)
    await Agent(machine, daemon.folder / "spool").serve(address, stopping)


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
