"""Unix socket addresses in folders of any depth."""

import posix


class Address:
    """A short name for a socket, good until it is closed. The kernel takes only 107 bytes."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder = posix.open(folder, posix.O_PATH | posix.O_CLOEXEC)
        self.path = f"/proc/self/fd/{self._folder}/{name}"

    def __enter__(self) -> str:
        return self.path

    def __exit__(self, *_: object) -> None:
        posix.close(self._folder)
