"""The real engine and store, with a made-up clock and nodes that do as they are told."""

import shlex
from collections import Counter

from msgspec.structs import replace

from rota.engine import admission, control, gangs, lifecycle, nodes, takeover, turn
from rota.engine.cluster import Cluster, Start, earliest_begin
from rota.engine.hosts import Promised
from rota.engine.reasons import Reasons
from rota.model.chore import Chore
from rota.model.config_file import parse_config
from rota.model.dependency import parse_dependency
from rota.model.gang import Group
from rota.model.indexes import Indexes
from rota.model.job import ACTIVE, LIVE, Cause, Exit, State
from rota.model.messages import Exited, Forget, Inventory, Stop
from rota.model.node import Gpu, Health, Machine
from rota.model.records import Snapshot
from rota.model.selector import Selector
from rota.model.spec import Array, Draft, Request, Spec, Work
from rota.slurm import sacctmgr


def machine(name, cpus=4, memory_mb=16000, gpus=(), **fields):
    return Machine(name, cpus, memory_mb, tuple(map(Gpu, range(len(gpus)), gpus)), **fields)


def manage(cluster, *commands):
    for verb, *words in map(shlex.split, commands):
        assert sacctmgr.CHANGES[verb][0](cluster, sacctmgr.parse(verb, words))


