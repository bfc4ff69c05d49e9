"""Reaching the controller from another host, with a key that a token has enrolled."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import zmq
from msgspec.msgpack import decode, encode
from zmq.utils.monitor import parse_monitor_message

from rota.model import messages as m
from rota.model.errors import Refused
from rota.model.membership import Membership, Token
from rota.wire.zeromq import Endpoint

log = logging.getLogger(__name__)

_JOIN_TIMEOUT_S, _REDIAL_S = 15, 5
_REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


class Remote(NamedTuple):
    address: str
    controller_key: str
    secret_key: str


def dial(socket: "zmq.Socket[bytes]", target: Membership | Remote) -> str:
    """Returns the address that it dialled."""
    # The controller learns of each connection from this probe, and sends Welcome.
    socket.probe_router = socket.immediate = True
    socket.curve_serverkey = target.controller_key.encode()
    socket.curve_secretkey = secret = target.secret_key.encode()
    socket.curve_publickey = zmq.curve_public(secret)
    # A cut link gives no sign, and TCP would take minutes to try it again.
    socket.heartbeat_ivl, socket.heartbeat_timeout, socket.connect_timeout = 15_000, 10_000, 3_000
    socket.reconnect_ivl, socket.reconnect_ivl_max = 100, 500
    socket.ipv6 = target.address.startswith("[")
    socket.connect(address := f"tcp://{target.address}")
    return address


class Line:
    """Keeps a socket dialling. ZeroMQ does after a break, but never after a failed handshake."""

    def __init__(
        self,
        target: Membership | Remote,
        on_message: Callable[[bytes], None],
        on_break: Callable[[], None],
        on_refusal: Callable[[], None],
    ) -> None:
        self._endpoint = Endpoint(zmq.DEALER, on_message)
        self._socket, self.send = self._endpoint.socket, self._endpoint.send
        self._on_break, self._on_refusal = on_break, on_refusal
        self._timer: asyncio.TimerHandle | None = None
        self._has_warned = False
        events = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
        monitor = self._socket.get_monitor_socket(events | zmq.EVENT_HANDSHAKE_FAILED_AUTH)
        self._monitor = Endpoint(monitor, self._hear)
        self._address = dial(self._socket, target)

    def close(self) -> None:
        self._cancel()
        self._socket.disable_monitor()
        self._monitor.close()
        self._endpoint.close()

    def _cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _hear(self, *parts: bytes) -> None:
        event = parse_monitor_message(list(parts))["event"]
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            self._on_refusal()
            return
        self._cancel()
        if event == zmq.EVENT_DISCONNECTED:
            self._on_break()
            self._timer = asyncio.get_running_loop().call_later(_REDIAL_S, self._redial)

    def _redial(self) -> None:
        address = self._address
        if not self._has_warned:
            log.warning("the handshake with %s failed; it will be tried until it works", address)
        self._has_warned = True
        with suppress(zmq.ZMQError):
            self._socket.disconnect(address)
        self._socket.connect(address)


def join(token: Token, name: str, secret_key: str) -> Membership:
    """Have the controller enrol the node's own key."""
    # Within an hour of its end, let the controller's clock decide.
    if token.expires_at < time.time() - 3600:
        raise Refused("the token has expired", "`rota token` on the controller prints a new one")
    request = m.Join(name, zmq.curve_public(secret_key.encode()).decode())
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
    with (
        socket,
        socket.get_monitor_socket(_REFUSALS) as refusals,
    ):
        socket.linger, poller = 0, zmq.Poller()
        try:
            for address in {token.address, *token.standbys}:  # Only the leader listens.
                dial(socket, Remote(address, token.controller_key, token.secret_key))
        except zmq.ZMQError as error:
            raise Refused(f"the token is damaged ({error.strerror})") from None
        poller.register(refusals, zmq.POLLIN)
        for awaited in (zmq.POLLOUT, zmq.POLLIN):
            poller.register(socket, awaited)
            ready = dict(poller.poll(_JOIN_TIMEOUT_S * 1000))
            if refusals in ready:
                raise Refused(
                    "the controller refused the token, which has expired or is another cluster's"
                )
            if not ready:
                hint = "is it up, with --listen, and can this host reach that port?"
                raise Refused(
                    f"no controller that has this token's key answers at {token.address}", hint
                )
            if awaited == zmq.POLLOUT:
                socket.send(encode(m.Reports(m.VERSION, [request])))
        (answer,) = decode(socket.recv(), type=m.Orders).messages
        socket.disable_monitor()
    assert isinstance(answer, m.Joined)
    if answer.problem:
        raise Refused(answer.problem)
    return Membership(
        name, token.address, token.controller_key, secret_key, answer.role, answer.multi_user
    )
