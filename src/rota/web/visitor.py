"""Who is asking, and what can be had with their rights."""

import os
import subprocess
from dataclasses import dataclass
from typing import Any, TypedDict

from rota.client.request import Controller

_TAIL_BYTES, _TAIL_TIMEOUT_S = 2**16, 5
# The job chose the path, which may be a pipe, a device or a link to anything.
_TAIL = f'test -f "$1" && exec tail -c {_TAIL_BYTES} -- "$1"'


class Log(TypedDict):
    path: str
    text: str | None
    problem: str | None
    is_cut: bool


@dataclass
class Visitor:
    controller: Controller
    cluster: str
    user: str
    uid: int
    gid: int
    is_sender: bool  # This server runs as the same user.
    sees_everyone: bool

    @classmethod
    def bearing(cls, home: str, token: str) -> "Visitor":
        controller = Controller(home, token)
        return cls(controller, **controller.ask("_view", "caller"))

    def ask(self, command: str, *operands: str, **options: object) -> Any:
        return self.controller.ask(command, *operands, **options)

    def view(self, name: str, *operands: str, **options: object) -> Any:
        return self.ask("_view", name, *operands, **options)

    def logs(self, job_id: str) -> list[Log]:
        """The end of each of the job's output files."""
        found = []
        for path in self.view("log_paths", job_id):
            try:
                data = self._tail(path)
                text = data.decode(errors="backslashreplace")
                found.append(
                    Log(path=path, text=text, problem=None, is_cut=len(data) == _TAIL_BYTES)
                )
            except (OSError, subprocess.SubprocessError):
                problem = "It is not a file that you can read on the server's machine."
                if not self.is_sender and os.geteuid():
                    problem = "This server is another user's, so it cannot read files as you."
                found.append(Log(path=path, text=None, problem=problem, is_cut=False))
        return found

    def _tail(self, path: str) -> bytes:
        """In a process that has the visitor's rights. Only root can start one for another user."""
        rights: dict[str, Any] = {}
        if not self.is_sender:
            groups = os.getgrouplist(self.user, self.gid)
            rights = {"user": self.uid, "group": self.gid, "extra_groups": groups}
        return subprocess.run(
            ["/bin/sh", "-c", _TAIL, "sh", path],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={"PATH": os.defpath},
            cwd="/",
            timeout=_TAIL_TIMEOUT_S,
            check=True,
            **rights,
        ).stdout
