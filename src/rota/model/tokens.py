"""Tokens for the web and REST. They are stored: add fields, but never rename one."""

from rota.model.value import Value


class ApiToken(Value, frozen=True):
    """Whom a token stands for. It is filed under its digest, so the store cannot give it away."""

    uid: int
    gid: int
    may_be_admin: bool
    expires_at: float
