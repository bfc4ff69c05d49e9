"""A planner that is slow and plainly correct, to check the real one against."""

from typing import NamedTuple


class Booking(NamedTuple):
    node: int
    start: float
    end: float
    amounts: tuple  # CPUs, memory, GPUs


class Ask(NamedTuple):
    nodes: int
    amounts: tuple  # on each node
    duration: float


def has_room(capacity, bookings, node, start, end, amounts):
    own = [b for b in bookings if b.node == node and b.start < end and b.end > start]
    for moment in {start, *(b.start for b in own if b.start > start)}:
        held = [amounts, *(b.amounts for b in own if b.start <= moment < b.end)]
        if any(sum(lane) > most for *lane, most in zip(*held, capacity[node], strict=True)):
            return False
    return True


def earliest(capacity, bookings, now, ask):
    for start in sorted({now, *(b.end for b in bookings if b.end > now)}):
        end = start + ask.duration
        able = [
            n
            for n in range(len(capacity))
            if has_room(capacity, bookings, n, start, end, ask.amounts)
        ]
        if len(able) >= ask.nodes:
            return start
    return None


def textbook_easy(jobs, processors):
    """Start times on one pool, by Lifka's rule: a shadow time, and processors to spare."""
    starts, waiting, running, coming = {}, [], [], list(range(len(jobs)))
    while coming or running:
        ends = [starts[n] + jobs[n].run_s for n in running]
        now = min(ends + [jobs[n].submitted_at for n in coming[:1]])
        running = [n for n, end in zip(running, ends, strict=True) if end > now]
        while coming and jobs[coming[0]].submitted_at == now:
            waiting.append(coming.pop(0))
        free, shadow, spare = processors - sum(jobs[n].processors for n in running), None, 0
        for n in list(waiting):
            width, ends_late = jobs[n].processors, shadow and now + jobs[n].limit_s > shadow
            if width <= free and not (ends_late and width > spare):
                starts[n], free, spare = now, free - width, spare - width * bool(ends_late)
                waiting.remove(n)
                running.append(n)
            elif shadow is None:
                limits = {r: starts[r] + jobs[r].limit_s for r in running}
                for shadow in sorted(limits.values()):
                    spare = (
                        free
                        + sum(jobs[r].processors for r in running if limits[r] <= shadow)
                        - width
                    )
                    if spare >= 0:
                        break
    return [starts[n] for n in range(len(jobs))]
