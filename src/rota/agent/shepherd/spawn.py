"""Starting a step's tasks, each in a session of its own."""

from __future__ import annotations

import fcntl
import os
import resource

from rota.wire import limits, spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from rota.agent.shepherd.confinement import Confinement
    from rota.agent.shepherd.streams import Streams
    from rota.model.messages import Launch

# The exit codes that Slurm gives for the same faults.
CANNOT_EXECUTE, CANNOT_PREPARE = 2, -53
_TASK_PID, _MARK = b"SLURM_TASK_PID", spool.MARK.encode()
_PMI_FD = 50
_OWN_UID, _SCRIPT_MODE = os.geteuid(), 0o100700  # a regular file


class LaunchError(Exception):
    """The job's own fault, such as a missing program. Another node would do no better."""

    def __init__(
        self, what: str, name: bytes, reason: str | None, code: int = CANNOT_PREPARE
    ) -> None:
        super().__init__(f"{what} {name[:1000].decode(errors='backslashreplace')}: {reason}")
        self.code = code


class Spawner:
    _last_environment: tuple[bytes, dict[bytes, bytes]] = (b"", {})

    def __init__(
        self, launch: Launch, confinement: Confinement, folder: str, own_limits: bytes
    ) -> None:
        self.launch, self.confinement = launch, confinement
        self.environment = self._parse(launch.environment)
        self.argv = list(launch.argv)
        if launch.script is not None:
            self.argv[:1] = (
                *_interpreter(launch.script),
                _save(launch.script, folder, confinement.credentials),
            )
        self.limits = [] if launch.limits == own_limits else limits.changes_for(launch.limits)
        # posix_spawn is twice as fast as fork, but can set up nothing that needs the child's pid,
        # a terminal, or a user or limits other than ours.
        self.must_fork = (
            launch.script is None
            or confinement.credentials is not None
            or _TASK_PID in launch.script
            or bool(self.limits)
        )

    @classmethod
    def _parse(cls, environment: bytes) -> dict[bytes, bytes]:
        if cls._last_environment[0] != environment:
            entries = (entry.partition(b"=") for entry in environment.split(b"\0"))
            cls._last_environment = environment, {name: value for name, _, value in entries if name}
        return cls._last_environment[1]

    def enter_directory(self) -> None:
        os.umask(self.launch.umask)
        try:
            os.chdir(self.launch.directory)
        except OSError as error:
            what = "cannot enter the working directory"
            raise LaunchError(what, self.launch.directory, error.strerror) from None

    def spawn(self, task: dict[str, Any], streams: Streams) -> int:
        files = streams.connect(task)
        environment = self.environment | task["variables"]
        environment[_MARK] = self.launch.mark.encode()
        if streams.pmi:
            environment |= {
                b"PMI_RANK": b"%d" % task["rank"],
                b"PMI_SIZE": b"%d" % streams.pmi.size,
            }
        pmi = streams.connect_pmi()
        try:
            if not self.argv[0] or b"\0" in b"".join(self.argv[:2]):
                raise FileNotFoundError(0, "No such file or directory")
            program = self._find(self.argv[0])
            if self.must_fork:
                return self._fork(program, environment, files, pmi)
            actions = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(files)]
            return os.posix_spawn(
                program, self.argv, environment, file_actions=actions, setsid=True
            )
        except BlockingIOError:
            raise  # The node has run out of processes.
        except OSError as error:
            name = (b"%s" if self.launch.script is None else b"bad interpreter(%s)") % self.argv[0]
            raise LaunchError("execve():", name, error.strerror, CANNOT_EXECUTE) from None

    def _find(self, name: bytes) -> bytes:
        if b"/" not in name:
            for folder in self.launch.search_path.split(b":"):
                path = os.path.join(folder, name)
                if os.access(path, os.X_OK, effective_ids=True) and not os.path.isdir(path):
                    return path
        return name

    def _fork(
        self, program: bytes, environment: dict[bytes, bytes], files: list[int], pmi: int | None
    ) -> int:
        """Every page that either side touches afterwards is copied, so both do little."""
        failure, report = os.pipe()
        try:
            try:
                if not (pid := os.fork()):
                    self._become(program, environment, files, pmi, report)
            finally:
                os.close(report)
            number = int(os.read(failure, 16) or 0)
        finally:
            os.close(failure)
        if number:
            # Never "try again", which would blame the node for the user's own limit on processes.
            raise OSError(0, os.strerror(number))
        return pid

    def _become(
        self,
        program: bytes,
        environment: dict[bytes, bytes],
        files: list[int],
        pmi: int | None,
        report: int,
    ) -> NoReturn:
        try:
            if self.launch.terminal and os.isatty(files[0]):
                os.login_tty(os.dup(files[0]))
            else:
                os.setsid()
            for target, fd in enumerate(files):
                os.dup2(fd, target)
            environment[_TASK_PID] = b"%d" % os.getpid()
            if pmi is not None:  # Well clear of the descriptors that shell scripts use.
                environment[b"PMI_FD"] = b"%d" % fcntl.fcntl(pmi, fcntl.F_DUPFD, _PMI_FD)
            self.confinement.join_groups()
            for which, values in self.limits:
                resource.setrlimit(which, values)
            self.confinement.become_user()
            os.execve(program, self.argv, environment)
        except OSError as error:
            os.write(report, b"%d" % (error.errno or 1))
        finally:
            os._exit(CANNOT_EXECUTE)


def _interpreter(script: bytes) -> list[bytes]:
    """The `#!` line. Running it ourselves works even where the spool forbids execution."""
    return script[2:4096].partition(b"\n")[0].strip().split(maxsplit=1) or [b""]


def _save(script: bytes, folder: str, credentials: tuple[int, int, list[int]] | None) -> bytes:
    path = os.fsencode(f"{folder}/{spool.SCRIPT}")
    uid, gid = credentials[:2] if credentials else (_OWN_UID, -1)
    fd = _reopen(path, uid, len(script)) or _create(path, uid, gid)
    try:
        while script:
            script = script[os.write(fd, script) :]
    finally:
        os.close(fd)
    return path


def _reopen(path: bytes, uid: int, size: int) -> int | None:
    """A new file costs as much as the rest of a launch. But the last job may have been another
    user's, or have changed or linked its script."""
    try:
        old = os.lstat(path)
        if (old.st_uid, old.st_mode, old.st_nlink) == (uid, _SCRIPT_MODE, 1):
            cut = os.O_TRUNC if old.st_size > size else 0
            return os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK | cut)
    except OSError:
        pass
    return None


def _create(path: bytes, uid: int, gid: int) -> int:
    if os.path.lexists(path):
        os.unlink(path)
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700)
    try:
        os.fchmod(fd, _SCRIPT_MODE)
        os.fchown(fd, uid, gid)
    except OSError:
        os.close(fd)
        raise
    return fd
