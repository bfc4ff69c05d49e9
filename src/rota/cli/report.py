"""rota report."""

from rota.cli.output import JSON, print_object, print_rows
from rota.cli.selection import look_up, selected
from rota.controller.call import Call
from rota.model.job import LIVE, State
from rota.monitor.report import comparison, report_on
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import UsageError


async def report(call: Call, args: Arguments) -> None:
    selectors = selected(args)
    if len(selectors) > 1:
        raise UsageError("name one job or array")
    found = await report_on(call, str(selectors[0]), await look_up(call, selectors))
    if "json" in args:
        return print_object(call, found)
    states = found["states"]
    is_array = sum(states.values()) > 1
    summary = ", ".join(
        f"{count} {state}" if is_array else state for state, count in states.items()
    )
    call.say(f"{'Array' if is_array else 'Job'} {found['id']} ({found['name']}): {summary}", "")
    if found["cpus"] is None:
        return call.say("It has not run, so there is nothing to report.")
    header = "EACH TASK" if is_array else "", "ASKED", "USED", "SHARE"
    await print_rows(call, header, comparison(found))
    if found["advice"]:
        call.say("", "Next time, in place of the same options:", *found["advice"])
    if not LIVE.isdisjoint(states) or (State.COMPLETED not in states and not found["advice"]):
        call.say("", "How much memory and time it needs will show once it has completed.")
    elif not found["advice"]:
        call.say("", "It asked for about what it needed.")
    return None


REPORT = Command(
    "report",
    "Compare what a job used with what it asked for, and say what to ask for next time",
    "ID",
    [JSON],
    report,
    "For an array, the advice suits all its tasks.",
)
