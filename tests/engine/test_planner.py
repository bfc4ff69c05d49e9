"""The planner and the pass against the plain reference, on seeded random work."""

import random

import pytest

from rota.engine import blockers, forecast
from rota.engine.scheduling.plan import Plan
from rota.model.config import Policy, QueueConfig
from rota.model.job import ACTIVE, State
from rota.model.spec import Request, Spec
from rota.simulate.replay import LoggedJob, replay
from tests.engine import reference
from tests.engine.reference import Ask, Booking
from tests.engine.world import World, machine


def random_world(rng, policy="hybrid"):
    kinds = [(4, 8000, 0), (4, 8000, 0), (6, 4000, 2)][: rng.choice([1, 3])]
    capacity = [rng.choice(kinds) for _ in range(rng.choice([1, 3, 7]))]
    machines = [machine(f"n{n}", c, m, ("t",) * g) for n, (c, m, g) in enumerate(capacity)]
    return World(*machines, config=f'[queues.main]\npolicy = "{policy}"'), capacity


def random_ask(rng, capacity):
    while True:
        amounts = (
            rng.choice([1, 1, 2, 3, 4]),
            rng.choice([0, 0, 1000, 5000]),
            rng.choice([0, 0, 0, 1]),
        )
        ask = Ask(rng.choice([1, 1, 1, 2, 3, 5]), amounts, rng.choice([10, 25, 60, 200, 700]))
        if reference.earliest(capacity, [], 0, ask) == 0:
            return ask


def request_fields(ask):
    cpus, memory_mb, gpus = ask.amounts
    return {
        "nodes": ask.nodes,
        "cpus_per_task": cpus,
        "memory_mb": memory_mb or None,
        "gpus_per_node": gpus,
    }


def bookings_of(world, jobs):
    return [
        Booking(
            int(s.node[1:]), job.run.started_at, job.deadline, (s.cpus, s.memory_mb, len(s.gpus))
        )
        for job in jobs
        if job.state in ACTIVE
        for s in job.run.shares
    ]


@pytest.mark.parametrize("seed", range(30))
def test_each_reservation_is_the_earliest_and_books_nothing_twice(seed):
    rng = random.Random(seed)
    world, capacity = random_world(rng)
    for ask in (random_ask(rng, capacity) for _ in range(12)):
        world.submit(time=ask.duration, **request_fields(ask))
    bookings = bookings_of(world, world.cluster.jobs.values())
    plan = Plan(world.cluster.hosts.timeline, world.now)
    for ask in (random_ask(rng, capacity) for _ in range(60)):
        spec = Spec(request=Request(**request_fields(ask)))
        (shape,) = world.cluster.queues.terms(spec, "main").shapes
        not_before = world.now + rng.randrange(900) if rng.random() < 0.1 else float("-inf")
        start, end, layout, *_ = placement = plan.earliest(shape, ask.duration, not_before)

        assert start == reference.earliest(capacity, bookings, max(world.now, not_before), ask)
        assert len(layout) == ask.nodes
        assert all(
            reference.has_room(capacity, bookings, n, start, end, ask.amounts) for n in layout
        )
        if rng.random() < 0.9:
            plan.reserve(shape, placement)
            bookings += [Booking(node, start, end, ask.amounts) for node in layout]


@pytest.mark.parametrize("policy", list(Policy))
@pytest.mark.parametrize("seed", [*range(12), 165])
def test_no_reservation_is_delayed_and_every_job_starts(seed, policy):
    rng = random.Random(seed)
    world, capacity = random_world(rng, policy)
    cluster, asks, ends = world.cluster, {}, {}

    def check(action):
        """Whatever starts out of turn leaves the first waiting job its time."""
        before = {job.id for job in cluster.jobs.values() if job.state in ACTIVE}
        action()
        world.check()
        running = [job for job in cluster.jobs.values() if job.state in ACTIVE]
        for job in (job for job in running if job.id not in before):
            ends[job.id] = world.now + rng.choice([1, 0.5, 0.1]) * asks[job.id].duration
        if order := world.line():
            head = cluster.jobs[order[0]]
            in_turn = [
                j
                for j in running
                if j.id in before or (j.place or (0, j.id)) < (head.place or (0, head.id))
            ]
            promised, now_possible = (
                reference.earliest(capacity, bookings_of(world, jobs), world.now, asks[head.id])
                for jobs in (in_turn, running)
            )
            was_moved_back = head.place and head.place[0] > world.now
            assert world.now < promised and (was_moved_back or promised == now_possible)
            assert policy != Policy.FCFS or in_turn == running
        # The pass that was kept has done all that a new one would. On several nodes, a new one
        # may reserve others that are free as soon, so there the kept plan is the judge.
        if len(capacity) == 1:
            cluster.scheduler.start_afresh()
            cluster.scheduler.run(world.now, lambda *_: pytest.fail("missed"))
        for job in order[: cluster.scheduler.lines["main"].depth]:
            plan, (ticket,) = (
                cluster.scheduler._pass.plan,
                cluster.waiting.tickets(cluster.jobs[job]),
            )
            assert not plan.fit_now(ticket.shape, world.now, ticket.duration_s)

    def submit():
        ask = asks[cluster.next_id] = random_ask(rng, capacity)
        world.submit(time=ask.duration, **request_fields(ask))

    while len(asks) < 50 or ends:
        if len(asks) < 50 and (not ends or rng.random() < 0.65):
            world.now += min([3, *((end - world.now) / 2 for end in ends.values())])
            check(submit)
        else:
            job = min(ends, key=ends.get)
            end = ends.pop(job)
            # One at a time, so that no claim is overdue.
            world.now = (world.now + end) / 2 if end in ends.values() else end
            check(lambda job=job: world.end(job))
    assert not cluster.waiting.jobs and len(world.launches) == 50


