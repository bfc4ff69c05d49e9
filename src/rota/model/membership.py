"""Which other hosts belong to the cluster, and how one comes to. These records are stored."""

import base64
from enum import StrEnum

import msgspec

from rota.model.errors import Refused
from rota.model.value import Value

STATE_FILE = "state"  # in a node's folder: "admitted PID", "refused PID" or "revoked"

_PREFIX = "rota1-"


class Role(StrEnum):
    COMPUTE = "compute"  # runs jobs, and speaks for the users who have one on it
    LOGIN = "login"  # runs none, and speaks for any ordinary user
    ADMIN = "admin"  # a login node that speaks for administrators too


class Member(Value, frozen=True):
    key: str  # its CURVE public key
    role: Role


class Invitation(Value, frozen=True):
    """The controller's side of a token, filed under the token's public key."""

    role: Role
    expires_at: float


class Seat(Value, frozen=True):
    """A controller on a shared database, whether it leads or stands by."""

    place: str  # its host and home
    number: int  # among the controllers of that home
    pid: int
    address: str  # where agents reach it while it leads
    multi_user: bool = False

    @property
    def name(self) -> str:
        return f"{self.place}#{self.number}"


class Token(msgspec.Struct, frozen=True, array_like=True):
    """It holds a key of its own, so that a stranger cannot even complete a handshake."""

    address: str
    controller_key: str
    secret_key: str
    expires_at: int
    standbys: tuple[str, ...] = ()

    def __str__(self) -> str:
        return _PREFIX + base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "Token":
        try:
            data = base64.urlsafe_b64decode("".join(text.split()).removeprefix(_PREFIX) + "==")
            token = msgspec.msgpack.decode(data, type=cls)
        except (ValueError, msgspec.DecodeError):
            token = None
        if token is None or not len(token.controller_key) == len(token.secret_key) == 40:
            raise Refused("that is not a whole token", "`rota token` on the controller prints one")
        return token


class Membership(msgspec.Struct):
    """What a host keeps of having joined."""

    name: str
    address: str
    controller_key: str
    secret_key: str
    role: Role = Role.COMPUTE
    multi_user: bool = False
    allows_root: bool = False


def new_keys() -> tuple[str, str]:
    """A public key and its secret one."""
    import zmq  # It is slow to load, and a cluster on one host has little use for it.

    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()
