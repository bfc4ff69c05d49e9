"""Looking users up without stalling the loop on a slow directory."""

import asyncio
import pwd
import time
from concurrent.futures import ThreadPoolExecutor

_DEADLINE_S, _FRESH_S = 2, 300

_lookups = ThreadPoolExecutor(4)
_known: dict[int, tuple[float, pwd.struct_passwd]] = {}


def nameless_account(uid: int, gid: int) -> pwd.struct_passwd:
    return pwd.struct_passwd((str(uid), "", uid, gid, "", "/", "/bin/sh"))


async def account_of(uid: int) -> pwd.struct_passwd:
    """The last answer stands while the directory is down; with none, the uid serves as the name."""
    at, account = _known.get(uid, (0.0, None))
    if account and time.monotonic() - at < _FRESH_S:
        return account
    lookup = asyncio.get_running_loop().run_in_executor(_lookups, pwd.getpwuid, uid)
    try:
        account = await asyncio.wait_for(lookup, _DEADLINE_S)
    except (KeyError, OverflowError, TimeoutError):
        if account is None:
            return nameless_account(uid, uid)
    _known[uid] = time.monotonic(), account
    return account


def known_names() -> dict[int, str]:
    return {uid: account.pw_name for uid, (_, account) in _known.items()}
