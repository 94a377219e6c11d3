"""The subcommands plugins, report, repeat, new-plugin, check and schema."""

from argparse import ArgumentParser, Namespace

from laminae._components.config import expand_path
from laminae._components.errors import UserError
from laminae._registry.registrar import Subcommand
lazy from laminae._cli import listing, scaffold, schema
lazy from laminae._config.settings import RunSettings
lazy from laminae._execution import run
lazy from laminae._reporting import console
lazy from laminae._reporting.failures import write_failures
lazy from laminae._reporting.page import write_report
lazy from laminae._storage.csv_export import write_csv
lazy from laminae._storage.results import Results
lazy from laminae._storage.text import escape_control_characters
lazy from laminae.testing import check


def _add_component_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "component", nargs="?", default="", metavar="KIND[/NAME]", help="by default, all"
    )


def _add_run_directory_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "directory", type=expand_path, metavar="DIR", help="the output directory of a run"
    )


def _add_plugins_arguments(parser: ArgumentParser) -> None:
    _add_component_argument(parser)
    parser.add_argument("--markdown", action="store_true", help="print a reference in Markdown")


def _list_plugins(options: Namespace) -> int:
    """Run ``laminae plugins``, and return its exit status."""
    kind, _, name = options.component.partition("/")
    if options.markdown:
        print(listing.format_reference(options.component))
    elif name:
        console.print_table(listing.create_field_table(kind, name))
    else:
        console.print_table(listing.create_component_table(kind))
    return 0


def _add_report_arguments(parser: ArgumentParser) -> None:
    _add_run_directory_argument(parser)
    parser.add_argument(
        "--run",
        type=int,
        metavar="N",
        help="report run N (from 1, or negative from the end) in DIR/runs/N, not the latest in DIR",
    )


def _rewrite_report(options: Namespace) -> int:
    """Run ``laminae report``, and return its exit status."""
    results = Results(options.directory, options.run)
    directory = results.output
    if options.run is not None:
        directory = results.output / "runs" / str(results.run)
        directory.mkdir(parents=True, exist_ok=True)
        write_csv(results, directory)
        write_failures(results, directory)
    write_report(results, directory)
    console.print_summary(results, directory)
    return 0


def _add_repeat_arguments(parser: ArgumentParser) -> None:
    _add_run_directory_argument(parser)
    parser.add_argument(
        "settings", nargs="*", metavar="KEY=VALUE", help="output, workers or report"
    )


def _repeat_run(options: Namespace) -> int:
    """Run ``laminae repeat``. The exit status is 1 if a job failed."""
    values = {}
    for setting in options.settings:
        key, separator, value = setting.partition("=")
        if not separator:
            raise UserError(f"The argument {setting!r} is not KEY=VALUE, as in output={setting}.")
        values[key] = expand_path(value) if key == "output" else value
    results = run.repeat(options.directory, RunSettings.parse(values))
    console.print_summary(results)
    return 0 if results.ok else 1


def _add_new_plugin_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "directory", type=expand_path, metavar="DIR", help="a new or empty directory"
    )
    parser.add_argument("--kind", required=True, help="such as selector, pooler, world or layer")
    parser.add_argument("--name", required=True, help="the option's name, as in KIND=NAME")
    parser.add_argument("--variant", help="another template of the kind, such as sensorimotor")


def _create_plugin(options: Namespace) -> int:
    """Run ``laminae new-plugin``, and return its exit status."""
    message = scaffold.write_package(options.directory, options.kind, options.name, options.variant)
    print(escape_control_characters(message))
    return 0


def _check_components(options: Namespace) -> int:
    """Run ``laminae check``. The exit status is 1 if a check failed or none passed."""
    return 0 if check(options.component) else 1


def _add_schema_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config-dir",
        type=expand_path,
        action="append",
        default=[],
        metavar="DIR",
        help="also accept the experiments and presets in this directory",
    )


def _print_schema(options: Namespace) -> int:
    """Run ``laminae schema``, and return its exit status."""
    print(schema.format_schema(options.config_dir))
    return 0


BUILTIN_SUBCOMMANDS = (
    Subcommand(
        "plugins", "List components, or the fields of one.", _add_plugins_arguments, _list_plugins
    ),
    Subcommand(
        "report",
        "Write a run's report again, even while it runs.",
        _add_report_arguments,
        _rewrite_report,
    ),
    Subcommand(
        "repeat",
        "Run a directory's jobs again, from their stored configs.",
        _add_repeat_arguments,
        _repeat_run,
    ),
    Subcommand(
        "new-plugin",
        "Write a package with a working component.",
        _add_new_plugin_arguments,
        _create_plugin,
    ),
    Subcommand(
        "check",
        "Test components against the contract of their kind.",
        _add_component_argument,
        _check_components,
    ),
    Subcommand(
        "schema",
        "Print a JSON Schema for experiment files.",
        _add_schema_arguments,
        _print_schema,
    ),
)
