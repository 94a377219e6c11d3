"""Calling a function periodically while the main thread is blocked."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def poll_in_background(poll: Callable[[], None], interval_seconds: float) -> Iterator[None]:
    """Call `poll` from a thread while the block runs. Its exception is raised after the block."""
    stop_event = threading.Event()
    errors: list[Exception] = []

    def poll_until_stopped() -> None:
        try:
            while not stop_event.wait(interval_seconds):
                poll()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=poll_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        if errors:
            raise errors[0]
