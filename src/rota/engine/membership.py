"""Tokens, and the hosts that join with them."""

from rota.engine.cluster import Cluster
from rota.model.errors import Refused
from rota.model.membership import Invitation, Member, Role


def invite(cluster: Cluster, key: str, invitation: Invitation) -> None:
    cluster.require_admin("make a token")
    for expired in [k for k, old in cluster.invitations.items() if old.expires_at < cluster.now]:
        del cluster.invitations[expired]
        cluster.output.changes.invitations[expired] = None
    cluster.invitations[key] = cluster.output.changes.invitations[key] = invitation


def join(cluster: Cluster, token_key: str, name: str, key: str) -> Role:
    invitation = cluster.invitations.get(token_key)
    if invitation is None or invitation.expires_at < cluster.now:
        raise Refused("the token has expired", "`rota token` on the controller prints a new one")
    member = Member(key, invitation.role)
    if cluster.members.get(name) != member:
        if name in cluster.members or name in cluster.hosts.named:
            hint = f"choose another with --name, or run `rota nodes remove {name}` first"
            raise Refused(f"the name {name} is taken", hint)
        if key in cluster.member_names or key in cluster.invitations:
            raise Refused("that key is in use")
        cluster.members[name] = cluster.output.changes.members[name] = member
        cluster.member_names[key] = name
    return member.role
