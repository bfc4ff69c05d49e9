"""The gangs, and their live placeholders and members."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from rota.model.gang import Gang, GangState
from rota.model.job import Job


@dataclass(slots=True)
class Roll:
    """By group, and then by job."""

    placeholders: defaultdict[str, dict[int, Job]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    members: defaultdict[str, dict[int, Job]] = field(default_factory=lambda: defaultdict(dict))


def everyone(groups: dict[str, dict[int, Job]]) -> list[Job]:
    return [job for jobs in groups.values() for job in jobs.values()]


class Gangs:
    def __init__(self, gangs: Iterable[Gang]) -> None:
        self.by_id: dict[int, Gang] = {}
        self.named: dict[tuple[str, str], Gang] = {}  # by user and name
        self.rolls: defaultdict[int, Roll] = defaultdict(Roll)
        self.stirred: dict[int, None] = {}
        self.stalled: dict[int, None] = {}  # A member waits for a node or a licence to come back.
        self.timers: list[tuple[float, int]] = []  # a heap
        self.due_at: dict[int, float] = {}  # each one's first
        self.has_timers = True  # A forecast supposes that members come in time.
        for gang in sorted(gangs, key=lambda gang: gang.id):
            self.put(gang)

    def put(self, gang: Gang) -> None:
        self.by_id[gang.id] = self.named[gang.owner.user, gang.name] = gang
        self.stirred[gang.id] = None

    def remove(self, gang: Gang) -> None:
        del self.by_id[gang.id]
        self.rolls.pop(gang.id, None)
        if self.named.get((gang.owner.user, gang.name)) is gang:
            del self.named[gang.owner.user, gang.name]

    def note(self, job: Job, is_live: bool) -> None:
        if job.spec.gang and (gang_id := job.spec.gang[0]) in self.by_id:
            roll = self.rolls[gang_id]
            group = (roll.placeholders if job.spec.is_placeholder else roll.members)[
                job.spec.gang[1]
            ]
            if is_live:
                group[job.id] = job
            else:
                del group[job.id]
            self.stirred[gang_id] = None

    def awaited_by(self, job: Job) -> Gang | None:
        """The gang that must get its room before this member may start."""
        gang = job.spec.gang and not job.spec.is_placeholder and self.by_id.get(job.spec.gang[0])
        return gang if gang and gang.state is GangState.RESERVING else None
