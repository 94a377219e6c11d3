"""A `map` that runs kernels on several threads."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""A function with the signature of `map` for one sequence."""


@contextlib.contextmanager
def create_thread_mapper(thread_count: int) -> Iterator[Mapper]:
    """Yield a `Mapper` that uses up to `thread_count` threads, and returns results in order."""
    if thread_count <= 1:
        yield lambda function, items: list(map(function, items))
        return
    with ThreadPoolExecutor(thread_count - 1) as pool:

        def map_items(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
            chunk_count = max(1, min(thread_count, len(items)))

            def map_chunk(index: int) -> list[Any]:
                start, stop = (len(items) * i // chunk_count for i in (index, index + 1))
                return [function(item) for item in items[start:stop]]

            # The calling thread maps a chunk too: waking a thread costs as much as a small kernel.
            futures = [pool.submit(map_chunk, index) for index in range(1, chunk_count)]
            return map_chunk(0) + [result for future in futures for result in future.result()]

        yield map_items
