"""NVIDIA GPUs: which there are, and who outside this cluster is using them."""

import logging
import re
import socket
from collections.abc import Iterable

import psutil
import pynvml

from rota.model.errors import Refused
from rota.model.node import Gpu
from rota.wire.spool import gpu_lock_address

log = logging.getLogger(__name__)

_BRANDS = {"nvidia", "geforce", "tesla", "quadro"}
# A sound device may give these, as under an old driver, MIG or WSL.
_CANNOT_TELL = {
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_NOT_SUPPORTED,
}


def discover() -> tuple[Gpu, ...]:
    """The devices in PCI order, which NVML's own numbering need not follow."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        log.info("no GPUs: %s", error)
        return ()
    found = []
    for number in range(count):
        try:
            device = pynvml.nvmlDeviceGetHandleByIndex(number)
            pci = pynvml.nvmlDeviceGetPciInfo(device)
            name, uuid = pynvml.nvmlDeviceGetName(device), pynvml.nvmlDeviceGetUUID(device)
            found.append(((pci.domain, pci.bus, pci.device), type_name(name), uuid))
        except pynvml.NVMLError as error:
            log.warning("leaving out GPU %d: %s", number, error)
    return tuple(Gpu(index, name, uuid) for index, (_, name, uuid) in enumerate(sorted(found)))


def type_name(product: str) -> str:
    """`a100` for "NVIDIA A100-SXM4-80GB", and `rtx_4090` for "NVIDIA GeForce RTX 4090"."""
    words = [word for word in re.findall("[a-z0-9]+", product.lower()) if word not in _BRANDS]
    model = next((at for at, word in enumerate(words) if not word.isalpha()), len(words))
    return "_".join(words[: model + 1])


def choose(count: int | None, indexes: tuple[int, ...] | None, made_up: bool) -> tuple[Gpu, ...]:
    """A node's GPUs. Any that it lacks are made up, as are all where nodes share a machine."""
    devices = () if made_up or count == 0 else discover()
    devices += tuple(map(Gpu, range(len(devices), count or 0)))
    if indexes is None:
        return devices[:count]
    if missing := [index for index in indexes if index >= len(devices)]:
        have = f"its GPUs are 0 to {len(devices) - 1}" if devices else "it has no GPUs"
        raise Refused(f"this machine has no GPU {missing[0]}", have)
    return tuple(gpu for gpu in devices if gpu.index in indexes)


def outside_users(gpus: Iterable[Gpu]) -> dict[int, str]:
    """Who has each of these devices, none of which a job of ours holds. This can block."""
    return {gpu.index: user for gpu in gpus if (user := _outside_user(gpu))}


def _outside_user(gpu: Gpu) -> str | None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(gpu_lock_address(gpu.uuid)) == 0:
            return "booked by another Rota cluster on this machine"
    try:
        # Graphics processes do not count: a desktop always has some.
        device = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        users = pynvml.nvmlDeviceGetComputeRunningProcesses(device)
    except pynvml.NVMLError as error:
        return None if error.value in _CANNOT_TELL else f"not answering ({error})"
    if not users:
        return None
    try:
        return f"in use by process {users[0].pid} of {psutil.Process(users[0].pid).username()}"
    except psutil.Error:
        return f"in use by process {users[0].pid}"
