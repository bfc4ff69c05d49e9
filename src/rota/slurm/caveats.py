"""Options that Rota honours, or that change nothing, except in some case. Then they are refused."""

from typing import NamedTuple

from rota.controller.call import Call
from rota.model.job import Share
from rota.model.spec import Request
from rota.slurm.command import Arguments
from rota.slurm.getopt import Caveat, UsageError


class Case(NamedTuple):
    """How a job or step may come to run."""

    spans_nodes: bool
    shares_a_node: bool  # between its tasks
    has_other_users: bool


ON_SEVERAL_NODES = Caveat(
    "on more than one node", lambda value, case: value != "off" and case.spans_nodes
)
OUT_OF_BLOCKS = Caveat(
    "other than `block`, with several nodes and several tasks on one",
    lambda text, case: (
        not text.lower().startswith(("block", "*", "pack", "nopack"))
        and case.spans_nodes
        and case.shares_a_node
    ),
)
AMONG_USERS = Caveat(
    "as `user` or `mcs` in a multi-user cluster",
    lambda value, case: value in ("user", "mcs") and case.has_other_users,
)
WITH_NEIGHBOURS = Caveat(
    "with more than one task on a node", lambda seconds, case: seconds and case.shares_a_node
)
ABOVE_ZERO = Caveat("above 0", lambda amount, _: amount)


def check(call: Call, args: Arguments, request: Request, within: tuple[Share, ...] = ()) -> None:
    """A step is `within` the shares of its job."""
    for option in args.command.grammar.with_caveats:
        caveat, value = option.caveat, args.get(option.key)
        if caveat and value is not None and caveat.applies(value, _case(call, request, within)):
            raise UsageError(f"Rota does not support --{option.key} {caveat.case}")


def _case(call: Call, request: Request, within: tuple[Share, ...]) -> Case:
    fewest = request.nodes or len(request.required_nodes or within) or 1
    each = request.tasks_per_node or max((share.tasks for share in within), default=1)
    tasks = request.tasks or fewest * each
    most = request.max_nodes or request.nodes or len(within) or max(tasks, request.gpus or 1)
    return Case(
        min(most, request.tasks or most, len(call.service.cluster.hosts.named)) > 1,
        request.tasks_per_node != 1 and (tasks > fewest or bool(request.tasks_per_gpu)),
        call.service.multi_user,
    )
