"""The entry point of the ``laminae`` command: dispatch, and the exit status of each error."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from laminae._components.errors import UserError
from laminae._execution.logs import configure_logging
lazy from laminae._cli.experiment import execute_experiment
lazy from laminae._cli.subcommands import execute_subcommand
lazy from laminae._execution import worker
lazy from laminae._storage.text import escape_control_characters


def _is_subcommand(argument: str) -> bool:
    """Return whether `argument` is neither a flag nor an override."""
    return not argument.startswith(("-", "~")) and "=" not in argument


def execute(arguments: Sequence[str]) -> int:
    """Execute a command line, given without the program's name.

    Returns:
        The exit status: 0 on success, 1 if a job or a check failed, 2 for an invalid command or
        file, and 130 after an interrupt.
    """
    try:
        if arguments and _is_subcommand(arguments[0]):
            return execute_subcommand(arguments)
        return execute_experiment(arguments)
    except BrokenPipeError:  # as under `| head`. The final flush of stdout must not raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UserError, OSError) as error:
        print(f"laminae: {escape_control_characters(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def main() -> NoReturn:
    """Configure the process, execute `sys.argv`, and exit."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle BLAS threads spin, which slows the imports
    gc.set_threshold(1_000_000)  # imports and plans allocate many objects, and free almost none
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # handle SIGTERM like Ctrl-C
    configure_logging()
    try:
        sys.exit(execute(sys.argv[1:]))
    finally:
        if "laminae._execution.worker" in sys.modules:
            worker.stop_idle()
        gc.freeze()  # skips the garbage collection at interpreter shutdown
