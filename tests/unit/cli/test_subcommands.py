from pathlib import Path

import pytest

import laminae
from laminae._registry.registry import get_registry


@pytest.fixture
def add_subcommand(monkeypatch):
    """Return a function that adds a plugin with a subcommand, for the duration of the test."""
    monkeypatch.setattr(get_registry(), "commands", dict(get_registry().commands))
    monkeypatch.setattr(get_registry(), "command_packages", dict(get_registry().command_packages))

    def add_subcommand(name):
        class Plugin:
            @laminae.hookimpl
            def laminae_register(self, register):
                register.command(
                    name,
                    "Exit with a status.",
                    lambda parser: parser.add_argument("--status", type=int, required=True),
                    lambda options: options.status,
                )

        get_registry().add_plugin(Plugin(), "my-package")

    return add_subcommand


def test_plugin_subcommand_runs_and_appears_in_help(cli, add_subcommand):
    add_subcommand("exit-with")
    assert cli("exit-with --status 7").returncode == 7
    help_lines = [line.split(maxsplit=1) for line in cli("--help").stdout.splitlines()]
    assert ["exit-with", "Exit with a status."] in help_lines
    process = cli("exit-with --status x")
    assert process.returncode == 2
    assert "See laminae exit-with --help" in process.stderr


def test_conflict_with_a_builtin_subcommand_names_both_packages(cli, add_subcommand):
    add_subcommand("report")
    process = cli("report --status 0")
    assert process.returncode == 2
    assert "both laminae and my-package" in process.stderr
    assert cli("plugins fault").returncode == 0


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("reprot out", "Did you mean report?"),
        ("fault_tolerance", "laminae experiment=NAME"),
        ("--multirn seed=0", "Did you mean --multirun?"),
        ("--cfg jbo", "maybe you meant 'job'"),
        ("plugins --markdwn", "Did you mean --markdown?"),
        ("report one two", "unrecognized arguments: two"),
        ("repeat out again", "output=again"),
        ("new-plugin new --kind task --name mine --variant sensory", "Did you mean sensorimotor?"),
        ("new-plugin new --kind pooler --name mine --variant x", "Omit --variant."),
    ],
)
def test_invalid_command_is_refused_with_advice(cli, command, expected):
    process = cli(command)
    assert process.returncode == 2
    assert expected in process.stderr


def test_path_arguments_expand_the_home_directory(cli, tmp_path, monkeypatch):
    home = tmp_path / "home"
    (home / "conf/experiment").mkdir(parents=True)
    (home / "conf/experiment/quick.yaml").write_text(
        "# @package _global_\ndefaults: [helmholtz_demo]\nrule: {cycles: 10}\n"
    )
    monkeypatch.setenv("HOME", str(home))
    for command in (
        f"--config-dir=~/conf experiment=quick workers=0 report=false output={home}/first",
        "repeat ~/first output=~/second workers=0 report=false",
        "report ~/second",
        "new-plugin ~/package --kind fault --name blink",
    ):
        process = cli(command)
        assert process.returncode == 0, process.stderr
    assert (home / "second/report.html").is_file()
    assert (home / "package/pyproject.toml").is_file()
    assert not Path("~").exists()


def test_report_of_an_earlier_run_leaves_the_latest_in_place(cli, run, read_csv):
    for seeds in ("1,2", "3"):
        run(f"experiment=helmholtz_demo rule.cycles=10 seed={seeds} output=out")
    assert "Results over 2 seeds" in cli("report out --run -2").stdout
    assert [row["seed"] for row in read_csv("out/runs/1")] == ["1", "2"]
    assert [row["seed"] for row in read_csv("out")] == ["3"]
    assert [str(path) for path in Path("out").rglob("*.html")] == ["out/runs/1/report.html"]
    assert "runs 1 to 2" in cli("report out --run 3").stderr
    assert run("experiment=helmholtz_demo rule.cycles=10 seed=3 output=out").ok
