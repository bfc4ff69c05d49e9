"""rota token and rota join."""

import os
import re
import socket
import sys
import time
from functools import partial
from pathlib import Path

from rota.agent.directory import Directory
from rota.cli import cluster, daemons
from rota.cli.home import exclusive, read_membership, write_membership
from rota.cli.output import JSON, print_object
from rota.cli.startup import bring_up
from rota.cli.tokens import api_token
from rota.client.home import short_hostname
from rota.controller.call import Call
from rota.controller.configuration import STORE
from rota.engine.membership import invite
from rota.model.address import join_address, split_address
from rota.model.errors import Refused
from rota.model.membership import Invitation, Role, Token, new_keys
from rota.model.units import parse_duration
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option, UsageError
from rota.wire.files import write_atomically

_LIFETIME_S = 3600
_KEY_FILE = "node.key"


async def token(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    if "api" in args:
        if for_hosts := args.keys() & {"admin", "login", "address"}:
            raise UsageError(f"--{min(for_hosts)} is for a host's token, and not for --api")
        return await api_token(call, args)
    if "revoke" in args:
        raise UsageError("--revoke goes with --api; `rota nodes remove` revokes a host")
    gate = call.service.agents.gate
    if gate is None:
        raise Refused(
            "the cluster is not listening for other hosts", "run `rota up --listen HOST:PORT`"
        )
    host, port = split_address(args.get("address", gate.address))
    address = join_address(socket.gethostname() if host in ("0.0.0.0", "::") else host, port)
    standbys = call.service.agents.controllers
    public, secret = new_keys()
    expires_at = time.time() + args.get("expires", _LIFETIME_S)
    role = Role.ADMIN if "admin" in args else Role.LOGIN if "login" in args else Role.COMPUTE
    await call.change(partial(invite, key=public, invitation=Invitation(role, expires_at)))
    text = str(Token(address, gate.public_key, secret, int(expires_at), standbys))
    if "json" in args:
        return print_object(call, {"token": text, "expires_at": expires_at})
    return call.say(text)


def _read_token(operands: list[str]) -> Token:
    if len(operands) > 1 or (not operands and sys.stdin.isatty()):
        raise UsageError("give one token, or a file that has it, or - for standard input")
    (text,) = operands or ["-"]
    if re.match(r"\s*rota\d-", text) and not os.path.exists(text[:200]):
        return Token.parse(text)
    try:
        with open(
            0 if text == "-" else text.removeprefix("@"), encoding="utf-8-sig", errors="replace"
        ) as file:
            return Token.parse(file.read(4096))
    except OSError as error:
        raise Refused(
            f"that is not a token, nor a file that can be read ({error.strerror})"
        ) from None


def _own_key(home: Path) -> str:
    """Made before it is enrolled, so that a join whose answer was lost can be repeated."""
    if not (home / _KEY_FILE).exists():
        write_atomically(home / _KEY_FILE, new_keys()[1].encode(), 0o600)
    return (home / _KEY_FILE).read_text()


async def join(call: Call, args: Arguments) -> None:
    from rota.agent import dial

    invitation = _read_token(args.operands)
    home = cluster.home_for(call, wants_system=not os.geteuid())
    with exclusive(home):
        if (home / STORE).exists() or daemons.Daemon(home).pid():
            raise Refused(f"{home} holds a cluster of its own", "set ROTA_HOME to another folder")
        before = read_membership(home)
        name = args.get("name") or (before.name if before else short_hostname())
        if before and (before.name != name or daemons.is_revoked(home, before.name)):
            (home / _KEY_FILE).unlink(missing_ok=True)  # A revoked key stays revoked.
        membership = dial.join(invitation, name, _own_key(home))
        membership.allows_root = "allow-root" in args
        daemons.stop(daemons.agents(home))
        write_membership(home, membership)
        Directory(invitation.standbys).write(home)
        cluster.announce(call, args, home, bring_up(home, cluster.settings_from(home, args)))


COMMANDS = [
    Command(
        "token",
        "Print a token with which other hosts can join, or one for the web",
        "",
        [
            Option(
                "--expires --ttl=TIME",
                "how long it is good for (1h; 90d with --api)",
                parse_duration,
            ),
            Option("--login", "for login nodes: they run no jobs, and take any user's commands"),
            Option("--admin", "the same, and administrators' commands too"),
            Option("--address=HOST:PORT", "where they should dial, if not the address listened on"),
            Option("--api", "for the dashboard, REST and metrics: it shows what you can see"),
            Option("--revoke", "with --api, end all of your tokens instead"),
            JSON,
        ],
        token,
        "Any number of hosts can use one token until it expires. Keep it secret meanwhile.",
    ),
    Command(
        "join",
        "Add this machine to a cluster",
        "TOKEN|FILE|-",
        [
            Option("--name=NODE", "its name, instead of the host's"),
            *cluster.SIZE_OPTIONS,
            Option("--allow-root", "run root's jobs, which a multi-user cluster's nodes refuse"),
            JSON,
        ],
        join,
        "A token on the command line can be seen by this machine's other users; a file cannot.\n"
        "From then on, `rota up`, `down` and `restart` manage this machine's agent.",
    ),
]