def random_log(seed):
    rng, now, jobs = random.Random(seed), 1000, []
    for number in range(200):
        now += rng.choice([0, 1, 30, 200])
        limit = rng.choice([60, 300, 3000])
        run = rng.choice([limit, rng.randint(1, limit)])
        jobs.append(
            LoggedJob(str(number), now, run, rng.choice([1, 1, 2, 5, 16]), limit, rng.choice("abc"))
        )
    return jobs


@pytest.mark.parametrize("seed", range(10))
def test_easy_is_the_textbook_algorithm(seed):
    jobs = random_log(seed)
    assert replay(jobs, 16, QueueConfig(policy=Policy.EASY)) == reference.textbook_easy(jobs, 16)


@pytest.mark.parametrize("policy", list(Policy))
def test_the_simulator_schedules_as_the_whole_engine_does(policy):
    # No two events coincide, since the engine would make a pass for each.
    jobs = [
        j._replace(submitted_at=j.submitted_at + n / 1024, run_s=j.run_s - n / 2**20)
        for n, j in enumerate(random_log(0), 1)
    ]
    config = f'[priority]\nfair_share = 0\n[queues.main]\npolicy = "{policy}"'
    world = World(machine("n1", 16), config=config)
    starts, coming = {}, list(jobs)
    while coming or world.active():
        running = {n: starts[n] + jobs[n - 1].run_s for n in map(int, world.active())}
        world.now = min([*running.values(), *(job.submitted_at for job in coming[:1])])
        if world.now in running.values():
            world.end(min(running, key=running.get))
        else:
            job = coming.pop(0)
            world.submit(
                cpus_per_task=job.processors,
                time=job.limit_s,
                spec={"user": job.user, "uid": ord(job.user)},
            )
        starts |= {n: world.now for n in map(int, world.active()) if n not in starts}
    assert [starts[n] for n in sorted(starts)] == replay(jobs, 16, QueueConfig(policy=policy))


@pytest.mark.parametrize("policy", list(Policy))
@pytest.mark.parametrize("seed", range(3))
def test_estimates_come_true_when_jobs_run_to_their_limits(seed, policy):
    def build():
        rng = random.Random(seed)
        world, capacity = random_world(rng, policy)
        for number in range(1, 25):
            ask, after = random_ask(rng, capacity), rng.choice(["", "", f"afterok:{number - 1}"])
            spec = {"begin_at": rng.choice([None, None, None, 1500.5])}
            world.submit(
                time=ask.duration,
                after=after * (number > 1),
                spec=spec,
                **request_fields(ask),
            )
        return world

    estimates, world = forecast.full(build().cluster, lambda: True), build()
    pending = [job for job in world.cluster.jobs.values() if job.state is State.PENDING]
    while any(job.state is State.PENDING for job in pending):
        running = [world.job(label) for label in world.active()]
        world.now = min([*(job.deadline for job in running), world.cluster.next_begin_at() or 1e9])
        world.end(*(job.id for job in running if job.deadline == world.now))
    assert {job.id: job.run.started_at for job in pending} == {
        job: e.start for job, e in estimates.items()
    }


@pytest.mark.parametrize("policy", list(Policy))
@pytest.mark.parametrize("seed", range(8))
def test_every_job_in_line_is_told_a_cause_and_whom_it_waits_for(seed, policy):
    def build():
        rng = random.Random(seed)
        world, capacity = random_world(rng, policy)
        for ask in (random_ask(rng, capacity) for _ in range(12)):
            world.submit(time=ask.duration, **request_fields(ask))
        return world.cluster

    estimates, cluster = forecast.full(build(), lambda: True), build()
    for job in estimates:
        found = blockers.of(cluster, cluster.jobs[job], estimates)
        assert found.cause and (found.holding or found.ahead), job
