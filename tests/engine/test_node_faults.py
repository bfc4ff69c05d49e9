"""The engine and store while nodes fail, repeat themselves, and run the site's commands."""

import random
from contextlib import suppress

import pytest

from rota.engine import chores, control, lifecycle, membership, nodes
from rota.model.chore import ChoreKind
from rota.model.errors import Refused
from rota.model.job import LIVE, Cause, Exit, State
from rota.model.membership import Invitation, Member, Role
from rota.store.history import History
from rota.store.store import Store
from tests.engine.test_random_faults import crash, meddle, submit
from tests.engine.world import World, machine

CLEANS = '[housekeeping]\ncommand = ["clean"]\n'
HOOKS = (
    CLEANS,
    '[prolog]\ncommand = ["prepare"]\n',
    f'[prolog]\ncommand = ["prepare"]\n{CLEANS}release_after = "0s"\n',
    f'[health_check]\ncommand = ["check"]\n{CLEANS}release_after = "30s"\n',
)


def test_a_repeated_report_changes_nothing():
    world = World(config=CLEANS)
    job = world.submit()
    (step,) = world.running["n1"]
    world.end(job, code=7)
    world.do(lifecycle.on_exit, "n1", step, Exit(world.now, (0,)))
    assert (world.state(job), world.job(job).run.code) == (State.FAILED, 7)
    assert len(world.cluster.chores) == 1
    world.check()


def test_a_late_report_of_an_earlier_run_does_not_end_the_next():
    world = World()
    job = world.submit()
    (first,) = world.running["n1"]
    world.act(job, control.requeue)
    world.end(job, code=-15)
    world.do(lifecycle.on_exit, "n1", first, Exit(world.now, (-9,)))
    assert (world.state(job), world.job(job).run.attempt) == (State.RUNNING, first.attempt + 1)


def test_a_job_that_a_node_keeps_declining_backs_off_and_is_never_held():
    world = World()
    job, pauses = world.submit(), []
    for _ in range(9):
        world.end(job, cause=Cause.DECLINED)
        declined_at = world.now
        while world.state(job) is State.PENDING and world.now < declined_at + 100:
            world.wait(1)
        pauses.append(world.now - declined_at)
    assert pauses == [0, 1, 3, 7, 15, 31, 60, 60, 60]
    world.end(job)
    assert world.state(job) is State.COMPLETED


def test_a_node_that_is_being_removed_gets_no_work_while_a_job_lets_go_of_it():
    world = World(machine("n1"), machine("n2"))
    world.cluster.members["n2"] = Member("key", Role.COMPUTE)
    world.cluster.member_names["key"] = "n2"
    world.submit(nodes=2)
    world.do(nodes.remove, ["n2"])
    later = [world.submit() for _ in range(4)]
    assert [world.state(job) for job in later] == [State.RUNNING] * 3 + [State.PENDING]


def end_anything(world, rng):
    if steps := sorted((node, step) for node, running in world.running.items() for step in running):
        cause = rng.choice([Cause.EXITED] * 12 + [Cause.DECLINED, Cause.TIMED_OUT])
        world.end_steps([rng.choice(steps)], rng.choice([0] * 9 + [1]), cause)


def fall_silent(world, rng):
    world.do(nodes.on_silence, rng.choice([*world.machines]), True, rng.random() < 0.7)


def remove(world, rng):
    if "n3" in world.cluster.members:
        world.do(nodes.remove, ["n3"])


def kill_housekeeping(world, rng):
    if found := [c for c in world.cluster.chores.values() if c.kind is ChoreKind.HOUSEKEEPING]:
        chore = rng.choice(found)
        world.do(chores.kill, chore, rng.choice(chore.active), None)


def repair(world, rng):
    with suppress(Refused):
        world.do(membership.invite, "token", Invitation(Role.COMPUTE, world.now + 1))
        world.do(membership.join, "token", "n3", "key")
    world.connect()
    world.do(nodes.set_drain, [*world.cluster.hosts.named], None)


class Site(World):
    def connect(self):
        """As at the controller's gate, a host without a key gets no hearing."""
        everyone = self.machines
        self.machines = {
            n: m for n, m in everyone.items() if n != "n3" or n in self.cluster.members
        }
        super().connect()
        self.machines = everyone


@pytest.mark.parametrize("seed", range(24))
def test_jobs_finish_and_nothing_is_booked_twice_or_stays_booked(seed, tmp_path):
    rng, store = random.Random(seed), Store(tmp_path / "db")
    store.db.run("PRAGMA synchronous = OFF")
    machines = machine("n1", gpus=("a", "b")), machine("n2", gpus=("a",)), machine("n3", 3)
    world = Site(*machines, config=HOOKS[seed % len(HOOKS)], store=store)
    world.history = History(tmp_path / "db")
    moves = [submit, repair] * 2 + [end_anything] * 10
    moves += [meddle, crash, fall_silent, remove, kill_housekeeping]
    for _ in range(300):
        with suppress(Refused):
            rng.choice(moves)(world, rng)
        world.wait(rng.choice([0, 1, 1, 40, 40, 200]))
        world.check()

    for _ in range(100):
        repair(world, rng)
        for job in list(world.cluster.jobs.values()):
            if job.state is State.PENDING and (job.hold or job.dependency):
                world.do(control.cancel, job, 0)
        world.wait(60)
        while steps := [(node, step) for node, some in world.running.items() for step in some]:
            world.end_steps(steps, 0, Cause.EXITED)
            world.check()
    assert not [job for job in world.cluster.jobs.values() if job.state in LIVE]
    assert not (world.cluster.chores or world.cluster.hosts.timeline.claims)
