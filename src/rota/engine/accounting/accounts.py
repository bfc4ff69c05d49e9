"""The tree of associations and the QOS, and which of them a job comes under."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rota.model.accounts import NORMAL, ROOT, Association, Qos, ScopeId
from rota.model.config import AccountingConfig
from rota.model.errors import Code, Refused
from rota.model.limits import RULES, Limits, Per
from rota.model.pods import USER_PREFIX
from rota.model.spec import Spec

BUILT_IN = (
    Association(ROOT, description="default root account", organization=ROOT),
    Association(ROOT, ROOT),
    Qos(NORMAL, "Normal QOS default"),
)
_ROOTS_OWN = ScopeId("", ROOT, ROOT)


def heritable(limits: Limits) -> Limits:
    """A group limit is shared by all beneath an account. Each of them gets the others whole."""
    return {key: value for key, value in limits.items() if RULES[key].per is not Per.GROUP}


class Accounts:
    def __init__(self, config: AccountingConfig, records: Iterable[Association | Qos]) -> None:
        self._config = config
        self.qos: dict[str, Qos] = {}
        self.associations: dict[ScopeId, Association] = {}
        self.of_user: defaultdict[str, dict[ScopeId, Association]] = defaultdict(dict)
        for record in (*BUILT_IN, *records):
            self.put(record)

    def put(self, record: Association | Qos) -> None:
        if isinstance(record, Qos):
            self.qos[record.name] = record
            return
        self.associations[record.id] = record
        if record.user:
            self.of_user[record.user][record.id] = record

    def remove(self, record: Association | Qos) -> None:
        if isinstance(record, Qos):
            del self.qos[record.name]
            return
        del self.associations[record.id]
        if record.user:
            del self.of_user[record.user][record.id]
            if not self.of_user[record.user]:
                del self.of_user[record.user]

    @property
    def has_accounts(self) -> bool:
        """Until it has, a job's account is only a label. The same goes for its QOS."""
        return len(self.associations) > 2 or self._config.require_association

    @property
    def has_qos(self) -> bool:
        return len(self.qos) > 1

    def account(self, name: str | None) -> Association | None:
        return self.associations.get(ScopeId("", name or ""))

    def default_account(self, user: str) -> str:
        own = self.of_user.get(user, {}).values()
        chosen = next((each.account for each in own if each.is_default), None)
        return chosen or (
            self._config.default_account if self.account(self._config.default_account) else ROOT
        )

    def association(self, user: str, account: str | None, queue: str = "") -> Association:
        """A user who has none in the account is given a blank one."""
        name = account if account and self.account(account) else self.default_account(user)
        find = self.associations.get
        return (
            find(ScopeId("", name, user, queue))
            or find(ScopeId("", name, user))
            or Association(name, user)
        )

    def lineage(self, association: Association) -> Iterator[Association]:
        """It, and the accounts above it."""
        link: Association | None = association
        while link:
            yield link
            link = self.account(link.account if link.user else link.parent)

    def tree_order(self, association: Association) -> list[tuple[bool, str, str]]:
        """An account, then its users, then the accounts beneath it."""
        links = reversed([*self.lineage(association)])
        return [(not link.user, link.user or link.account, link.queue) for link in links]

    def limits_of(self, association: Association) -> Limits:
        """Its own, and those that it inherits."""
        limits: Limits = {}
        for link in self.lineage(association):
            limits = heritable(link.limits) | limits
        return limits | association.limits

    def allowed_qos(self, association: Association) -> tuple[str, ...]:
        lists = (link.qos for link in self.lineage(association))
        return next((names for names in lists if names is not None), (NORMAL,))

    def named_default_qos(self, association: Association) -> str:
        return next(filter(None, (link.default_qos for link in self.lineage(association))), "")

    def qos_of(self, association: Association, name: str | None) -> Qos:
        allowed = self.allowed_qos(association)
        only = allowed[0] if len(allowed) == 1 else NORMAL
        return self.qos.get(name or "") or self.qos[self.named_default_qos(association) or only]

    def lapse(self, association: Association, qos: Qos) -> tuple[str, str] | None:
        """A right that a waiting job no longer has, in Slurm's word and in plain words."""
        user, account = association.user, association.account
        if association.id not in self.associations:
            if account in (ROOT, self._config.default_account) or user.startswith(USER_PREFIX):
                return None
            return "InvalidAccount", f"{user} has no association for the account {account!r}"
        if (
            self.has_qos
            and association.id != _ROOTS_OWN
            and qos.name not in self.allowed_qos(association)
        ):
            return "InvalidQOS", f"{user} may not use the QOS {qos.name!r} in {account!r}"
        return None

    def check(self, spec: Spec, queue: str, is_admin: bool) -> None:
        """Refuse an account or QOS that is not the user's to use."""
        own = self.of_user.get(spec.user, {}).values()
        association = self.association(spec.user, spec.account, queue)
        is_blank = association.id not in self.associations
        if self.has_accounts and (is_blank or spec.account not in (None, association.account)):
            default = self._config.default_account
            if own or self._config.require_association or spec.account not in (None, default):
                where = f"the account {spec.account!r}" if spec.account else f"the queue {queue!r}"
                names = sorted({f"{a.account}{f' in {a.queue}' * bool(a.queue)}" for a in own})
                hint = f"yours are: {', '.join(names)}" if own else "an administrator can add one"
                raise Refused(f"{spec.user} has no association for {where}", hint, Code.ACCOUNT)
            if not self.account(default):
                problem = f"the default account {default!r} does not exist"
                raise Refused(problem, "an administrator can add it", Code.ACCOUNT)
        allowed = self.allowed_qos(association)
        if is_admin and (is_blank or association.id == _ROOTS_OWN) and allowed == (NORMAL,):
            allowed = tuple(self.qos)
        name = spec.qos or self.qos_of(association, None).name
        if self.has_qos and name not in allowed:
            problem = f"{spec.user} may not use the QOS {name!r} in {association.account!r}"
            raise Refused(problem, f"choose one of these: {', '.join(allowed) or 'none'}", Code.QOS)
