"""NVIDIA GPUs: which there are, how busy they are, and who outside this cluster is using them."""

import logging
import re
import socket
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil
import pynvml
from msgspec.structs import replace

from rota.model.errors import Refused
from rota.model.messages import GpuSample
from rota.model.node import Gpu
from rota.wire.files import write_atomically
from rota.wire.spool import gpu_lock_address

log = logging.getLogger(__name__)

NOT_ANSWERING = "not answering"

_BRANDS = {"nvidia", "geforce", "tesla", "quadro"}
# A sound device may give these, as under an old driver, MIG or WSL.
_CANNOT_TELL = {
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_NOT_SUPPORTED,
}


def discover() -> list[Gpu]:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        log.info("no GPUs: %s", error)
        return []
    found = []
    for number in range(count):
        try:
            device = pynvml.nvmlDeviceGetHandleByIndex(number)
            pci, minor = pynvml.nvmlDeviceGetPciInfo(device), None
            name, uuid = pynvml.nvmlDeviceGetName(device), pynvml.nvmlDeviceGetUUID(device)
            with suppress(pynvml.NVMLError):  # WSL has no device files.
                minor = pynvml.nvmlDeviceGetMinorNumber(device)
            found.append(Gpu(0, type_name(name), uuid, minor, (pci.domain, pci.bus, pci.device)))
        except pynvml.NVMLError as error:
            log.warning("cannot read GPU %d: %s", number, error)
    return found


def recall(memory: Path) -> tuple[Gpu, ...]:
    """The devices in PCI order, which NVML's own numbering need not follow.

    One that has vanished keeps its place, so the others keep their numbers and it can be reported.
    """
    known = msgspec.json.decode(memory.read_bytes(), type=list[Gpu]) if memory.exists() else []
    present = discover()
    uuids = {gpu.uuid for gpu in present}
    by_bus = {gpu.bus: gpu for gpu in (*(gpu for gpu in known if gpu.uuid not in uuids), *present)}
    devices = tuple(replace(by_bus[bus], index=index) for index, bus in enumerate(sorted(by_bus)))
    if list(devices) != known:
        write_atomically(memory, msgspec.json.encode(devices), 0o644)
    return devices


def type_name(product: str) -> str:
    """`a100` for "NVIDIA A100-SXM4-80GB", and `rtx_4090` for "NVIDIA GeForce RTX 4090"."""
    words = [word for word in re.findall("[a-z0-9]+", product.lower()) if word not in _BRANDS]
    model = next((at for at, word in enumerate(words) if not word.isalpha()), len(words))
    return "_".join(words[: model + 1])


def choose(
    count: int | None, indexes: tuple[int, ...] | None, memory: Path | None
) -> tuple[Gpu, ...]:
    """A node's GPUs. Any that it lacks are made up, as are all without `memory`."""
    devices = recall(memory) if memory and count != 0 else ()
    devices += tuple(map(Gpu, range(len(devices), count or 0)))
    if indexes is None:
        return devices[:count]
    if missing := [index for index in indexes if index >= len(devices)]:
        have = f"its GPUs are 0 to {len(devices) - 1}" if devices else "it has no GPUs"
        raise Refused(f"this machine has no GPU {missing[0]}", have)
    return tuple(gpu for gpu in devices if gpu.index in indexes)


def use(gpu: Gpu) -> GpuSample:
    """What the device will not say stays unknown, as its use does under MIG. This can block."""
    sample = GpuSample()
    with suppress(pynvml.NVMLError):
        device = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        with suppress(pynvml.NVMLError):
            sample.percent = pynvml.nvmlDeviceGetUtilizationRates(device).gpu
        sample.memory_bytes = pynvml.nvmlDeviceGetMemoryInfo(device).used
    return sample


def outside_user(gpu: Gpu) -> str | None:
    """Why a device that no job of ours holds cannot be had, if it cannot. This can block."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(gpu_lock_address(gpu.uuid)) == 0:
            return "booked by another Rota cluster on this machine"
    try:
        # Graphics processes do not count: a desktop always has some.
        device = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        users = pynvml.nvmlDeviceGetComputeRunningProcesses(device)
    except pynvml.NVMLError as error:
        return None if error.value in _CANNOT_TELL else f"{NOT_ANSWERING} ({error})"
    if not users:
        return None
    try:
        return f"in use by process {users[0].pid} of {psutil.Process(users[0].pid).username()}"
    except psutil.Error:
        return f"in use by process {users[0].pid}"
