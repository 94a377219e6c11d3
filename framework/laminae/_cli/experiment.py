"""``laminae [FLAGS] KEY=VALUE ...``: runs an experiment, or shows its config or the help."""

import argparse
from collections.abc import Sequence
from pathlib import Path
lazy import importlib.metadata

from laminae._cli.parser import ArgumentParser
from laminae._components.errors import UserError
lazy from laminae._cli import completion, inspection
lazy from laminae._cli.subcommands import format_subcommand_help
lazy from laminae._components.config import expand_path
lazy from laminae._config.command import Command
lazy from laminae._execution import run, worker
lazy from laminae._reporting.console import print_summary

_USAGE = """laminae [-m] experiment=NAME [KEY=VALUE ...]
       laminae SUBCOMMAND [ARGUMENT ...]"""
_INFO_TOPICS = ("all", "aliases", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def _create_parser() -> ArgumentParser:
    description = "Run a brain-inspired learning experiment."
    parser = ArgumentParser("laminae", _USAGE, description, add_help=False)
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="overrides, in Hydra's grammar"
    )
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="sweep: seed=range(5) selector=a,b"
    )
    parser.add_argument("-r", "--run", action="store_true", help="do not sweep (the default)")
    parser.add_argument(
        "-c", "--cfg", choices=["job", "hydra", "all"], help="show the config, and run nothing"
    )
    parser.add_argument("-p", "--package", metavar="KEY", help="with --cfg, show only this key")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    parser.add_argument(
        "-cd",
        "--config-dir",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="add a directory with experiment/*.yaml to the search path",
    )
    parser.add_argument(
        "-cp", "--config-path", metavar="DIR", help="search here first, also for config.yaml"
    )
    parser.add_argument(
        "-cn", "--config-name", metavar="NAME", help="use NAME.yaml as the primary config"
    )
    parser.add_argument(
        "-sc",
        "--shell-completion",
        action="store_true",
        help='tab completion, as in: eval "$(laminae -sc install=bash)"',
    )
    parser.add_argument(
        "--experimental-rerun", metavar="DIR", help="not supported: use laminae repeat DIR"
    )
    parser.add_argument(
        "-i",
        "--info",
        nargs="?",
        const="all",
        choices=_INFO_TOPICS,
        metavar="TOPIC",
        help=f"show Hydra's information on: {', '.join(_INFO_TOPICS)}",
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    parser.add_argument("--hydra-help", action="store_true", help="show Hydra's own config groups")
    parser.add_argument("-h", "--help", action="store_true", help="show this help")
    return parser


def _check_flags(options: argparse.Namespace) -> None:
    """Raise `UserError` for a flag that would have no effect."""
    if options.experimental_rerun is not None:
        raise UserError(
            "--experimental-rerun needs a directory for each job, which laminae does not write. "
            f"Use: laminae repeat {options.experimental_rerun}"
        )
    for names in (("run", "multirun"), ("run", "cfg", "info", "shell_completion")):
        flags = [f"--{name.replace('_', '-')}" for name in names if getattr(options, name)]
        if len(flags) > 1:
            raise UserError(f"{' and '.join(flags)} cannot be combined.")
    for name in ("resolve", "package"):
        if getattr(options, name) and not (options.cfg or options.help):
            raise UserError(f"--{name} applies only to --cfg. Add --cfg job.")


def execute_experiment(arguments: Sequence[str]) -> int:
    """Execute a command line of flags and overrides, and return its exit status."""
    parser = _create_parser()
    options, unknown_arguments = parser.parse_known_intermixed_args(arguments)
    parser.reject_arguments(unknown_arguments)
    if options.version:
        print(f"laminae {importlib.metadata.version('laminae')}")
        return 0
    _check_flags(options)
    if options.shell_completion and not options.help:
        completion.execute_completion(options.overrides, parser)
        return 0
    is_inspection = options.help or options.hydra_help or options.cfg or options.info
    if options.overrides and not is_inspection:
        worker.start_early()
    command = Command(
        options.overrides,
        [expand_path(directory) for directory in options.config_dir],
        options.multirun,
        config_path=options.config_path,
        config_name=options.config_name,
    )
    if options.help or not arguments:
        choices = inspection.format_choices(command)
        print(parser.format_help(), format_subcommand_help(), "", choices, sep="\n")
    elif options.hydra_help:
        print(inspection.format_hydra_help(command, parser))
    elif options.cfg:
        text = inspection.format_config(
            command, options.cfg, options.package, resolve=options.resolve
        )
        print(text, end="")
    elif options.info:
        inspection.print_hydra_info(command, options.info)
    else:
        results = run.run_command(command)
        print_summary(results)
        return 0 if results.ok else 1
    return 0
