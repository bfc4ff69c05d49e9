"""Bringing this machine's daemons up, and down again."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rota.cli import daemons
from rota.cli.daemons import Daemon, Status, ask_controller
from rota.cli.home import Settings, read_membership, read_settings, write_settings
from rota.client.home import place_of
from rota.controller.configuration import store_of
from rota.model.chore import ChoreKind
from rota.model.errors import Refused
from rota.model.membership import STATE_FILE
from rota.store.survey import survey
from rota.wire import spool

_START_S = 60
_ADMISSION_S = 20


def _start(
    wanted: list[Daemon], is_ready: Callable[[], Status | None], wait_s: float, paused: bool = False
) -> Status | None:
    started: dict[Daemon, subprocess.Popen[bytes]] = {}
    deadline = time.monotonic() + wait_s
    while time.monotonic() < deadline:
        # Each time round, since a daemon that was just killed may still have held its lock.
        for daemon in wanted:
            if daemon not in started and not daemon.pid():
                started[daemon] = daemon.start(paused)
            elif daemon in started and started[daemon].poll() is not None:
                daemons.stop(list(started))
                raise Refused(f"{daemon} did not start: {daemon.last_words()}")
        with suppress(ConnectionError, FileNotFoundError):
            if status := is_ready():
                return status
        time.sleep(0.02)
    return None


def _start_cluster(home: Path, nodes: list[str], paused: bool = False) -> Status:
    """Start what is not running, and wait until these nodes have reported."""
    agents = [Daemon(home, name) for name in nodes]

    def is_ready() -> Status | None:
        status = daemons.describe(home)
        heard = {(name, node["pid"]) for name, node in status["nodes"].items()}
        heard |= {(name, int(pid)) for pid, name in status["forwarders"].items()}
        # An agent may answer for a leader elsewhere before our own controller has started.
        is_whole = Daemon(home).pid() and all((a.node, a.pid() or -1) in heard for a in agents)
        return status if is_whole else None

    if status := _start([Daemon(home), *agents], is_ready, _START_S + len(nodes), paused):
        return status
    raise Refused("the cluster did not come up in time", f"see the logs in {home / 'logs'}")


def _start_member(home: Path, name: str, address: str) -> Status:
    agent = Daemon(home, name)

    def is_ready() -> Status | None:
        state, pid = (agent.folder / STATE_FILE).read_text(), agent.pid()
        if state == f"refused {pid}":
            problem = f"the controller at {address} does not know this node's key"
            raise Refused(problem, "if it was removed, `rota join` with a new token adds it again")
        return {"member": name, "address": address} if state == f"admitted {pid}" else None

    if daemons.is_revoked(home, name):
        raise Refused(
            f"{name} was removed from its cluster", "`rota join` with a new token adds it again"
        )
    if status := _start([agent], is_ready, _ADMISSION_S):
        return status
    problem = f"the agent is running, but the controller at {address} has not admitted it"
    raise Refused(problem, "it will keep trying; check that the controller is up")


def check_settings(home: Path) -> None:
    """Refuse a bad rota.toml, and a database for which a controller would wait for ever."""
    survey(store_of(home))


def bring_up(home: Path, settings: Settings) -> Status:
    before, membership = read_settings(home), read_membership(home)
    if membership is None:
        check_settings(home)
        _retire_nodes(home, settings.node_names)
        # A node of this machine that was removed comes back as a new one.
        daemons.stop([a for a in daemons.agents(home) if daemons.is_revoked(home, a.node or "")])
    if settings != before:
        changes_controller = (settings.listen, settings.multi_user) != (
            before.listen,
            before.multi_user,
        )
        daemons.stop(daemons.agents(home) + [Daemon(home)] * changes_controller)
        write_settings(home, settings)
    try:
        if membership:
            return _start_member(home, membership.name, membership.address)
        _start_cluster(home, settings.node_names)
    except Refused:
        write_settings(home, before)
        raise
    ask_controller(home, "_resume")
    return daemons.describe(home)


def _retire_nodes(home: Path, keep: list[str]) -> None:
    others = [agent for agent in daemons.agents(home) if agent.node not in keep]
    names = [agent.node for agent in others if agent.node]
    if not others:
        return
    _start_cluster(home, names, paused=True)  # They may have results to hand in before they go.
    try:
        ask_controller(home, "nodes", "remove", ",".join(names))
    except Refused:
        ask_controller(home, "_resume")
        raise
    daemons.stop(others)
    for agent in others:
        shutil.rmtree(agent.folder)


def wind_down(home: Path, cancels: bool) -> int:
    """Make sure that no job is running here, and return how many wait."""
    if membership := read_membership(home):
        _require_idle(Daemon(home, membership.name))
        return 0
    try:
        goes_on = any(seat.place != place_of(home) for seat in survey(store_of(home)).live)
    except Refused:  # Without its database, only the nodes can tell what runs.
        for agent in daemons.agents(home):
            _require_idle(agent)
        return 0
    # After a crash, only the daemons can tell whether jobs are still running.
    names = [
        agent.node
        for agent in daemons.agents(home)
        if agent.node and not daemons.is_revoked(home, agent.node)
    ]
    status = _start_cluster(home, names, paused=not goes_on)
    own = [
        a.node for a in daemons.agents(home) if a.node and str(a.pid()) not in status["forwarders"]
    ]
    flags = ["--cancel"] * cancels + ["--only", *own] * goes_on
    ask_controller(home, "_quiesce", *flags, timeout_s=None)
    return 0 if goes_on else int(status["pending"])


def _require_idle(agent: Daemon) -> None:
    folders = (agent.folder / "spool").glob("*")
    records = filter(None, (spool.read_record(os.fspath(folder)) for folder in folders))
    steps = (r["step"] for r in records if "exit" not in r and r["boot"] == spool.boot_id())
    # The site's own commands go on without the agent, and hand in their results when it is back.
    if jobs := sorted({job for job, _, number in steps if number not in tuple(ChoreKind)}):
        hint = f"drain {agent.node} and wait, or cancel them, from the controller"
        raise Refused(f"jobs are still running here ({', '.join(map(str, jobs[:5]))})", hint)
