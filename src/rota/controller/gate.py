"""Who may connect from other hosts. ZeroMQ does the cryptography, and asks here about each key."""

import socket
import time
from typing import TYPE_CHECKING

import zmq
from zmq.utils import z85

from rota.model.errors import Refused
from rota.wire.zeromq import Endpoint

if TYPE_CHECKING:
    from rota.controller.service import Service

_MAX_MESSAGE_BYTES = 2**28


def split_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and 0 < int(port[:6]) < 2**16):
        raise Refused(f"{text!r} is not of the form HOST:PORT")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Gate:
    def __init__(self, service: "Service", router: "zmq.Socket[bytes]", address: str) -> None:
        self._service, self.address = service, address
        secret = service.store.secret_key.encode()
        self.public_key = zmq.curve_public(secret).decode()
        self._judge = Endpoint(zmq.ROUTER, self._on_handshake)
        self._judge.socket.bind("inproc://zeromq.zap.01")

        host, port = split_address(address)
        # A socket's settings apply to what it binds from then on, so the local address stays plain.
        router.curve_server, router.curve_secretkey, router.zap_domain = True, secret, b"rota"
        router.maxmsgsize, router.tcp_keepalive = _MAX_MESSAGE_BYTES, 1
        try:
            family, *_, (number, *_) = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            router.ipv6 = family == socket.AF_INET6
            router.bind(f"tcp://{join_address(str(number), port)}")
        except (OSError, zmq.ZMQError) as error:
            raise Refused(f"cannot listen on {address}: {error.strerror}") from None

    def close(self) -> None:
        self._judge.close()

    def _on_handshake(
        self, route: bytes, empty: bytes, version: bytes, request: bytes, *details: bytes
    ) -> None:
        cluster, key = self._service.cluster, z85.encode(details[-1]).decode()
        invitation = cluster.invitations.get(key)
        is_invited = invitation and invitation.expires_at > time.time()
        known = key in cluster.member_names or key == self.public_key or is_invited
        # The key comes back to us on each message as its sender's identity.
        status = b"200" if known else b"400"
        self._judge.send(route, empty, version, request, status, b"", key.encode(), b"")
