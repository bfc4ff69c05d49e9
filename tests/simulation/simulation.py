"""A cluster under faults that a seed decides. Safety is checked at every commit.

`python -m tests.simulation.simulation FIRST LAST` runs a range of seeds.
"""

import random
import sys
import traceback
from collections import Counter
from contextlib import suppress
from itertools import count
from math import inf

from msgspec.msgpack import encode

from rota.engine import admission, control, nodes
from rota.model.accounts import ScopeId
from rota.model.config import Policy
from rota.model.config_file import parse_config
from rota.model.dependency import Verdict
from rota.model.errors import Refused
from rota.model.job import LIVE, State
from rota.model.spec import Context, Draft, Spec, Work
from rota.store.database import StoreError
from tests.engine import test_gangs as gangs
from tests.engine import test_ledger as ledger
from tests.engine import test_random_faults as jobs
from tests.engine.test_node_faults import HOOKS
from tests.engine.world import World, machine
from tests.simulation.machinery import Connection
from tests.simulation.processes import Controller, Crash, Node, isolated

MOVES = 50
MISHAPS = "lost", "reordered", "repeated", "repeated"
MACHINES = machine("n1", gpus=("a", "b")), machine("n2", 3, gpus=("a",)), machine("n3", 6)
BLOBS = {b"": encode(Context()), b"x": b"true"}
TIMES = '[cluster]\ntorpid_after = "2s"\nlost_after = "4s"\n'
CONFIGS = [
    parse_config((TIMES + ledger.CONFIG.format(policy, depth) + hooks).encode())
    for policy in Policy
    for depth in (2, 100)
    for hooks in ("", "", *HOOKS[:3])
]


