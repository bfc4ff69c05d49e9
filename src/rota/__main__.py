"""The `rota` command's entry point."""

import posix
import sys

from rota.client import relay


def main() -> None:
    if posix.environ.get(b"PYTHONPATH") and not sys.flags.ignore_environment:
        # A project's own modules must not stand in for Rota's libraries.
        entries = (entry.partition(b"=") for entry in relay.received_environment().split(b"\0"))
        environment = {name: value for name, _, value in entries if name}
        posix.execve(
            sys.executable, [sys.executable, "-EP", "-m", "rota", *sys.argv[1:]], environment
        )
    relay.main(sys.argv[1:])


if __name__ == "__main__":
    main()
