"""Log messages on standard error, from the command and from its workers."""

import logging
import sys

lazy from laminae._storage.text import escape_control_characters


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        clear_line = "\r\x1b[K" if sys.stderr.isatty() else ""  # it may hold a progress bar
        message = escape_control_characters(record.getMessage())
        print(f"{clear_line}{message}", file=sys.stderr, flush=True)


def configure_logging(level: int = logging.INFO, name: str = "laminae") -> None:
    """Print the messages of the logger `name` as plain lines, from `level` upwards."""
    logger = logging.getLogger(name)
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(level)