class Simulation(World):
    """`crash_at` picks one boundary, before or after a commit, in place of all other faults."""

    def __init__(self, seed, crash_at=None):
        self.rng, self.crash_at, self.boundaries = random.Random(seed), crash_at, -inf
        self.now, self.elapsed_s, self.fault_rate = 10.0**6, 0.0, 0.0
        self.config, self.machines = self.rng.choice(CONFIGS), {m.name: m for m in MACHINES}
        self.launches, self.holding, self.numbers = Counter(), set(), count(1)
        self.acknowledged, self.submissions = {}, Counter()
        self.nodes = [Node(self, each) for each in MACHINES]
        self.connections, self.frozen, self.controller = {}, [], None

    cluster = property(lambda self: self.controller.cluster)
    store = property(lambda self: self.controller.store)
    history = property(lambda self: self.controller.history)

    def run(self):
        with isolated(self):
            try:
                self._run()
            finally:
                for process in filter(None, (self.controller, *self.frozen, *self.nodes)):
                    process.loop.close()
        return self

    def _run(self):
        self.controller = Controller(self)
        for node in self.nodes:
            node.start_agent()
        self.do(ledger.define_accounts, self.rng)
        self.deliver()
        self.boundaries = 0
        is_faulty = self.crash_at is None
        self.fault_rate = self.rng.choice([0.01, 0.04]) * is_faulty
        for _ in range(MOVES):
            with suppress(Refused):
                self.rng.choice(USES + FAULTS * is_faulty)(self, self.rng)
            self.deliver(chance=0.8)
        self.fault_rate = 0
        self.finish_everything()
        self.check_history()

    # What users do.

    def do(self, action=lambda _: None, *args, **kwargs):
        """Like a client, it sends a submission again until it has an answer."""
        if action is admission.submit:
            kwargs["key"] = b"%d" % next(self.numbers)
        while True:
            controller = self.controller
            change = controller.change(lambda cluster: action(cluster, *args, **kwargs), BLOBS)
            reply = controller.loop.create_task(change)
            self.run_controller()
            if reply.done() or "key" not in kwargs:
                break
        if not reply.done():
            raise Refused("the controller went away")
        if "key" in kwargs:
            job = reply.result()
            self.acknowledged[job.array_id or job.id] = job.spec.array.count if job.array_id else 1
        return reply.result()

    def end_a_step(self, rng):
        if running := [(node, each) for node in self.nodes for each in node.running()]:
            node, shepherd = rng.choice(running)
            cause = rng.choice(["exited"] * 8 + ["lost", "timed_out"] * bool(self.fault_rate))
            code = rng.choice([0, 0, 0, 1]) if self.fault_rate else 0
            with node.loop.entered():
                shepherd.end({"at": self.now, "codes": (code,), "cause": cause})

    def wait(self, seconds):
        self.now, self.elapsed_s = self.now + seconds, self.elapsed_s + seconds

    # Processes and the network.

    def run_controller(self):
        try:
            self.controller.loop.run_what_is_due()
        except Crash:
            self.restart_controller()

    def restart_controller(self):
        old, self.controller = self.controller, Controller(self)
        old.loop.close()
        for connection in [c for c in self.connections.values() if c.controller is old]:
            self.hang_up(connection)

    def at_boundary(self, may_fail):
        self.boundaries += 1
        if self.boundaries == self.crash_at or self.happens():
            raise Crash
        if may_fail and self.happens():
            raise StoreError("database or disk is full")

    def happens(self, times=1):
        return self.fault_rate and self.rng.random() < self.fault_rate * times

    def hang_up(self, connection):
        if connection and self.connections.pop(connection.route, None):
            connection.controller.agents._on_disconnect()
            if connection.node.connection is connection:
                connection.node.connection = None

    def send_orders(self, route, data):
        if connection := self.connections.get(route):
            connection.orders.append(data)
        return bool(connection)

    def deliver(self, chance=1):
        """Until all is quiet, or else some messages are left to arrive late."""
        is_busy = True
        while is_busy:
            self.run_controller()
            for node in self.nodes:
                node.loop.run_what_is_due()
                if not (node.connection or node.is_cut_off):
                    route = b"%d" % next(self.numbers)
                    node.connection = Connection(route, self.controller, node)
                    self.connections[route] = node.connection
            is_busy = False
            for each in list(self.connections.values()):
                for data in self.arrivals(each, each.reports, chance):
                    with each.controller.loop.entered():
                        each.controller.socket.on_message(each.route, data, "")
                    is_busy = True
                for data in self.arrivals(each, each.orders, chance):
                    with each.node.loop.entered():
                        each.node.socket.on_message(data)
                    is_busy = True

    def arrivals(self, connection, queue, chance):
        if connection.controller in self.frozen and queue is connection.reports:
            return
        while queue and self.rng.random() < chance:
            mishap = self.rng.choice(MISHAPS) if self.happens(times=4) else None
            connection.is_unsound |= bool(mishap)
            data = queue.pop(self.rng.randrange(len(queue)) if mishap == "reordered" else 0)
            if mishap == "repeated":
                connection.echoes.append((queue, data))
            if mishap != "lost":
                yield data

    # What must hold.

    def check_commit(self, changes):
        self.holding = ledger.check(self, self.holding)
        submitted = {event.job for event in changes.events if event.name == "submit"}
        self.submissions.update(filter(None, (changes.jobs[job].key for job in submitted)))
        assert set(self.submissions.values()) <= {1}, "a retry made a second job"
        if unseen := self.acknowledged.keys() - self.cluster.jobs.keys():
            assert unseen <= {job.id for job in self.history.jobs(unseen)}, "a job is missing"

    def finish_everything(self):
        for node in self.nodes:
            node.is_cut_off = False
        for each in list(self.connections.values()):
            if each.is_unsound or each.controller is not self.controller:
                self.hang_up(each)
        self.wait(1)
        self.deliver()
        for _ in range(100):
            with suppress(Refused):
                self.do(ledger.lift_limits)
                self.do(_repair)
            self.wait(1)
            self.now += 500  # Time limits, back-offs and reservations pass, but nobody is silent.
            self.deliver()
            while any(node.running() for node in self.nodes):
                for _ in range(4):
                    self.end_a_step(self.rng)
                self.deliver()
            if not (
                any(j.state in LIVE for j in self.cluster.jobs.values()) or self.cluster.chores
            ):
                return
        raise AssertionError([job for job in self.cluster.jobs.values() if job.state in LIVE])

    def check_history(self):
        stored = self.history.jobs_since(0)
        tasks = Counter()
        for job in stored:
            tasks[job.array_id or job.id] += job.task_count
        assert {job: tasks[job] for job in self.acknowledged} == self.acknowledged
        assert set(self.launches.values()) <= {1}
        assert not (self.cluster.hosts.timeline.claims or any(j.state in LIVE for j in stored))
        assert not any(
            each.slot and each.slot.step for n in self.nodes for each in n.spool.shepherds
        )
        launched = {step[:2] for step, _ in self.launches}
        for job in stored:
            if job.state is State.COMPLETED and job.spec.is_batch:
                assert (job.id, job.run.attempt) in launched, "a job completed without running"
        runs = [run for job in stored for run in (*job.earlier_runs, job.run) if run]
        cpu_s = sum((r.ended_at - r.started_at) * share.cpus for r in runs for share in r.shares)
        charged_s = self.cluster.ledger.tallies[ScopeId("", "root")].used_s("cpu", 0)
        assert abs(charged_s - cpu_s) < 1


