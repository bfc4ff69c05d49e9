"""Finding the folder that holds the cluster."""

import posix

SYSTEM_HOME = "/var/lib/rota"
SOCKET = "controller.sock"


def variable(name: str) -> str:
    return posix.environ.get(name.encode(), b"").decode(errors="surrogateescape")


def short_hostname() -> str:
    return posix.uname().nodename.partition(".")[0]


def place_of(home: object) -> str:
    """Tells a home from those of other hosts."""
    return f"{short_hostname()}:{ascii(str(home))[1:-1]}"


def locate(default: str = "") -> str:
    home = variable("ROTA_HOME") or default
    if not home and posix.access(SYSTEM_HOME, posix.F_OK):
        return SYSTEM_HOME
    if not home:
        return personal_home()
    if home == "~" or home.startswith("~/"):
        home = _user_home() + home[1:]
    return home if home.startswith("/") else f"{posix.getcwd()}/{home}"


def personal_home() -> str:
    state = variable("XDG_STATE_HOME")
    state = state if state.startswith("/") else f"{_user_home()}/.local/state"
    return f"{state}/rota/{short_hostname()}"


def _user_home() -> str:
    import pwd

    return variable("HOME") or pwd.getpwuid(posix.getuid()).pw_dir
