"""A whole site: which files it has, and the order in which they are translated."""

import asyncio
import os.path
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rota.importer import cluster, nodes, queues
from rota.importer.accounts import Accounts
from rota.importer.draft import Draft
from rota.importer.lines import Files, Line, Read, text_of
from rota.importer.omissions import Omission, Weight
from rota.model.config_file import parse_config
from rota.model.errors import Refused

_RECORDS = ("nodename", "partitionname", "nodeset", "downnodes")


class Site(NamedTuple):
    config: str  # rota.toml
    accounts: str  # commands for sacctmgr
    omissions: list[Omission]


async def import_site(
    read: Read, path: str, dumps: Sequence[str] = (), first_job_id: int | None = None
) -> Site:
    files, draft, settings, job_state = Files(read, os.path.dirname(path)), Draft(), Line(), b""
    lines, gres = await files.lines(path), await files.beside("gres.conf")
    if not any("partitionname" in line for line in lines):
        raise Refused(f"{path} has no PartitionName line, so it is not a whole slurm.conf")
    for line in (line for line in lines if next(iter(line)) not in _RECORDS):
        # Of a repeated key, the last counts.
        draft.leave_out(
            {k: settings[k] for k in line if k in settings and settings[k].text != line[k].text}
        )
        settings |= line
    for line in await files.beside("cgroup.conf"):
        draft.leave_out(line)
    if "statesavelocation" in settings:
        with suppress(OSError, Refused):  # It is only on Slurm's controller, and private.
            job_state = await read(os.path.join(settings["statesavelocation"].text, "job_state"))
    texts = {dump: text_of(await read(dump), dump) for dump in dumps}

    def translate() -> Site:
        cluster.translate(draft, settings)
        cluster.first_job_id(draft, settings, job_state, first_job_id)
        queues.translate(draft, settings, lines, nodes.translate(draft, lines, gres))
        draft.leave_out(settings)
        accounts = Accounts(draft)
        for dump, text in texts.items():
            accounts.read(text, dump)
        if not dumps and draft.tables["accounting",]["require_association"]:
            why = "only root can submit until there are some; give a `sacctmgr dump` as a file too"
            draft.note("Accounts and their limits", why, weight=Weight.PROTECTION)
        site = Site(draft.toml(), accounts.commands(), draft.omissions)
        try:
            parse_config(site.config.encode())
        except Refused as refusal:
            raise Refused(f"{path} has no equal in Rota: in rota.toml, {refusal}") from None
        return site

    return await asyncio.to_thread(translate)
