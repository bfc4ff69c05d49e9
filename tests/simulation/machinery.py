"""Stand-ins for all that is not deterministic: event loops, sockets, and shepherds."""

import asyncio
from collections import deque
from contextlib import contextmanager, suppress
from heapq import heappop, heappush
from itertools import count
from types import SimpleNamespace

from rota.model.errors import Refused


class Loop(asyncio.AbstractEventLoop):
    """One process's. Killing the process is dropping its loop."""

    def __init__(self, clock):
        self._clock, self._ready, self._timers, self._order = clock, deque(), [], count()
        self._tasks = []

    @contextmanager
    def entered(self):
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(outer)

    def run_what_is_due(self):
        while self._timers and self._timers[0][0] <= self.time():
            self._ready.append(heappop(self._timers)[2])
        with self.entered():
            while self._ready:
                handle = self._ready.popleft()
                if not handle.cancelled():
                    handle._callback(*handle._args)
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            with suppress(Refused):
                task.result()

    def close(self):
        for task in self._tasks:
            task._log_destroy_pending = False
            task.get_coro().close()

    def time(self):
        return self._clock()

    def call_soon(self, callback, *args, context=None):
        self._ready.append(handle := asyncio.Handle(callback, args, self))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self)
        heappush(self._timers, (self.time() + delay, next(self._order), handle))
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, work, **_):
        self._tasks.append(task := asyncio.Task(work, loop=self))
        return task

    def run_in_executor(self, _executor, work, *args):
        (future := self.create_future()).set_result(work(*args))
        return future

    def get_debug(self):
        return False


class Inert:
    """Takes any call, does nothing, and is false and empty."""

    def __init__(self, *_, **__):
        pass

    def __getattr__(self, _name):
        return self

    def __call__(self, *_, **__):
        return self

    def __bool__(self):
        return False


class Socket:
    """In place of either end of a connection. The simulation sets `send`."""

    def __init__(self, on_message):
        self.on_message = on_message


class Connection:
    def __init__(self, route, controller, node):
        self.route, self.controller, self.node = route, controller, node
        self.orders, self.reports = [], [b""]  # on their way; the first is the greeting
        self.echoes = []  # messages that are to arrive again, each with its queue
        self.is_unsound = False  # Then TCP would break it, sooner or later.


class Shepherd:
    """It and its record outlive the agent. It also stands for its own folder."""

    def __init__(self, node):
        self.node, self.record, self.slot = node, None, None
        self.is_alive, self.is_stopping = True, False

    @property
    def is_running(self):
        return self.is_alive and self.record and "exit" not in self.record

    def __truediv__(self, _name):
        return self

    def obey(self, order):
        if order["type"] == "Launch":
            self.record, self.is_stopping = {"step": order["step"], "gpus": order["gpus"]}, False
            self.node.launches[order["step"], self.node.name] += 1
        self.is_stopping |= order["type"] == "Stop"

    def end(self, exit):
        self.record["exit"] = exit
        if self.slot:
            self.slot.listener(self.slot, {"type": "Exited", "exit": exit})


class Slot:
    def __init__(self, shepherd, listener):
        self.folder, self.listener, self.greeted, self.reusable = shepherd, listener, True, True
        self.step = self.exit = self.held = self.link = None

    @classmethod
    def create(cls, spool, _cgroup, listener):
        spool.shepherds.append(shepherd := Shepherd(spool.node))
        (slot := cls(shepherd, listener)).connect()
        return slot

    def connect(self):
        if self.folder.is_alive:
            self.link, self.folder.slot = True, self

    def send(self, order):
        if self.link:
            self.folder.obey(order)

    def read_record(self):
        return self.folder.record

    def discard(self):
        self.folder.node.spool.shepherds.remove(self.folder)


class Spool(SimpleNamespace):
    """A node's folder, and every folder in it."""

    def __truediv__(self, _name):
        return self

    def is_dir(self):
        return True

    def iterdir(self):
        return self.shepherds

    def write_text(self, _text):
        pass
