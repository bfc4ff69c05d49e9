"""Commands that agents forward from other hosts, and whom each host may speak for."""

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from rota.controller.call import Caller
from rota.controller.server import Connection, Dispatch
from rota.model.job import ACTIVE
from rota.model.membership import Role
from rota.model.messages import TUNNEL_WINDOW_BYTES, Credit, Data, Open, Order

if TYPE_CHECKING:
    from rota.controller.service import Service

FORWARDER = "+"  # in the name of a peer on a controller's host that is not a node


class Tunnel(asyncio.Transport):
    def __init__(self, number: int, connection: Connection, send: Callable[[Order], None]) -> None:
        self.number, self.connection, self._send = number, connection, send
        self._in_flight, self._is_closed = 0, False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if data and not self._is_closed:
            self._send(Data(self.number, bytes(data)))
            self.note_credit(-len(data))

    def note_credit(self, size: int) -> None:
        self._in_flight -= size
        is_full = self._in_flight > TUNNEL_WINDOW_BYTES
        (self.connection.pause_writing if is_full else self.connection.resume_writing)()

    def is_closing(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._send(Data(self.number, b""))

    abort = close


class Tunnels:
    def __init__(self, service: "Service", dispatch: Dispatch) -> None:
        self._service, self._dispatch = service, dispatch
        self._open: dict[str, dict[int, Tunnel]] = {}

    def hear(self, node: str, message: Open | Data | Credit) -> None:
        service, tunnels = self._service, self._open.setdefault(node, {})
        if isinstance(message, Open):
            connection = Connection(service, self._dispatch, self._vouch(node, message))
            tunnel = Tunnel(
                message.tunnel, connection, lambda order: service.agents.send(node, [order])
            )
            connection.connection_made(tunnels.setdefault(message.tunnel, tunnel))
        elif message.tunnel not in tunnels:
            return
        elif isinstance(message, Credit):
            tunnels[message.tunnel].note_credit(message.size)
        elif message.data:
            service.agents.send(node, [Credit(message.tunnel, len(message.data))])
            if tunnel_still_open := tunnels.get(message.tunnel):
                tunnel_still_open.connection.data_received(message.data)
        else:
            tunnels.pop(message.tunnel).connection.connection_lost(None)

    def cut(self, node: str) -> None:
        """The link broke. The callers are still there, and will come back."""
        tunnels = self._open.get(node, {})
        while tunnels:
            tunnel = tunnels.popitem()[1]
            tunnel.connection.cut_off()

    def _vouch(self, node: str, claim: Open) -> Caller:
        service = self._service
        member, peer = service.cluster.members.get(node), service.agents.peers[node]
        role = member.role if member else Role.COMPUTE if peer.key else Role.ADMIN
        caller = Caller(claim.uid, claim.gid, node.partition(FORWARDER)[0], role is Role.ADMIN)
        if not service.multi_user and claim.is_guest:
            return caller._replace(refusal="this cluster belongs to another user")
        if not service.multi_user:
            # The agent serves only the user who joined it, who is this cluster's owner.
            return caller._replace(uid=os.geteuid(), gid=os.getegid())
        if peer.machine.only_uid not in (None, claim.uid):
            return caller._replace(refusal=f"node {node} serves only its own user")
        if claim.uid == 0 and role is not Role.ADMIN:
            return caller._replace(refusal=f"root's commands are not taken from node {node}")
        if role is Role.COMPUTE and not self._has_job_on(node, claim.uid):
            return caller._replace(refusal=f"you have no job on {node}; use a login node")
        return caller

    def _has_job_on(self, node: str, uid: int) -> bool:
        cluster = self._service.cluster
        owners = cluster.hosts.named[node].shares if node in cluster.hosts.named else ()
        jobs = (cluster.jobs[owner] for owner in owners if isinstance(owner, int))
        return any(job.spec.uid == uid and job.state in ACTIVE for job in jobs)
