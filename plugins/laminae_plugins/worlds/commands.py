"""The subcommands that apply a saved generative layer to tables: their names and arguments."""

import argparse
import functools
from pathlib import Path

from laminae import Registrar
lazy from laminae_plugins.worlds import inference


def register_commands(register: Registrar) -> None:
    """Register sample, score, encode and impute. Their code is imported when one runs."""
    register.command(
        "sample",
        "Draw patterns from a saved layer.",
        _add_sample_arguments,
        lambda options: inference.write_samples(options),
    )
    register.command(
        "score",
        "Add each row's log-probability under a saved layer to a table.",
        _add_score_arguments,
        lambda options: inference.write_scores(options),
    )
    register.command(
        "encode",
        "Replace the patterns in a table with a saved layer's representation.",
        _add_table_arguments,
        lambda options: inference.write_representations(options),
    )
    register.command(
        "impute",
        "Fill the missing cells of a table with a saved layer.",
        _add_impute_arguments,
        lambda options: inference.write_imputations(options),
    )


def _parse_path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:  # an unknown user
        return Path(text)


def _parse_integer(text: str, minimum: int) -> int:
    if not text.isdecimal() or not minimum <= int(text) < 2**63:
        raise argparse.ArgumentTypeError(
            f"{text} is invalid; expected an integer of at least {minimum}"
        )
    return int(text)


def _parse_column(text: str) -> int | str:
    """Return an index if `text` is an integer, and otherwise the name."""
    return int(text) if text.removeprefix("-").isdecimal() else text


def _parse_optional_column(text: str) -> int | str | bool:
    """Parse a column as `_parse_column` does, or return False for "false"."""
    return False if text == "false" else _parse_column(text)


def _add_layer_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("layer", type=_parse_path, help="a saved layer (.npz)")
    parser.add_argument(
        "--output",
        "-o",
        type=_parse_path,
        help="the file to write, in the format of its suffix (default: CSV on standard output)",
    )
    parser.add_argument(
        "--seed",
        type=functools.partial(_parse_integer, minimum=0),
        default=0,
        help="the seed of all random draws (default: %(default)s)",
    )


def _add_sample_arguments(parser: argparse.ArgumentParser) -> None:
    _add_layer_arguments(parser)
    parser.add_argument(
        "--count",
        type=functools.partial(_parse_integer, minimum=1),
        default=100,
        help="the number of patterns (default: %(default)s)",
    )


def _add_table_arguments(parser: argparse.ArgumentParser) -> None:
    _add_layer_arguments(parser)
    parser.add_argument("table", type=_parse_path, help="the rows, in any format of world.train")
    parser.add_argument(
        "--values",
        choices=("bits", "grey"),
        help="for a layer trained on grey values: whether the table is already binary, or is "
        "binarized as in training (default: grey, but a table that could be bits is refused)",
    )
    group = parser.add_argument_group(
        "columns", "Names are matched to those in training. Other tables may need these options."
    )
    group.add_argument("--header", choices=("true", "false"), help="whether there is a header")
    for flag, content in (("--index-column", "row identifiers"), ("--label-column", "classes")):
        group.add_argument(
            flag,
            type=_parse_optional_column,
            metavar="COLUMN",
            help=f"the name or index of the {content}, or false",
        )
    group.add_argument(
        "--drop-columns",
        type=_parse_column,
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="further columns that are not data; they are still copied to the output",
    )


def _add_score_arguments(parser: argparse.ArgumentParser) -> None:
    _add_table_arguments(parser)
    parser.add_argument(
        "--samples",
        type=functools.partial(_parse_integer, minimum=1),
        default=1000,
        help="samples for each row, if the layer estimates (default: %(default)s)",
    )


def _add_impute_arguments(parser: argparse.ArgumentParser) -> None:
    _add_table_arguments(parser)
    parser.add_argument(
        "--samples",
        type=functools.partial(_parse_integer, minimum=1),
        help="samples for each row, if the layer estimates (default: the layer's choice)",
    )
    parser.add_argument(
        "--probabilities",
        action="store_true",
        help="fill in the probability of a 1, instead of the more probable bit",
    )
