"""Advance reservations. These records are stored: add fields, but never rename one."""

from rota.model.value import Value


class Reservation(Value, frozen=True):
    """Whole nodes, kept for the jobs that name the reservation."""

    name: str
    start: float
    end: float
    nodes: tuple[str, ...]
    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    def state(self, now: float) -> str:
        return "ACTIVE" if self.start <= now < self.end else "INACTIVE"

    @property
    def rank(self) -> int:
        """One that has a rank may overlap others."""
        return 2 if "MAINT" in self.flags else int("OVERLAP" in self.flags)
