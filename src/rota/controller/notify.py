"""Running the site's command when a node drains or is lost."""

import asyncio
import logging
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from rota.engine.cluster import Notice

log = logging.getLogger(__name__)

_TIMEOUT_S = 60
_runners = ThreadPoolExecutor(4)


def notify(command: tuple[str, ...], notice: Notice) -> None:
    log.warning("node %s is %s: %r", notice.node, notice.event, notice.reason)
    if command:
        asyncio.get_running_loop().run_in_executor(_runners, _run, command, notice)


def _run(command: tuple[str, ...], notice: Notice) -> None:
    facts = {"ROTA_EVENT": notice.event, "ROTA_NODE": notice.node, "ROTA_REASON": notice.reason}
    try:
        subprocess.run(
            command,
            env=os.environ | facts,
            stdin=subprocess.DEVNULL,
            timeout=_TIMEOUT_S,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log.error("the notify command failed: %s", error)
