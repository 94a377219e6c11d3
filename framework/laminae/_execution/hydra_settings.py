"""Hydra's settings for jobs and launchers: each is applied, or refused with the reason."""

import re
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from laminae._components.errors import UserError

_NO_JOB_DIRECTORY = "laminae writes one output directory for a run, and none for each job."
_DEFAULT_SUBDIRECTORY = "${hydra.job.num}"
_RUN_WIDE_INTERPOLATION = re.compile(
    r"\$\{(?:oc\.env:|now:|hydra[.:](?:runtime\.cwd|job\.name)|workers\b)"
)


def validate_job_settings(master: DictConfig) -> None:
    """Raise `UserError` for a setting that needs a directory or a log file for each job."""
    hydra = master.hydra
    sweep: Any = OmegaConf.to_container(hydra.sweep)
    if sweep["subdir"] != _DEFAULT_SUBDIRECTORY:
        raise UserError(
            f"hydra.sweep.subdir={sweep['subdir']}: {_NO_JOB_DIRECTORY} Each job is a row of "
            "results.csv."
        )
    if hydra.job.chdir:
        raise UserError(
            f"hydra.job.chdir=true: {_NO_JOB_DIRECTORY} A component can write its files in "
            "self.context.job_directory."
        )
    if hydra.output_subdir is not None:
        raise UserError(
            f"hydra.output_subdir={hydra.output_subdir}: {_NO_JOB_DIRECTORY} The command and the "
            "config are in run.yaml and config.yaml."
        )
    if OmegaConf.select(hydra, "job_logging.root.handlers"):
        raise UserError(
            f"hydra/job_logging: {_NO_JOB_DIRECTORY} Jobs log to standard error, and "
            "hydra/hydra_logging configures the main process."
        )


def resolve_job_environment(master: DictConfig) -> dict[str, str]:
    """Return the variables of ``hydra.job.env_set``, which includes those of ``env_copy``.

    Raises:
        UserError: If a value could differ between jobs, or cannot be resolved.
    """
    unresolved: Any = OmegaConf.to_container(master.hydra.job.env_set)
    for name, value in unresolved.items():
        if "${" in _RUN_WIDE_INTERPOLATION.sub("", str(value)):
            raise UserError(
                f"hydra.job.env_set.{name}={value}: a process runs many jobs, so a variable "
                "cannot depend on the job. Use a constant or ${oc.env:NAME}."
            )
    try:
        return {str(name): str(value) for name, value in master.hydra.job.env_set.items()}
    except OmegaConfBaseException as error:
        raise UserError(f"hydra.job.env_set: {str(error).splitlines()[0]}") from None


def is_basic_launcher(master: DictConfig) -> bool:
    """Return whether the launcher is Hydra's default, which laminae's workers replace."""
    return str(master.hydra.launcher._target_).endswith(".BasicLauncher")


def validate_launcher(master: DictConfig, output: Path) -> None:
    """Raise `UserError` for settings under which the launcher would run jobs incorrectly."""
    launcher = master.hydra.launcher
    if "submitit_folder" in launcher and "%" in str(output):
        raise UserError(
            f"output={output}: submitit takes % for a placeholder. Use another directory."
        )
    for key in ("nodes", "tasks_per_node"):
        if (launcher.get(key) or 1) > 1:
            raise UserError(
                f"hydra.launcher.{key}={launcher[key]} would run every job several times. To "
                "distribute the work, raise hydra.sweeper.chunks or hydra.launcher.cpus_per_task."
            )
    chunks = master.hydra.sweeper.get("chunks")
    if chunks is not None and chunks < 1:
        raise UserError(f"hydra.sweeper.chunks={chunks}: should be at least 1.")
