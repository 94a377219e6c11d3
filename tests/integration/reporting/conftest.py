"""A task whose metrics are a function that each test supplies."""

from typing import Annotated

import pytest

import laminae
from laminae import Metric, Result
from laminae._reporting.analysis import analyze_task
from laminae._reporting.task_results import split_by_task


class FormulaConfig(laminae.Config):
    x: float = 0
    z: int = 0
    option: str = "a"
    sizes: tuple[int, ...] = (1,)
    noise: Annotated[float, laminae.CONDITION] = 0
    limit: int | None = None


@pytest.fixture
def run_formula(run):
    """Return a function that sweeps a task with `evaluate = formula(config, seed)`.

    The formula returns a `Result`, a mapping of metrics, or the value of the metric `y`.
    """

    def run_formula(formula, overrides, *extra, metrics=None, summarise=None):
        def evaluate(self):
            value = formula(self.config, self.context.seed)
            if isinstance(value, Result):
                return value
            return Result(value if isinstance(value, dict) else {"y": value})

        class Formula(laminae.Task[FormulaConfig]):
            def train(self):
                pass

            def evaluate(self):
                return evaluate(self)

        Formula.metrics = metrics or (Metric("y", "Y", better="higher", headline=True),)
        if summarise is not None:
            Formula.summarise = staticmethod(summarise)
        laminae.register("formula", Formula)
        return run(f"task=formula {overrides}", *extra)

    return run_formula


@pytest.fixture
def analyze():
    """Return a function that analyzes the only task of a run."""

    def analyze(results):
        [task_results] = split_by_task(results)
        return analyze_task(task_results)

    return analyze
