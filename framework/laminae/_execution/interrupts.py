"""Making sure that Ctrl-C stops a run, even if the interrupted code catches or wraps it."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def detect_interrupts() -> Iterator[Callable[[], None]]:
    """Remember a `KeyboardInterrupt` from a signal, and raise it again at the end of the block.

    Numba wraps one that arrives during a kernel in a `SystemError`, and ctypes discards one that
    arrives in a callback.

    Yields:
        A function that raises `KeyboardInterrupt` if one has occurred.
    """
    is_interrupted = False

    def handle_signal(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    def raise_if_interrupted() -> None:
        if is_interrupted:
            raise KeyboardInterrupt

    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = [
        number
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main_thread and signal.getsignal(number) is signal.default_int_handler
    ]
    for number in signal_numbers:
        signal.signal(number, handle_signal)
    try:
        yield raise_if_interrupted
    finally:
        for number in signal_numbers:
            signal.signal(number, signal.default_int_handler)
        raise_if_interrupted()
