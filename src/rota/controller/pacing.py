"""Going through many items without keeping other callers waiting."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from itertools import count, islice
from typing import Any, TypeVar

T = TypeVar("T")

_SLICE, _UNBROKEN_SLICES = 100, 10  # So a listing of up to 1,000 shows a single moment.
_WORK_S = 0.003  # A small request needs several turns of the loop, and waits this long for each.


async def paced(
    items: Iterable[T], pause: Callable[[], Awaitable[object]] = lambda: asyncio.sleep(0)
) -> AsyncIterator[list[T]]:
    """The items in slices. The cluster may change between two of them."""
    items, pause_at = iter(items), 0.0
    for number in count(1):
        if not (some := list(islice(items, _SLICE))):
            return
        yield some
        if number >= _UNBROKEN_SLICES and time.perf_counter() > pause_at:
            await pause()
            pause_at = time.perf_counter() + _WORK_S


async def gathered(items: Iterable[T]) -> list[T]:
    return [item async for some in paced(items) for item in some]


async def sifted(items: list[T], is_wanted: Callable[[T], object] | None) -> list[T]:
    if is_wanted is None:
        return items
    return [item async for some in paced(items) for item in filter(is_wanted, some)]


async def ordered(items: list[T], key: Callable[[T], Any], reverse: bool = False) -> list[T]:
    keys = await gathered(map(key, items))
    positions = sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)
    return [items[position] for position in positions]
