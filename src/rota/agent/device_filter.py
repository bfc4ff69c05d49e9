"""Denying devices under cgroup v2, which has no file for it: the group needs a BPF program."""

import ctypes
import os
import struct
from collections.abc import Sequence
from pathlib import Path

_SYSCALL = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361, "s390x": 351}
_LOAD_PROGRAM, _ATTACH_PROGRAM = 5, 8
_DEVICE_PROGRAM, _DEVICE_HOOK, _WITH_OTHER_PROGRAMS = 15, 6, 2
_READ, _AND, _SKIP_UNLESS, _SKIP_IF, _SET, _RETURN = 0x61, 0x54, 0x55, 0x15, 0xB7, 0x95
_CHARACTER_DEVICE = 2


class _Instruction(ctypes.Structure):
    _fields_ = (
        ("operation", ctypes.c_uint8),
        ("target", ctypes.c_uint8, 4),
        ("source", ctypes.c_uint8, 4),
        ("offset", ctypes.c_int16),
        ("value", ctypes.c_int32),
    )


def deny(group: Path, major: int, minors: Sequence[int]) -> None:
    # Register 1 points to the access and type, the major and the minor. Returning 0 denies.
    count = len(minors)
    steps = [
        (_READ, 2, 1, 0, 0),
        (_AND, 2, 0, 0, 0xFFFF),
        (_SKIP_UNLESS, 2, 0, count + 3, _CHARACTER_DEVICE),
        (_READ, 2, 1, 4, 0),
        (_SKIP_UNLESS, 2, 0, count + 1, major),
        (_READ, 2, 1, 8, 0),
        *((_SKIP_IF, 2, 0, count - position + 1, minor) for position, minor in enumerate(minors)),
        (_SET, 0, 0, 0, 1),
        (_RETURN, 0, 0, 0, 0),
        (_SET, 0, 0, 0, 0),
        (_RETURN, 0, 0, 0, 0),
    ]
    code = (_Instruction * len(steps))(*(_Instruction(*step) for step in steps))
    licence = ctypes.create_string_buffer(b"MIT")
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    folder = os.open(group, os.O_RDONLY)
    try:
        program = _bpf(_LOAD_PROGRAM, struct.pack("IIQQ", _DEVICE_PROGRAM, len(steps), *addresses))
        with open(program, "rb", buffering=0):
            _bpf(
                _ATTACH_PROGRAM,
                struct.pack("IIII", folder, program, _DEVICE_HOOK, _WITH_OTHER_PROGRAMS),
            )
    finally:
        os.close(folder)


def _bpf(command: int, attributes: bytes) -> int:
    library = ctypes.CDLL(None, use_errno=True)
    result: int = library.syscall(
        _SYSCALL[os.uname().machine], command, attributes, len(attributes)
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), f"bpf: {os.strerror(ctypes.get_errno())}")
    return result
