"""A job: a seed, and a spec of everything else."""

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from laminae._components.context import Context
from laminae._components.errors import UserError, format_suggestion
from laminae._components.slots import ComponentSpecs, Slot, flatten_config, iter_keys
from laminae._config.settings import JobSettings
from laminae._interfaces.result import Metric
from laminae._interfaces.task import SCORERS, Task
from laminae._registry.assignments import Assignment, Operation, iter_unapplied
from laminae._registry.resolution import SlotResolver
from laminae._storage.job_layers import LAYER_SLOT, read_job_layer

TASK: Slot[Any] = Slot("task", Task)


def compute_digest(*values: object) -> str:
    """Return a 96-bit hash of the values' text, in hexadecimal."""
    return hashlib.blake2b("\0".join(map(str, values)).encode(), digest_size=12).hexdigest()


@dataclass(frozen=True, eq=False)
class JobSpec:
    """The config of a job without its seed.

    Attributes:
        components: What fills each slot, by key.
        record: The signals to store.
        save: Whether to store the trained layer. With "if_possible", a failure is a warning.
        load: A saved layer to use in place of training.
    """

    components: ComponentSpecs
    record: tuple[str, ...] = ()
    save: bool | Literal["if_possible"] = False
    load: Path | None = None

    @property
    def text(self) -> str:
        """The members of a JSON object that holds the whole spec."""
        members = [f'"{key}": {spec.text}' for key, spec in self.components.items()]
        extras = {"record": self.record, "save": self.save, "load": self.load and str(self.load)}
        members += [f'"{key}": {json.dumps(value)}' for key, value in extras.items() if value]
        return ", ".join(members)

    @functools.cached_property
    def identity(self) -> str:
        """A digest that is the same for equal specs."""
        return compute_digest(self.text)

    @functools.cached_property
    def training_key(self) -> str:
        """A digest that is the same for specs that differ only in what is marked after training."""
        keys = iter_keys(self.components, TASK.name, training_only=True)
        texts = (f"{key}{self.components[key].training_text}" for key in keys)
        return compute_digest(self.load, self.record, *texts)

    @property
    def metrics(self) -> list[Metric]:
        """The declarations of the task, then those of its scorers."""
        specs = [self.components[TASK.name]]
        if scorers_key := specs[0].children.get(SCORERS.name):
            scorers = self.components[scorers_key]
            item_keys = (
                (scorers_key,) if isinstance(scorers.name, str) else scorers.children.values()
            )
            specs += (self.components[key] for key in item_keys)
        return [metric for spec in specs for metric in getattr(spec.cls, "metrics", ())]


class Job(NamedTuple):
    """The input of one row of results.

    Attributes:
        spec: The config without the seed.
        seed: The seed.
        overrides: The overrides that select this job, for Hydra's callbacks. They affect no result.
    """

    spec: JobSpec
    seed: int
    overrides: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """The job's whole config, as JSON."""
        return f'{{"seed": {self.seed}, {self.spec.text}}}'

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Job:
        """Invert `text`, and validate the result.

        Raises:
            UserError: The installed plugins do not accept the config.
        """
        settings = JobSettings.parse(
            {key: config[key] for key in JobSettings.model_fields if key in config}
        )
        stored = [
            Assignment(tuple(key.split(".")), values, Operation.REPLACE)
            for key, values in config.items()
            if isinstance(values, Mapping)
        ]
        # A bare slot name may also address an optional slot that was empty in this job.
        resolver = SlotResolver()
        emptied = [
            Assignment(tuple(node.key.split(".")), None)
            for node in resolver.resolve(TASK, stored).iter_nodes()
            if node.key not in config
        ]
        nodes = resolver.resolve(TASK, stored + emptied).iter_nodes()
        specs = {node.key: node.create_spec(node.values) for node in nodes if node.name is not None}
        for assignment in stored:
            for address in iter_unapplied(assignment.address, assignment.value, resolver.applied):
                if address[-1] != "name":
                    raise UserError(f"The stored key {'.'.join(address)} no longer exists.")
        return cls(JobSpec(specs, settings.record, settings.save, settings.load), settings.seed)

    def create_context(self) -> Context:
        """Return a context in which to build the job's components for validation."""
        return Context(self.seed, self.spec.components, record=self.spec.record)

    def validate(self) -> set[str]:
        """Build the job's components, which refuse settings that cannot work together.

        Returns:
            The keys of the components that were built.

        Raises:
            UserError: The job cannot run.
        """
        spec = self.spec
        _check_metric_names(spec)
        task: Task[Any]
        try:
            task, instances = self.create_context().create_with_instances(TASK.name)
            task.check_scorers()
        except UserError:
            raise
        except Exception:
            return set(spec.components)  # a bug in a plugin, which this job's row will report
        for name in spec.record:
            if name not in task.get_recordable_signals():
                hint = format_suggestion(name, task.get_recordable_signals())
                raise UserError(f"record: {task.label} has no signal {name}. {hint}")
        if (spec.save or spec.load) and LAYER_SLOT not in task.parts:
            raise UserError(f"{task.label} has no slot called {LAYER_SLOT} to save or load.")
        if spec.load:
            read_job_layer(task, spec.load, compare_setup=True)
        return {instance.context.key for instance in instances}


def _check_metric_names(spec: JobSpec) -> None:
    """Raise `UserError` if a metric has the name of a config key or of another metric."""
    columns = set(flatten_config({key: item.values for key, item in spec.components.items()}))
    for metric in spec.metrics:
        if metric.name in columns:
            raise UserError(
                f"The metric {metric.name} has the name of another column of this job. Rename it."
            )
        columns.add(metric.name)
