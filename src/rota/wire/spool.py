"""What an agent and its shepherds share: a folder for each, and marshalled plain values.

A shepherd outlives upgrades of the agent, so keys may be added here but never renamed.
"""

import marshal
import os

from rota.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1
_MARSHAL_FORMAT = 2  # Every Python reads it, and later ones are slower: they intern each key.
RECORD_BYTES = 4096
SOCKET, RECORD, SCRIPT, CGROUP = "socket", "record", "slurm_script", "cgroup"

# Every process of a step inherits this variable, which finds them if their shepherd dies.
MARK = "ROTA_STEP"

GPU_TAKEN = "a GPU was taken outside the cluster just before the start"


def pack(message: "dict[str, Any]") -> bytes:
    return frames.pack(bytes([VERSION]), marshal.dumps(message, _MARSHAL_FORMAT))


def unpack(body: bytes) -> "dict[str, Any]":
    message: dict[str, Any] = marshal.loads(body)
    return message


def read_record(folder: str) -> "dict[str, Any] | None":
    """The step that the folder's shepherd last took, with its exit if it has one."""
    try:
        with open(os.path.join(folder, RECORD), "rb") as file:
            data = file.read()
        return unpack(data[frames.HEADER_SIZE :]) if frames.body_size(data) else None
    except (FileNotFoundError, NotADirectoryError, EOFError, ValueError, TypeError):
        return None  # Records are not synced, so a power cut may leave any of these.


def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read().decode().strip()


def gpu_lock_address(uuid: str) -> str:
    """An abstract socket name: every user sees it, and it vanishes with its holder."""
    return f"\0rota/gpu/{uuid}"