def _repair(cluster):
    """What only a person can mend."""
    nodes.set_drain(cluster, list(cluster.hosts.named), None)
    for job in [job for job in cluster.jobs.values() if job.state is State.PENDING]:
        is_doomed = job.dependency and job.dependency.verdict is Verdict.NEVER
        if is_doomed or job.spec.request.reservation:
            control.cancel(cluster, job, 0)
        elif job.hold:
            control.hold(cluster, job, None)


def pass_time(sim, rng):
    for _ in range(rng.choice([1, 1, 5])):
        sim.wait(1)
        sim.deliver(chance=0.9)
    sim.now += rng.choice([0, 60, 200])


def make_a_crew(sim, rng):
    shapes = [{"cpus_per_task": rng.randint(1, 3)} for _ in range(2)]
    if rng.random() < 0.5:
        gangs.het(sim, *shapes)
    else:
        gang = sim.gang(rng.choice("ghij"), (2, shapes[0]), timeout_s=300)
        sim.submit(gang=(gang, "a"), array=rng.choice(["", "1-3"]))


def reconfigure(sim, rng):
    sim.config = rng.choice(CONFIGS)
    sim.controller.loop.create_task(sim.controller.reload())
    sim.run_controller()


def step_the_clock(sim, rng):
    sim.latest = max(sim.latest, sim.now)
    sim.now += rng.choice([-3600, -5, 3600])


def crash_the_controller(sim, _rng):
    sim.restart_controller()


def freeze_the_controller(sim, _rng):
    """Its connections stay, with whatever is on its way."""
    sim.frozen.append(sim.controller)
    sim.controller = Controller(sim)
    for node in sim.nodes:
        node.connection = None


def wake_a_frozen_controller(sim, _rng):
    if sim.frozen:
        old = sim.frozen[-1]
        old.post(lambda cluster: admission.submit(cluster, ZOMBIE))
        with suppress(Crash):
            old.loop.run_what_is_due()


def break_a_connection(sim, rng):
    node = rng.choice(sim.nodes)
    node.is_cut_off = rng.random() < 0.5
    sim.hang_up(node.connection)


def crash_a_node(sim, rng):
    """Its agent, or the whole machine."""
    node = rng.choice(sim.nodes)
    for connection in [each for each in sim.connections.values() if each.node is node]:
        sim.hang_up(connection)
    if rng.random() < 0.4:
        node.reboot(keeps_records=rng.random() < 0.5)
    node.start_agent()


def repeat_old_messages(sim, _rng):
    for connection in sim.connections.values():
        while connection.echoes:
            queue, data = connection.echoes.pop()
            queue.append(data)


ZOMBIE = Draft(Spec("u", is_batch=True), Work("zombie", script=b"x"))
USES = [
    *[jobs.submit, ledger.submit] * 3,
    *[Simulation.end_a_step] * 8,
    *[jobs.meddle, pass_time, ledger.redefine] * 2,
    ledger.reserve,
    make_a_crew,
]
FAULTS = [
    reconfigure,
    step_the_clock,
    crash_the_controller,
    freeze_the_controller,
    wake_a_frozen_controller,
    break_a_connection,
    crash_a_node,
    *[repeat_old_messages] * 2,
]

if __name__ == "__main__":
    failed = []
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        try:
            Simulation(seed).run()
        except Exception as error:
            failed.append(seed)
            where = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {where.filename}:{where.lineno}: {error!r:.300}", flush=True)
    print(f"{len(failed)} seeds failed")
    sys.exit(bool(failed))
