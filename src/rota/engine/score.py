"""Where a dependency stands, kept so that one verdict costs the same however many there are."""

from collections import Counter
from collections.abc import Iterable

from rota.model.dependency import Dependency, Verdict


class Score:
    def __init__(self, dependency: Dependency) -> None:
        self._dependency = dependency
        self._counts = Counter([condition.verdict for condition in dependency.conditions])
        self._positions: dict[int | None, list[int]] = {}
        for position, condition in enumerate(dependency.conditions):
            self._positions.setdefault(condition.job, []).append(position)

    def about(self, jobs: Iterable[int | None]) -> list[int]:
        """The positions of the conditions that name any of these."""
        return [position for job in jobs for position in self._positions.get(job, ())]

    def set(self, position: int, verdict: Verdict, met_at: float) -> None:
        condition = self._dependency.conditions[position]
        self._counts[condition.verdict] -= 1
        self._counts[verdict] += 1
        condition.verdict, condition.met_at = verdict, met_at

    @property
    def outcome(self) -> tuple[Verdict, float]:
        verdict = self._dependency.given([each for each, n in self._counts.items() if n])
        return verdict, self._dependency.met_at if verdict is Verdict.MET else 0.0
