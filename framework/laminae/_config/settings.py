"""The keys that every run has, outside the slots."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from laminae._components.config import Config, InputFile
from laminae._registry.construction import MAX_SEED

_Names = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda value: (value,) if isinstance(value, str) else value,
        json_schema_input_type=str | tuple[str, ...],
    ),
]


class JobSettings(Config):
    """The keys that may differ from job to job."""

    seed: int = Field(0, ge=0, le=MAX_SEED, description="Decides every random draw of a job.")
    record: _Names = Field((), description="Signals to store as arrays, under signals/.")
    save: bool | Literal["if_possible"] = Field(
        False, description="Whether to store each trained layer, under layers/."
    )
    load: InputFile | None = Field(None, description="A saved layer to use in place of training.")


class RunSettings(Config):
    """The keys that hold for a whole command."""

    output: Path | None = Field(None, description="The output directory. By default a new one.")
    workers: int | None = Field(
        None,
        ge=0,
        le=1024,
        description="Worker processes. By default one for each core. 0 runs jobs in this process.",
    )
    report: bool = Field(True, description="Whether to draw figures and report.html.")
    job_timeout: float | None = Field(
        None, gt=0, description="Seconds after which a job is stopped, and counts as failed."
    )


class Published(Config):
    """Values from a paper, drawn as open circles beside a line."""

    label: str = Field(description="The legend entry of the line that they belong to.")
    x: tuple[float, ...]
    y: tuple[float, ...]


class FigureSpec(Config):
    """One entry of an experiment's ``figures:``."""

    # A bounded repetition in the pattern would take pydantic's regex engine long to compile.
    name: str = Field(
        pattern=r"^[\w-]+$", max_length=80, description="The name of the figure's files."
    )
    title: str = Field("", description="Shown above the axes.")
    x: str | None = Field(None, description="The key along the x axis.")
    y: str | None = Field(None, description="The metric. By default the headline one.")
    curves: str | None = Field(None, description="In place of x: curves of each job, by title.")
    lines: _Names = Field((), description="Keys that get a line for each value.")
    where: dict[str, Any] = Field({}, description="Draw only jobs with these values, or lists.")
    x_label: str = Field("", description="By default, derived from the key.")
    published: tuple[Published, ...] = Field((), description="Values to draw beside the results.")


class ExperimentSettings(Config):
    """The keys that only an experiment file may set."""

    sweep: tuple[dict[str, Any], ...] = Field((), description="Grids whose union is run.")
    figures: tuple[FigureSpec, ...] = Field((), description="What to plot against what.")


SETTINGS = (JobSettings, RunSettings, ExperimentSettings)

DEFAULTS = {key: value for config in SETTINGS for key, value in config.get_defaults().items()}
"""The default of every key above."""
