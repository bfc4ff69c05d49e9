"""What a pod asks of a node. These values are stored: add fields, but never rename one."""

import re
from collections.abc import Callable, Mapping, Sequence

from rota.model.value import Value

QUEUE = "kubernetes"
USER_PREFIX = "k8s:"  # With its namespace, this stands for a pod's user.
Amounts = tuple[tuple[str, int], ...]  # of resources, by Kubernetes's names and in its units
Port = tuple[str, str, int]  # protocol, address (empty for all) and number


class PodId(Value, frozen=True):
    namespace: str
    name: str
    uid: str


class Requirement(Value, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Term(Value, frozen=True, rename="camel"):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class Taint(Value, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


GPU = "nvidia.com/gpu"
FOR_GPUS = Toleration(GPU, "Exists")  # Nodes with GPUs are often kept for the pods that use them.


class Rules(Value, frozen=True, cache_hash=True):
    """Which nodes will do."""

    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[Term, ...] | None = None  # of which one must hold
    tolerations: tuple[Toleration, ...] = ()

    def admit(self, name: str, labels: Mapping[str, str], taints: Sequence[Taint]) -> bool:
        return (
            all(labels.get(key) == value for key, value in self.selector)
            and (self.terms is None or any(_holds(term, name, labels) for term in self.terms))
            and all(any(_tolerates(each, taint) for each in self.tolerations) for taint in taints)
        )


class PodRequest(Value, frozen=True, cache_hash=True):
    millicpus: int | None = None  # None goes by the job's tasks
    extras: Amounts = ()
    ports: tuple[Port, ...] = ()  # on the host
    rules: Rules = Rules()
    unsupported: str = ""  # a hard constraint that Rota cannot keep


def _difference(value: str | None, values: Sequence[str]) -> int:
    texts = [value or "", *values]
    are_numbers = len(texts) == 2 and all(re.fullmatch("[-+]?[0-9]{1,19}", text) for text in texts)
    return int(texts[0]) - int(texts[1]) if are_numbers else 0


_OPERATORS: dict[str, Callable[[str | None, Sequence[str]], bool]] = {
    "In": lambda value, values: value in values,
    "NotIn": lambda value, values: value not in values,
    "Exists": lambda value, _: value is not None,
    "DoesNotExist": lambda value, _: value is None,
    "Gt": lambda value, values: _difference(value, values) > 0,
    "Lt": lambda value, values: _difference(value, values) < 0,
}


def _holds(term: Term, name: str, labels: Mapping[str, str]) -> bool:
    tests = [(need, labels.get(need.key)) for need in term.match_expressions]
    tests += [(need, name if need.key == "metadata.name" else None) for need in term.match_fields]
    return bool(tests) and all(
        need.operator in _OPERATORS and _OPERATORS[need.operator](value, need.values)
        for need, value in tests
    )


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    matches = {"Exists": True, "Equal": toleration.value == taint.value}
    return (
        toleration.key in ("", taint.key)
        and toleration.effect in ("", taint.effect)
        and matches.get(toleration.operator or "Equal", False)
    )


def clash(one: Port, other: Port) -> bool:
    return one[::2] == other[::2] and (one[1] == other[1] or not (one[1] and other[1]))
