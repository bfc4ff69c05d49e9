"""Running a step as its user, inside the control groups that the agent has made for it."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Confinement:
    """Within `with`, the shepherd touches files as the user, which also works where root is
    squashed. Its real uid stays root, so the user cannot signal it."""

    def __init__(self, order: dict[str, Any]) -> None:
        self.credentials: tuple[int, int, list[int]] | None = order.get("credentials")
        self.groups: list[str] = order.get("groups", [])
        self._order = order
        joined = *self.groups, *order.get("shared_groups", ())
        self._writes = [(os.fsencode(f"{group}/cgroup.procs"), b"0") for group in joined]
        if order.get("dies_first"):
            self._writes.append((b"/proc/self/oom_score_adj", b"1000"))

    def __enter__(self) -> None:
        if self.credentials:
            uid, gid, groups = self.credentials
            self._own = os.getegid(), os.getgroups()
            os.setgroups(groups)
            os.setegid(gid)
            os.seteuid(uid)

    def __exit__(self, *_: object) -> None:
        if self.credentials:
            os.seteuid(0)
            os.setegid(self._own[0])
            os.setgroups(self._own[1])

    def join_groups(self) -> None:
        """In the child, before it takes the user's resource limits."""
        if self.credentials:
            os.seteuid(0)
            for path, data in self._writes:
                os.write(os.open(path, os.O_WRONLY), data)  # It closes with the exec.

    def become_user(self) -> None:
        """In the child, for good."""
        if self.credentials:
            uid, gid, _ = self.credentials
            os.setresgid(gid, gid, gid)
            os.setresuid(uid, uid, uid)

    def ran_out_of_memory(self) -> bool:
        if "oom_events" not in self._order:
            return False
        try:
            with open(self._order["oom_events"], "rb") as file:
                counts = dict(line.split() for line in file)
        except OSError:
            return False
        return counts.get(b"oom_kill", b"0") != b"0" or os.path.exists(self._order["evicted"])
