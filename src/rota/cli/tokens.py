"""Tokens for the web and REST: making and revoking them, and taking a request that bears one."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Mapping
from hashlib import sha256

from rota.cli.output import print_object
from rota.controller.call import Call, encode
from rota.controller.users import account_of
from rota.model.errors import Code, Refused
from rota.model.tokens import ApiToken
from rota.model.units import counted
from rota.slurm.command import Arguments, Command, Failure

_LIFETIME_S = 90 * 86400
_MOST_FOR_A_USER = 1000
_READ_ONLY = ("_view", "jobs", "events", "why", "report", "limits")
_LIST_QUEUES = ["queue", "--json", "--"]


def _digest(token: str) -> str:
    return sha256(encode(token)).hexdigest()


async def api_token(call: Call, args: Arguments) -> None:
    stored, now = await asyncio.to_thread(call.service.history.tokens), time.time()
    changes: dict[str, ApiToken | None] = {k: None for k, t in stored.items() if t.expires_at < now}
    own = [key for key, token in stored.items() if token.uid == call.uid and key not in changes]
    answer: dict[str, object]
    if "revoke" in args:
        changes |= dict.fromkeys(own)
        answer, text = {"revoked": len(own)}, f"Revoked {counted(len(own), 'token')}."
    elif len(own) >= _MOST_FOR_A_USER:
        raise Refused(f"you have {len(own)} tokens", "`rota token --api --revoke` ends them all")
    else:
        text, expires_at = f"rota_{secrets.token_hex(24)}", now + args.get("expires", _LIFETIME_S)
        changes[_digest(text)] = ApiToken(call.uid, call.gid, call.caller.may_be_admin, expires_at)
        answer = {"token": text, "expires_at": expires_at}
    await call.change(lambda cluster: cluster.output.changes.tokens.update(changes))
    if "json" in args:
        print_object(call, answer)
    else:
        call.say(text)


def with_token(commands: Callable[[], Mapping[str, Command]]) -> Command:
    """`_with_token TOKEN COMMAND...` runs the command as the token's user."""

    async def run(call: Call, args: Arguments) -> int:
        text, *argv = args.operands or [""]
        found = await asyncio.to_thread(call.service.history.tokens, _digest(text))
        token = found.get(_digest(text))
        if token is None or token.expires_at < time.time():
            raise Failure("the token is unknown, revoked or expired", status=os.EX_NOPERM)
        if not argv or (argv[0] not in _READ_ONLY and argv != _LIST_QUEUES):
            raise Refused("a token is only for reading", code=Code.DENIED)
        if argv[0] not in commands():
            raise Refused(f"there is no command {argv[0]!r}")
        # `caller` keeps the uid of the sender, which is usually a web server.
        may_be_admin = token.may_be_admin and call.caller.may_be_admin
        call.caller = call.caller._replace(may_be_admin=may_be_admin)
        call.uid, call.gid, call.account = token.uid, token.gid, await account_of(token.uid)
        call.argv = argv
        return await commands()[argv[0]].execute(call)

    return Command("_with_token", "", "", [], run)
