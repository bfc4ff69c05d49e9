"""Copying a pod's log into its job's output file."""

import asyncio
import os
import re
import subprocess
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager
from io import BytesIO
from subprocess import DEVNULL, PIPE
from typing import Any

from rota.model.job import Job
from rota.model.messages import Launch

# The controller never opens a user's file, so this does, as the user.
_WRITE = 'mkdir -p -- "${1%/*}/" && { [ "$2" = add ] || true >"$1"; } && exec cat >>"$1"'
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\S+")


@asynccontextmanager
async def output_of(
    job: Job, launch: Launch, truncates: bool = False
) -> AsyncIterator[Callable[[bytes], None]]:
    """What it gives writes to the file, and may block."""
    spec, path = job.spec, launch.tasks[0].stdout or os.devnull
    user: dict[str, Any] = {"user": spec.uid, "group": spec.gid, "extra_groups": []}
    writer: subprocess.Popen[bytes] = subprocess.Popen(
        ["/bin/sh", "-c", _WRITE, "rota", path, "new" if truncates else "add"],
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=PIPE,
        env={"PATH": os.defpath},
        umask=launch.umask,
        **user if spec.uid != os.geteuid() else {},
    )
    assert writer.stdin
    pipe = writer.stdin

    def write(data: bytes) -> None:
        pipe.write(data)
        pipe.flush()

    try:
        yield write
    finally:
        _, complaint = await asyncio.to_thread(writer.communicate)
    if writer.returncode:
        raise OSError(f"cannot write its output: {complaint.decode(errors='replace').strip()}")


async def stamped_lines(
    chunks: AsyncIterable[bytes], copied_to: bytes
) -> AsyncIterator[tuple[bytes, bytes]]:
    """The text that is later than a time, in pieces, each with the time of its last line.

    A kubelet answers 200 before it looks for the log, and then writes its errors there, unstamped.
    """
    stamp, rest, is_within_line, complaint = b"", b"", False, ""
    async for chunk in chunks:
        lines, rest, pieces = BytesIO(rest + chunk), b"", []
        for line in lines:
            if not is_within_line:
                if b" " not in line:
                    rest = line
                    break
                if not _STAMP.fullmatch(line.partition(b" ")[0]):
                    complaint = line.decode(errors="replace")
                    break
                stamp, _, line = line.partition(b" ")
            is_within_line = not line.endswith(b"\n")
            if stamp > copied_to:
                pieces.append(line)
        if pieces:
            yield stamp, b"".join(pieces)
        if complaint:
            raise OSError(complaint)