class World:
    latest = 0.0  # that the clock has shown

    def __init__(self, *machines, config="", store=None):
        self.config, self.store, self.now = parse_config(config.encode()), store, 1000.0
        self.machines = {m.name: m for m in machines or [machine("n1")]}
        self.cluster = Cluster(self.config, Snapshot(), self.now)
        self.running = {name: set() for name in self.machines}
        self.exits = {name: {} for name in self.machines}
        self.launches, self.stops = Counter(), set()
        self.loses_orders, self.events = False, []
        self.connect()

    def connect(self):
        for name, hardware in self.machines.items():
            exited = [Exited(*pair) for pair in self.exits[name].items()]
            self.do(
                nodes.on_inventory, Inventory(hardware, Health(), [*self.running[name]], exited)
            )

    def crash(self):
        since = self.now - self.config.cluster.keep_finished
        self.cluster = Cluster(self.config, self.store.load(since), self.now)

    def do(self, action=lambda _: None, *args, **kwargs):
        self.cluster.now = self.now
        result = action(self.cluster, *args, **kwargs)
        turn.advance(self.cluster)
        output = self.cluster.take_output()
        self.events += output.changes.events
        if self.store and output.changes:
            self.store.commit(output.changes, {})
        for node, effect in () if self.loses_orders else output.effects:
            if isinstance(effect, Start | Chore):
                step = effect.step.id if isinstance(effect, Start) else effect.id
                if step not in self.running[node] | self.exits[node].keys():
                    self.running[node].add(step)
                    self.launches[step, node] += 1
            elif isinstance(effect, Forget):
                self.exits[node].pop(effect.step, None)
            elif isinstance(effect, Stop):
                self.stops.add(effect.step)
        return result

    def wait(self, seconds):
        self.now += seconds
        self.do()

    def submit(
        self, *, after="", array="", held=False, spec=None, gang=None, name="job", **request
    ):
        text, _, throttle = array.partition("%")
        indexes = Indexes.parse(text) if text else None
        fields = {"user": "u", "is_batch": True} | (spec or {})
        if indexes:
            most = int(throttle) if throttle else None
            fields["array"] = Array(len(indexes), indexes.first, indexes.last, throttle=most)
        fields["time_limit_s"] = request.pop("time", None)
        dependency = parse_dependency(after)
        if dependency and self.store:
            stored = self.history.jobs({c.job for c in dependency.conditions})
            self.cluster.recall(job for job in stored if job.state not in LIVE)
        spec = Spec(request=Request(**request), **fields)
        if gang:
            spec = takeover.join(self.cluster, self.cluster.gangs.by_id[gang[0]], gang[1], spec)
        draft = Draft(spec, Work(name, script=b"x"))
        job = self.do(admission.submit, draft, indexes=indexes, dependency=dependency, held=held)
        return job.array_id or job.id

    def jobs(self, text):
        return control.find(self.cluster, Selector.parse(str(text)))

    def job(self, text):
        (job,) = self.jobs(text)
        return job

    def state(self, text):
        return self.job(text).state

    def act(self, text, action, **kwargs):
        selectors = [Selector.parse(str(text))]
        return self.do(control.for_each, selectors, lambda c, job: action(c, job, **kwargs))

    def cancel(self, text):
        return self.act(text, control.cancel, uid=0)

    def end(self, *texts, code=0, cause=Cause.EXITED):
        """End these jobs, all in one turn."""
        ids = {job.id for text in texts for job in self.jobs(text)}
        steps = [
            (node, s) for node, running in self.running.items() for s in running if s.job in ids
        ]
        assert steps or not texts, f"{texts} are not running"
        self.end_steps(steps, code, cause)

    def end_steps(self, steps, code, cause):
        exit = Exit(self.now, (code,), cause)
        for node, step in steps:
            self.running[node].remove(step)
            self.exits[node][step] = exit
        heard = [(node, step) for node, step in steps if self.is_online(node)]
        self.do(lambda cluster: [lifecycle.on_exit(cluster, *each, exit) for each in heard])

    def is_online(self, node):
        return node in self.cluster.hosts.named and self.cluster.hosts.named[node].online

    def line(self, name="main"):
        return [place[2] for place in self.cluster.waiting.backlog.first_in(name, 10**6)]

    def manage(self, *commands):
        """As with sacctmgr."""
        for command in commands:
            self.do(manage, command)

    def gang(self, name, *groups, time=None, spec=None, **options):
        """Each group is a count and the fields of a request. They are named a, b and so on."""
        model = Spec(**{"user": "u", "time_limit_s": time} | (spec or {}))
        named = [
            Group(letter, size, replace(model, request=Request(**request)))
            for letter, (size, request) in zip("abcdefgh", groups, strict=False)
        ]
        return self.do(gangs.create, name, named, **options).id

    def reason(self, text):
        return Reasons(self.cluster).of(self.job(text))

    def active(self):
        return [job.label for job in self.cluster.jobs.values() if job.state in ACTIVE]

    def check(self):
        """Nothing is booked twice, and the indexes equal a plain recount."""
        cluster = self.cluster
        active = [job for job in cluster.jobs.values() if job.state in ACTIVE]
        booked = {job.id: job.run.shares for job in active}
        booked |= {chore.id: chore.held for chore in cluster.chores.values() if chore.held}
        promised = {job.id for job in cluster.jobs.values() if job.promise}
        assert cluster.hosts.timeline.claims.keys() == {*booked, *map(Promised, promised)}
        for name, hardware in self.machines.items():
            shares = [s for held in booked.values() for s in held if s.node == name]
            gpus = [gpu for share in shares for gpu in share.gpus]
            assert sum(share.cpus for share in shares) <= hardware.cpus
            assert sum(share.memory_mb for share in shares) <= hardware.memory_mb
            assert len(gpus) == len(set(gpus)) and set(gpus) <= set(range(len(hardware.gpus)))
        pending = (j for j in cluster.jobs.values() if j.state is State.PENDING and not j.promise)
        begins = {job.id: at for job in pending if (at := earliest_begin(job)) is not None}
        # A job that was ready stays so if the clock is set back.
        assert all(begins[job] <= max(cluster.now, self.latest) for job in cluster.waiting.jobs)
        assert cluster.waiting.jobs.keys() >= {j for j, at in begins.items() if at <= cluster.now}
        for name, line in cluster.scheduler.lines.items():
            tickets = [t for held in cluster.scheduler.tickets.values() for t in held]
            assert list(line.order) == sorted(t for t in tickets if t.line == name)
        assert set(self.launches.values()) <= {1}
