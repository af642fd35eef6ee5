"""Work that is spread over threads."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Part], Result], parts: Sequence[Part], workers: int) -> list[Result]:
    if workers < 2 or len(parts) < 2:
        return list(map(work, parts))
    pool, results = ThreadPoolExecutor(workers), list[Callable[[], Result]]()
    try:
        for part in parts:
            try:
                results.append(pool.submit(work, part).result)
            except RuntimeError:  # the program has ended, and waits only for its background work
                results.append(functools.partial(work, part))
        return [result() for result in results]
    finally:
        pool.shutdown(cancel_futures=True)
