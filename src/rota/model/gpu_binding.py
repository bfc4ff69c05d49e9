"""Which of a step's GPUs on a node each of its tasks sees, as `--gpu-bind` writes it."""

import re

from rota.model.errors import Refused

_COUNT, _INDEX = "[1-9][0-9]{0,3}", "[0-9]{1,4}"
_BINDING = re.compile(
    rf"none|closest|(?:per_task|single):{_COUNT}|map_gpu:{_INDEX}(?:,{_INDEX}){{0,255}}"
)


def parse(text: str) -> str:
    binding = text.lower().removeprefix("verbose").removeprefix(",") or "closest"
    if not _BINDING.fullmatch(binding):
        hint = "write none, closest, per_task:N, single:N or map_gpu:0,1"
        raise Refused(f"Rota has no GPU binding {text!r}", hint)
    return binding


def visible(
    binding: str, gpus_per_task: int | None, gpus: tuple[int, ...], tasks: int
) -> list[tuple[int, ...]]:
    """For each task on the node. Rota knows no topology, so every GPU is the closest."""
    kind, _, text = binding.partition(":")
    if kind in ("", "closest") and 0 < (gpus_per_task or 0) * tasks <= len(gpus):
        kind, text = "per_task", str(gpus_per_task)
    if not (text and gpus):
        return [gpus] * tasks
    numbers = list(map(int, text.split(",")))
    size = min(numbers[0], len(gpus)) if kind == "per_task" else 1

    def first(task: int) -> int:
        if kind == "map_gpu":
            return numbers[task % len(numbers)]
        return task // numbers[0] if kind == "single" else task * size

    return [
        tuple(gpus[(first(task) + offset) % len(gpus)] for offset in range(size))
        for task in range(tasks)
    ]
