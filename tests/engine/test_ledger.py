"""Seeded runs with limits, preemption and reservations. The ledger must equal a plain recount."""

import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest

from rota.engine import control, reservations
from rota.engine.scheduling.plan import Plan
from rota.model.accounts import ScopeId
from rota.model.errors import Refused
from rota.model.job import LIVE, State
from rota.model.reservation import Reservation
from rota.store.history import History
from rota.store.store import Store
from tests.engine.test_random_faults import crash, end_a_step, meddle
from tests.engine.world import World, machine, manage

USERS = {"ana": "phys", "raj": "phys", "mei": "chem", "guest": "root"}
CAPS = {"GrpJobs=": 5, "GrpTRES=cpu=": 9, "GrpTRES=node=": 3, "GrpTRES=gres/gpu=": 3}
CONFIG = """
[queues.main]
default = true
policy = "{}"
queue_depth = {}
[queues.side]
nodes = "n[2-3]"
qos = "side"
priority = 1
"""


def define_accounts(cluster, rng):
    manage(
        cluster,
        "add qos low,side",
        "add qos high priority=5 preempt=low",
        f"modify qos low set GraceTime={rng.choice([0, 100])}",
        "modify account root set qos=normal,high,low",
        "add account sci",
        "add account phys,chem parent=sci",
        *(f"add user {user} account={home}" for user, home in USERS.items() if user != "guest"),
    )


def lift_limits(cluster):
    for target in ("account sci", "account phys", "user mei", "qos low", "qos side"):
        manage(cluster, f"modify {target} set GrpJobs=-1 GrpTRES=-1")
    manage(cluster, "modify qos side set MaxTRESPU=-1")


def submit(world, rng):
    user = rng.choice(list(USERS))
    spec = {"user": user, "uid": len(user), "qos": rng.choice([None, None, "high", "low"])}
    spec["queues"] = rng.choice([(), (), ("side",), ("side", "main")])
    world.submit(
        spec=spec,
        tasks=rng.choice([None, 1, 2, 5]),
        nodes=rng.choice([None, None, 1, 2]),
        gpus=rng.choice([None, None, 1]),
        memory_mb=rng.choice([None, 6000]),
        time=rng.choice([None, 50, 500]),
        array=rng.choice(["", "", "", "0-4", "1-9:2%2"]),
        reservation=rng.choice([None, None, None, "r"]),
    )


def redefine(world, rng):
    name, most = rng.choice(list(CAPS.items()))
    target = rng.choice(["account sci", "account phys", "user mei", "qos low", "qos side"])
    name = name.replace("GrpTRES", "MaxTRESPU") if target == "qos side" else name
    parent = f"modify account chem set parent={rng.choice(['sci', 'root'])}"
    world.manage(rng.choice([parent, *[f"modify {target} set {name}{rng.randint(-1, most)}"] * 4]))


def reserve(world, rng):
    start = world.now + rng.choice([0, 100])
    nodes = (rng.choice(["n1", "n3"]),)
    world.do(reservations.put, Reservation("r", start, start + 400, nodes, tuple(USERS)))


def scopes_of(world, job):
    accounts, spec = world.cluster.ledger.accounts, job.spec
    found, account = {ScopeId("", spec.account, spec.user)}, spec.account
    while account:
        found.add(ScopeId("", account))
        account = accounts.account(account).parent
    held = job.run or job.promise
    for qos in {spec.qos, *{"side"} & {*([held.queue] if held else spec.queues)}}:
        found |= {ScopeId(qos), ScopeId(qos, user=spec.user), ScopeId(qos, spec.account)}
    return found


def recount(world, but=()):
    amounts, nodes = defaultdict(Counter), defaultdict(set)
    for job in (
        job for job in world.cluster.jobs.values() if job.state in LIVE and job.id not in but
    ):
        shares = held.shares if (held := job.run or job.promise) else ()
        for scope in scopes_of(world, job):
            amounts[scope].update(submitted=job.task_count, jobs=bool(shares))
            for share in shares:
                nodes[scope].add(share.node)
                amounts[scope].update(
                    {"cpu": share.cpus, "mem": share.memory_mb, "gres/gpu": len(share.gpus)}
                )
    return {scope: +Counter(amounts[scope], node=len(nodes[scope])) for scope in amounts}


