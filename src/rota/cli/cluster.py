"""rota up, down, restart and status."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rota.cli import boot, daemons, shims
from rota.cli.daemons import ROTA, Daemon, ask_controller
from rota.cli.home import (
    STORE,
    Settings,
    exclusive,
    read_settings,
    release,
    write_settings,
)
from rota.cli.output import JSON, print_object
from rota.client.home import SOCKET
from rota.controller.call import Call
from rota.controller.configuration import read_config
from rota.controller.launch import COMMANDS_FOLDER
from rota.model.errors import Refused
from rota.model.hostlist import natural_order
from rota.model.indexes import Indexes
from rota.model.units import counted, format_memory, parse_memory
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option
from rota.slurm.values import natural, positive

_START_S = 60
_MOST = {"nodes": 256, "cpus": 2**16, "gpus": 1024}
_FLAGS = {
    "nodes": "nodes",
    "cpus": "cpus",
    "mem": "memory_mb",
    "gpus": "gpus",
    "gpu-ids": "gpu_ids",
}


def _start(home: Path, nodes: list[str], paused: bool = False) -> dict[str, Any]:
    """Start what is not running, and wait until these nodes have reported."""
    wanted = [Daemon(home), *(Daemon(home, name) for name in nodes)]
    started: dict[Daemon, subprocess.Popen[bytes]] = {}
    deadline = time.monotonic() + _START_S + len(nodes)
    while time.monotonic() < deadline:
        # Each time round, since a daemon that was just killed may still have held its lock.
        for daemon in wanted:
            if daemon not in started and not daemon.pid():
                started[daemon] = daemon.start(paused)
            elif daemon in started and started[daemon].poll() is not None:
                daemons.stop(list(started))
                raise Refused(f"{daemon} did not start: {daemon.last_words()}")
        with suppress(ConnectionError, FileNotFoundError):
            status: dict[str, Any] = json.loads(ask_controller(home, "_describe"))
            known = status["nodes"]
            if all(known.get(d.node, {}).get("pid", 0) == (d.pid() or -1) for d in wanted[1:]):
                return status
        time.sleep(0.02)
    raise Refused("the cluster did not come up in time", f"see the logs in {home / 'logs'}")


def _bring_up(home: Path, settings: Settings) -> dict[str, Any]:
    read_config(home)
    shims.write_all(home / COMMANDS_FOLDER, home)
    before, names = read_settings(home), settings.node_names
    others = [agent for agent in daemons.agents(home) if agent.node not in names]
    if others:
        # Their agents may have results to hand in before they can go.
        _start(home, [agent.node for agent in others if agent.node], paused=True)
        try:
            ask_controller(home, "_keep-only", *names)
        except Refused:
            ask_controller(home, "_resume")
            raise
        daemons.stop(others)
        for agent in others:
            shutil.rmtree(agent.folder)
    if settings != before:
        daemons.stop(daemons.agents(home))
        write_settings(home, settings)
    try:
        status = _start(home, names)
    except Refused:
        write_settings(home, before)
        raise
    ask_controller(home, "_resume")
    return status


def _settings(home: Path, args: Arguments) -> Settings:
    for flag, most in _MOST.items():
        if args.get(flag, 0) > most:
            raise Refused(f"--{flag} {args[flag]} is over the limit of {most}")
    settings = Settings() if "reset" in args else read_settings(home)
    return replace(settings, **{name: args[flag] for flag, name in _FLAGS.items() if flag in args})


def _processes(home: Path) -> dict[str, Any]:
    pid, agents = Daemon(home).pid(), daemons.agents(home)
    agents.sort(key=lambda agent: natural_order(agent.node or ""))
    alive = [{"node": agent.node, "pid": own} for agent in agents if (own := agent.pid())]
    return {"home": str(home), "controller": {"pid": pid} if pid else None, "agents": alive}


def _summary(status: dict[str, Any]) -> str:
    nodes = status["nodes"].values()
    cpus, memory_mb, gpus = (
        sum(node[key] for node in nodes) for key in ("cpus", "memory_mb", "gpus")
    )
    memory = format_memory(memory_mb) if memory_mb < 1024 else f"{memory_mb / 1024:.0f}G"
    sizes = counted(len(nodes), "node"), counted(cpus, "CPU"), f"{memory} of memory"
    return ", ".join([*sizes, counted(gpus, "GPU")])


def _announce(call: Call, args: Arguments, status: dict[str, Any]) -> None:
    if "json" in args:
        print_object(call, _processes(call.home))
    else:
        call.say(f"Rota is up in {call.home}: {_summary(status)}.")
    call.warn(
        *(
            f"rota: node {name} takes no work: {n['fault']}"
            for name, n in status["nodes"].items()
            if n["fault"]
        )
    )
    if advice := boot.logout_advice():
        call.warn(f"rota: {advice}")


async def up(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    with exclusive(call.home):
        _announce(call, args, _bring_up(call.home, _settings(call.home, args)))
    if "at-boot" in args:
        home = call.home
        call.warn(
            f"rota: {boot.enable(home, [*ROTA, 'up']) if args['at-boot'] else boot.disable(home)}"
        )


async def restart(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    home = call.home
    with exclusive(home):
        read_config(home)  # A bad file must not cost us a working controller.
        daemons.stop([Daemon(home), *daemons.agents(home)])
        _announce(call, args, _bring_up(home, read_settings(home)))


async def down(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    home, pending = call.home, 0
    was_up = os.path.lexists(home / SOCKET)
    if was_up or (home / STORE).exists():
        with exclusive(home):
            if os.path.lexists(home / SOCKET):
                # After a crash, only the daemons can tell whether jobs are still running.
                names = [agent.node for agent in daemons.agents(home) if agent.node]
                status = _start(home, names, paused=True)
                ask_controller(home, "_quiesce", *["--cancel"] * ("cancel" in args), timeout_s=None)
                pending = status["pending"]
            daemons.stop(daemons.agents(home))
            daemons.stop([Daemon(home)])
            (home / SOCKET).unlink(missing_ok=True)
            release(home)
    if "json" in args:
        print_object(call, _processes(home))
    else:
        kept = f" The queue is kept: {counted(pending, 'job')} will go on at `rota up`." * bool(
            pending
        )
        call.say(f"Rota is down.{kept}" if was_up else "Rota was not running.")


async def status(call: Call, args: Arguments) -> int:
    args.refuse_operands()
    home = call.home
    try:
        processes = _processes(home)
    except PermissionError:
        raise Refused(f"the cluster in {home} belongs to another user") from None
    controller = processes["controller"]
    if "json" in args:
        print_object(call, processes)
    elif controller:
        call.say(f"Cluster     {home}", f"Controller  pid {controller['pid']}")
        call.say(
            *(
                f"Agent       pid {agent['pid']}, node {agent['node']}"
                for agent in processes["agents"]
            )
        )
        with suppress(OSError):
            found = json.loads(ask_controller(home, "_describe", timeout_s=5))
            absent = [name for name, node in found["nodes"].items() if not node["pid"]]
            call.say(*(f"Agent       none for node {name}; `rota up` starts it" for name in absent))
            call.say(f"Resources   {_summary(found)}")
            call.say(f"Jobs        {found['running']} running, {found['pending']} pending")
    if not controller:
        raise Refused(f"the cluster in {home} is not running", "`rota up` starts it")
    return 0


def _memory(text: str) -> int:
    if not (megabytes := parse_memory(text)):
        raise Refused("a node needs some memory")
    return megabytes


COMMANDS = [
    Command(
        "up",
        "Start the cluster, or whatever part of it is not running",
        "",
        [
            Option("--cpus=N", "CPUs on each node, instead of what the machine has", positive),
            Option("--mem=SIZE", "memory on each node", _memory),
            Option(
                "--gpus=N", "GPUs on each node; any that the machine lacks are made up", natural
            ),
            Option(
                "--gpu-ids=LIST",
                "use only these GPUs: 0,2-3",
                lambda text: tuple(Indexes.parse(text))[:1024],
            ),
            Option("--nodes=N", "a test cluster of nodes n1 to nN, all on this machine", positive),
            Option("--reset", "forget the flags of earlier runs"),
            Option("--at-boot", "also start it whenever the machine boots"),
            Option("--no-at-boot", "stop doing so", sets=("at-boot", False)),
            JSON,
        ],
        up,
        "Flags are remembered. The cluster is in ROTA_HOME, by default under ~/.local/state/rota.",
    ),
    Command(
        "down",
        "Stop the cluster; waiting jobs are kept",
        "",
        [Option("--cancel", "cancel running jobs instead of refusing"), JSON],
        down,
    ),
    Command(
        "restart",
        "Restart the daemons, as after an upgrade; jobs keep running",
        "",
        [JSON],
        restart,
    ),
    Command("status", "Show the daemons and what the cluster has", "", [JSON], status),
]
