"""rota import-slurm."""

import errno
import os
import shlex
from contextlib import suppress
from functools import partial

from rota.cli.cluster import home_for
from rota.cli.output import JSON, print_object
from rota.controller.call import Call, Unreachable
from rota.controller.configuration import CONFIG
from rota.importer import omissions
from rota.importer.omissions import Weight
from rota.importer.site import Site, import_site
from rota.model.errors import Refused
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option, UsageError
from rota.slurm.values import positive
from rota.wire.files import write_atomically

_ACCOUNTS = "accounts.sacctmgr"


async def _read(call: Call, path: str) -> bytes:
    try:
        return await call.read_file(path)
    except OSError as error:  # Only its words come from the caller's side.
        is_missing = error.strerror == os.strerror(errno.ENOENT)
        raise OSError(errno.ENOENT if is_missing else errno.EIO, error.strerror, path) from None


def _write(call: Call, args: Arguments, site: Site) -> list[str]:
    """What to say of it."""
    home = home_for(call, wants_system=os.geteuid() == 0)
    files = {home / CONFIG: site.config} | (
        {home / _ACCOUNTS: site.accounts} if site.accounts else {}
    )
    for path, text in files.items():
        if path.exists() and path.read_bytes() != text.encode() and "force" not in args:
            raise Refused(f"{path} exists", "--force replaces it, and --print shows the new one")
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path, text in files.items():
        write_atomically(path, text.encode(), 0o600)
    steps = [
        "rota up --multi-user --listen HOST:PORT",
        "rota token   # and `rota join` on each node",
    ]
    steps += [f"rota sacctmgr < {shlex.quote(str(home / _ACCOUNTS))}"] * bool(site.accounts)
    return [f"Wrote {' and '.join(map(str, files))}. Next, as root:", *(f"  {s}" for s in steps)]


async def import_slurm(call: Call, args: Arguments) -> None:
    if not args.operands:
        raise UsageError("name a slurm.conf")
    with suppress(Unreachable):
        call.require_admin("import a configuration")
    path, *dumps = args.operands
    try:
        site = await import_site(partial(_read, call), path, dumps, args.get("first-job-id"))
        done = [] if "print" in args else _write(call, args, site)
    except OSError as error:
        raise Refused(f"{error.filename}: {error.strerror}") from None
    if "json" in args:
        left_out = [
            {"kind": weight.name.lower(), "what": each.what, "why": each.why, "of": each.owner}
            for weight in Weight
            for each in dict.fromkeys(site.omissions)
            if each.weight is weight
        ]
        print_object(call, {"config": site.config, "accounts": site.accounts, "left_out": left_out})
    elif "print" in args:
        call.say(*site.config.splitlines())
        call.warn(*omissions.report(site.omissions))
    else:
        call.say(*omissions.report(site.omissions)[1:], "", *done)


IMPORT_SLURM = Command(
    "import-slurm",
    "Write rota.toml from Slurm's configuration",
    "SLURM.CONF [DUMP...]",
    [
        Option("--first-job-id=N", "go on from this job id", positive),
        Option("--print", "print rota.toml, and write nothing"),
        Option("--force", "replace the cluster's rota.toml"),
        JSON,
    ],
    import_slurm,
    "It follows Include, and reads the gres.conf and cgroup.conf beside slurm.conf. A DUMP is a\n"
    "file from `sacctmgr dump`, or from `sacctmgr -P show qos`. It lists what is left out.",
)
