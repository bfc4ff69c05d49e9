"""Verdicts on single conditions, which are stored apart until their job is next stored."""

from rota.model.dependency import Ruling
from rota.model.records import Changes, Snapshot


class Rulings(dict[int, list[int]]):
    """By job, the positions of its conditions that have one."""

    def __init__(self, snapshot: Snapshot) -> None:
        """This brings the snapshot's jobs up to date."""
        jobs = snapshot.jobs if snapshot.rulings else ()
        dependencies = {job.id: job.dependency for job in jobs if job.dependency}
        for ruling in snapshot.rulings:
            if dependency := dependencies.get(ruling.job):
                condition = dependency.conditions[ruling.position]
                condition.verdict, condition.met_at = ruling.verdict, ruling.met_at
                self.setdefault(ruling.job, []).append(ruling.position)

    def record(self, ruling: Ruling, changes: Changes) -> None:
        if ruling.job not in changes.jobs:
            changes.rulings[ruling.job, ruling.position] = ruling
            self.setdefault(ruling.job, []).append(ruling.position)

    def supersede(self, job_id: int, changes: Changes) -> None:
        for position in self.pop(job_id):
            changes.rulings[job_id, position] = None