def check(world, before):
    """`before` and the result are the jobs that hold resources."""
    cluster, counted = world.cluster, recount(world)
    world.check()
    names = "submitted", "jobs", "cpu", "mem", "node", "gres/gpu"
    tallies = cluster.ledger.tallies.items()
    held = {scope: +Counter({n: tally.held(n) for n in names}) for scope, tally in tallies}
    assert {scope: amounts for scope, amounts in held.items() if amounts} == counted
    started = cluster.ledger.running.keys() - before
    without = recount(world, started)
    for job in map(cluster.jobs.get, started):
        for cap in cluster.ledger.running[job.id].gate:
            was = without.get(cap.tally.id, Counter())[cap.rule.counts]
            # Jobs whose own QOS sets this limit count here, but do not answer to it.
            is_waived = not cap.tally.id.qos and any(
                cap.rule.key in qos.limits for qos in cluster.ledger.accounts.qos.values()
            )
            assert is_waived or counted[cap.tally.id][cap.rule.counts] <= max(cap.limit, was), (
                cap.rule.key
            )
        reservation = cluster.reservations.get("r")
        if job.run and reservation and set(job.run.nodes) & set(reservation.nodes):
            assert job.spec.request.reservation or (job.deadline or 1e18) <= reservation.start
    return set(cluster.ledger.running)


def check_nothing_is_missed(world):
    """No job is left parked whose caps have room, and the first in line does not fit now."""
    cluster = world.cluster
    backlog, plan = cluster.waiting.backlog, Plan(cluster.hosts.timeline, world.now)
    for lot in (lot for lots in backlog.lots.values() for lot in lots.values() if lot.parked):
        if lot.parked[1][0] <= lot.parked[0].room(world.now):
            ahead = (o for lots in backlog.lots.values() for o in lots.values() if o.woken)
            assert any(other.woken == lot.parked and other.unfed for other in ahead)
    firsts = (place for line in cluster.scheduler.lines for place in backlog.first_in(line, 1))
    if first := min(firsts, default=None):
        for ticket in cluster.scheduler.tickets.get(first[2], ()):
            assert ticket[:4] != first or not plan.fit_now(
                ticket.shape, world.now, ticket.duration_s
            )


@pytest.mark.parametrize("seed", range(24))
def test_the_ledger_equals_a_recount_and_no_cap_is_passed(seed, tmp_path):
    rng = random.Random(seed)
    store = Store(tmp_path / "db")
    store.db.run("PRAGMA synchronous = OFF")
    config = CONFIG.format(rng.choice(["fcfs", "easy", "conservative"]), rng.choice([2, 100]))
    machines = machine("n1", gpus=("a", "b")), machine("n2", 3, gpus=("a",)), machine("n3", 6)
    world = World(*machines, config=config, store=store)
    world.history = History(tmp_path / "db")
    world.do(define_accounts, rng)
    moves = [*[submit] * 4, *[end_a_step] * 4, meddle, meddle, redefine, redefine, reserve, crash]
    state = check(world, set())
    for _ in range(200):
        with suppress(Refused):
            rng.choice(moves)(world, rng)
        state = check(world, state)
        world.wait(rng.choice([0, 1, 60]))
        state = check(world, state)
        if world.cluster.waiting.jobs:
            check_nothing_is_missed(world)

    # Without limits, whatever can still run does.
    world.do(lift_limits)
    world.wait(1000)
    for job in list(world.cluster.jobs.values()):
        if job.state in LIVE and (job.hold or job.spec.request.reservation):
            world.do(control.cancel, job, 0)
    for _ in range(5):
        world.wait(60)
        while any(world.running.values()):
            end_a_step(world, rng)
    assert not [job for job in world.cluster.jobs.values() if job.state is State.PENDING]
    assert all(tally.is_idle for tally in world.cluster.ledger.tallies.values())
    runs = [r for j in world.history.jobs_since(0) for r in (*j.earlier_runs, j.run) if r]
    cpu_s = sum((r.ended_at - r.started_at) * share.cpus for r in runs for share in r.shares)
    assert world.cluster.ledger.tallies[ScopeId("", "root")].used_s("cpu", 0) == pytest.approx(
        cpu_s
    )
