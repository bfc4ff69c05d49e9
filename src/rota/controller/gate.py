"""Where other hosts connect. ZeroMQ does the cryptography, and asks here about each key."""

import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import zmq
from zmq.utils import z85

from rota.model.address import join_address, split_address
from rota.model.errors import Refused
from rota.wire.zeromq import Endpoint

if TYPE_CHECKING:
    from rota.controller.service import Service

_MAX_MESSAGE_BYTES = 2**28


class Gate:
    def __init__(
        self,
        service: "Service",
        address: str,
        on_message: Callable[[bytes, bytes, str], None],
        on_disconnect: Callable[[], None],
    ) -> None:
        """Each message comes with its route and its sender's key."""
        self._service, self.address = service, address
        secret = service.store.secret_key.encode()
        self.public_key = zmq.curve_public(secret).decode()
        self._judge = Endpoint(zmq.ROUTER, self._on_handshake)
        self._judge.socket.bind("inproc://zeromq.zap.01")

        host, port = split_address(address)
        self._router = Endpoint(zmq.ROUTER, on_message, names_sender=True)
        router, self.send = self._router.socket, self._router.send
        breaks = router.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._monitor = Endpoint(breaks, lambda *_: on_disconnect())
        router.router_mandatory, router.backlog = True, 4096
        router.curve_server, router.curve_secretkey, router.zap_domain = True, secret, b"rota"
        router.maxmsgsize, router.tcp_keepalive = _MAX_MESSAGE_BYTES, 1
        try:
            family, *_, (number, *_) = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            router.ipv6 = family == socket.AF_INET6
            router.bind(f"tcp://{join_address(str(number), port)}")
        except (OSError, zmq.ZMQError) as error:
            raise Refused(f"cannot listen on {address}: {error.strerror}") from None

    def close(self) -> None:
        self._router.socket.disable_monitor()
        for endpoint in self._monitor, self._router, self._judge:
            endpoint.close()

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
